"""Audio that arrives over the network or on standard input."""

import os
import ssl
import threading
import time
from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from streamsed.audio.limits import check_format
from streamsed.audio.samples import Samples
from streamsed.audio.source import STALL_S, Chunk, Format
from streamsed.audio.track import Track
from streamsed.system.errors import StreamsedError, Unavailable
from streamsed.system.urls import Url

OPEN_TIMEOUT_S = 8.0
MIN_CHUNK_S = 0.035
BACKLOG_WAIT_S, MAX_BACKLOG_S = 0.1, 10.0
# FFmpeg would otherwise listen to five seconds before it gives the first.
_QUICK_START = {"analyzeduration": "500000", "max_probe_packets": "1", "ignore_length": "1"}


class NetworkStream:
    comes_back = True

    def __init__(self, url: str, *, verify_tls: bool = True) -> None:
        parsed = Url.parse(url)
        self.name, self._url = parsed.public, parsed.encoded
        self._options = _QUICK_START | {
            "rtsp_transport": "tcp",
            "protocol_whitelist": "rtsp,rtsps,rtp,udp,http,https,httpproxy,tcp,tls,crypto",
            "tls_verify": str(int(verify_tls)),
        }
        if verify_tls and (authorities := ssl.get_default_verify_paths().cafile):
            self._options["ca_file"] = authorities
        self._hung_up = threading.Event()

    def connect(self) -> Iterator[Format | Chunk]:
        self._hung_up.clear()
        try:
            container = av.open(
                self._url,
                options=self._options,
                timeout=(OPEN_TIMEOUT_S, STALL_S),
                metadata_errors="ignore",
            )
        except av.FFmpegError as error:  # its full text holds the URL
            cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
            raise Unavailable(f"can't open {self.name}: {cause}") from None
        for item in _read(container, self.name, stall_s=STALL_S):
            if self._hung_up.is_set():
                return
            yield item

    def hang_up(self) -> None:
        self._hung_up.set()


class StandardInput:
    """A container, or with a `raw` format, bare little-endian samples of the numpy type `dtype`."""

    name = "stdin"
    comes_back = False

    def __init__(self, raw: Format | None = None, dtype: str = "<i2") -> None:
        if raw is not None:
            check_format(*raw)
        self._raw, self._dtype = raw, np.dtype(dtype)

    def connect(self) -> Iterator[Format | Chunk]:
        if self._raw is not None:
            return self._read_raw(self._raw)
        options = _QUICK_START | {"protocol_whitelist": "pipe"}
        try:
            return _read(av.open("pipe:0", options=options, metadata_errors="ignore"), self.name)
        except av.FFmpegError:
            raise StreamsedError(
                "standard input is not audio in a known container; "
                "for raw PCM, state --rate and --input-channels"
            ) from None

    def hang_up(self) -> None:
        """There is only one connection, so a stall is waited out."""

    def _read_raw(self, form: Format) -> Iterator[Format | Chunk]:
        yield form
        width = self._dtype.itemsize * form.channels
        scale = np.float32(1 if self._dtype.kind == "f" else 2.0 ** (1 - 8 * self._dtype.itemsize))
        held = b""
        while data := os.read(0, width * form.sample_rate):
            held += data
            if count := len(held) // width:
                values = np.frombuffer(held, self._dtype, count * form.channels)
                held = held[count * width :]
                yield Chunk(values.astype(np.float32).reshape(count, -1) * scale, time.monotonic())


def _read(
    container: InputContainer, name: str, *, stall_s: float | None = None
) -> Iterator[Format | Chunk]:
    with container:
        try:
            track = Track(container, stall_s=stall_s)
        except StreamsedError as error:
            has_audio = bool(container.streams.audio)
            raise (Unavailable if has_audio else StreamsedError)(f"{name} {error}") from None
        yield Format(track.sample_rate, track.channels)
        yield from _chunks(track)


def _chunks(track: Track) -> Iterator[Chunk]:
    """What piled up while connecting goes into one chunk, since only its end is of the present."""
    pieces: list[Samples] = []
    held = lost = 0
    heard_at = time.monotonic()
    backlog_until = heard_at + BACKLOG_WAIT_S
    for piece in track.pieces():
        now = time.monotonic()
        is_hole = isinstance(piece, int)
        if not isinstance(piece, int):
            pieces.append(piece)
            held += len(piece)
        least_s = MAX_BACKLOG_S if now < backlog_until else MIN_CHUNK_S
        if held and (is_hole or held >= least_s * track.sample_rate):
            yield Chunk(np.concatenate(pieces), now, lost)
            pieces, held, lost = [], 0, 0
        if isinstance(piece, int):  # a camera's timestamps also jump when its clock is set
            lost += min(piece, round((now - heard_at) * track.sample_rate))
        heard_at = now
    if held:
        yield Chunk(np.concatenate(pieces), time.monotonic(), lost)
