"""Where an Ogg, a FLAC, a Matroska, an AU or a transport stream starts anew."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from streamsed.audio.bytestream import ByteStream

HEAD_BYTES = 200  # enough to tell a kind by
_OVERLAP_BYTES = 256
_FLAC = re.compile(rb"fLaC\0\0\0\x22")
# Then the header's size, the audio's, the encoding, the rate and the channels.
_AU = re.compile(rb"\.snd\0\0.{6}\0\0\0[\x01-\x1b]\0[\0-\x05]..\0\0\0[\x01-\x20]", re.S)
_EBML = b"\x1aE\xdf\xa3"  # opens a Matroska or a WebM; a size and the version follow
_MATROSKA = re.compile(_EBML + rb"(?:.|\x01.{7})B\x86\x81\x01", re.S)
_OPENINGS = {b"fLaC": _FLAC, b".snd": _AU, _EBML: _MATROSKA}  # by a file's first four bytes
_SEGMENT_SIZE = re.compile(_EBML + rb".*?\x18S\x80g\x01(.{7})", re.S)
_OGG_PAGE = re.compile(rb"OggS\0([\0-\x07])")
# A transport packet that starts a program's table of tracks.
_PROGRAM_MAP = re.compile(rb"G([\x40-\x5f].)[\x10-\x1f]\0\x02([\xb0-\xb3].{181})(?=G|....G)", re.S)

Finder = Callable[[bytes, int], int | None]  # where a part begins; bytes before the int were seen


def is_transport_stream(head: bytes) -> bool:
    return head[:189:188] == b"GG" or head[4:197:192] == b"GG"


def may_be_chained(head: bytes, size: int) -> bool:
    """A video that states its own size is spared the search."""
    if segment := _SEGMENT_SIZE.match(head):
        return segment.end() + int.from_bytes(segment[1]) != size
    return head.startswith((b"OggS", *_OPENINGS))


def is_chained(stream: ByteStream) -> bool:
    """Whether another part follows the first. Reads `stream` up to the answer."""
    if (find := finder_for(stream.peek(HEAD_BYTES))) is None:
        return False
    ByteStream(until_next_part(stream, find)).skip()
    return bool(stream.peek(1))


def until_next_part(stream: ByteStream, find: Finder) -> Iterator[bytes]:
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


def finder_for(head: bytes) -> Finder | None:
    if head.startswith(b"OggS"):
        return _next_link()
    if opening := _OPENINGS.get(head[:4]):
        return partial(_next_opening, opening)
    return _next_program_map() if is_transport_stream(head) else None


def _next_opening(opening: re.Pattern[bytes], data: bytes, seen: int) -> int | None:
    return next((each.start() for each in opening.finditer(data, 1) if each.end() > seen), None)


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
