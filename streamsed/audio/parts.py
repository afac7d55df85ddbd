"""Cutting a stream of bytes into parts that FFmpeg reads whole.

It stops where a header says or where a chained Ogg changes format, and PyAV can't reach a track
that appears after the start. Each such place begins a new part, which is opened afresh.
"""

import re
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import av
from av.container import InputContainer

from streamsed.audio import chunked
from streamsed.audio.bytestream import BLOCK_BYTES, ByteStream
from streamsed.audio.mending import mended

HEAD_BYTES = 200  # enough to tell a kind by
# A playlist among the bytes must open nothing.
_OPTIONS = {"protocol_whitelist": "none", "ignore_length": "1"}
_OVERLAP_BYTES = 256
_COMMON = re.compile(
    rb"(?P<wav>RIFF....WAVE)|(?P<ogg>OggS)|(?P<flac>fLaC)|(?P<mov>....ftyp)|(?P<mpegts>G.{187}G)",
    re.DOTALL,
)
_OGG_PAGE = re.compile(rb"OggS\0([\0-\x07])")
# A transport packet that starts a program's table of tracks.
_PROGRAM_MAP = re.compile(rb"G([\x40-\x5f].)[\x10-\x1f]\0\x02([\xb0-\xb3].{181})(?=G|....G)", re.S)

Finder = Callable[[bytes, int], int | None]  # where a part begins; bytes before the int were seen


def is_transport_stream(head: bytes) -> bool:
    return head[:189:188] == b"GG" or head[4:197:192] == b"GG"


def known_format(head: bytes) -> str | None:
    """FFmpeg's name for a common container, which spares it trying hundreds of others."""
    return found.lastgroup if (found := _COMMON.match(head)) else None


def is_chained_ogg(stream: ByteStream) -> bool:
    """Reads `stream` up to the answer."""
    ByteStream(_until_next_part(stream, _next_link())).skip()
    return bool(stream.peek(1))


def open_parts(
    stream: ByteStream, options: Mapping[str, str], *, form: str | None = None
) -> Generator[InputContainer | None]:
    """Each is closed when the next is asked for. None stands for one that can't be opened."""
    for part in _parts(stream):
        part.name = stream.name
        with ExitStack() as stack:
            file: Any = part
            kind = form or known_format(part.peek(HEAD_BYTES))
            if _has_index_at_end(part):
                file = stack.enter_context(tempfile.TemporaryFile())
                file.writelines(part.take())
                file.seek(0)
            try:
                container = av.open(
                    file,
                    "r",
                    kind,
                    options=_OPTIONS | dict(options),
                    buffer_size=BLOCK_BYTES,
                    metadata_errors="ignore",
                )
            except av.FFmpegError:
                yield None
            else:
                yield stack.enter_context(container)


def _parts(stream: ByteStream) -> Iterator[ByteStream]:
    while head := stream.peek(HEAD_BYTES):
        if layout := chunked.layout_of(stream.peek):
            found = mended(stream, layout)
        elif head.startswith(b"OggS"):
            found = iter([_until_next_part(stream, _next_link())])
        elif is_transport_stream(head):
            found = iter([_until_next_part(stream, _next_program_map())])
        else:
            yield stream
            return
        for blocks in found:
            yield (part := ByteStream(blocks))
            part.skip()


def _until_next_part(stream: ByteStream, find: Finder) -> Iterator[bytes]:
    """Holds nothing back, so a part may end with the first few bytes of the next."""
    seen = b""
    while block := stream.read():
        data = seen + block
        if (at := find(data, len(seen))) is not None:
            stream.unread(data[at:])
            yield data[len(seen) : at]
            return
        yield block
        seen = data[-_OVERLAP_BYTES:]


def _next_link() -> Finder:
    """A link of an Ogg chain opens with the first page of each of its tracks."""
    is_past_openings = False

    def find(data: bytes, seen: int) -> int | None:
        nonlocal is_past_openings
        for page in _OGG_PAGE.finditer(data, max(0, seen - 5)):
            if not page[1][0] & 2:
                is_past_openings = True
            elif is_past_openings:
                return page.start()
        return None

    return find


def _next_program_map() -> Finder:
    """A transport stream repeats each program's table, which changes when its tracks do."""
    known: dict[bytes, object] = {}

    def find(data: bytes, seen: int) -> int | None:
        for packet in _PROGRAM_MAP.finditer(data):
            table = packet[2]
            tracks = (packet[1], _tracks_in(table))
            if known.setdefault(table[2:4], tracks) != tracks:
                return packet.start()
        return None

    return find


def _tracks_in(table: bytes) -> list[bytes]:
    """The type and id of each, from a program map that starts at its length."""

    def length(at: int) -> int:
        return int.from_bytes(table[at : at + 2]) & 0xFFF

    tracks, at = [], 11 + length(9)
    while at + 5 <= min(len(table), length(0) - 2):
        tracks.append(table[at : at + 3])
        at += 5 + length(at + 3)
    return tracks


def _has_index_at_end(part: ByteStream) -> bool:
    """Whether this is an MP4 that can only be read by seeking."""
    at = 0
    while (box := part.peek(8, at))[4:] in (b"ftyp", b"free", b"wide", b"skip", b"uuid"):
        if not 8 <= (size := int.from_bytes(box[:4])) < 1 << 24:
            return False
        at += size
    return box[4:] == b"mdat"
