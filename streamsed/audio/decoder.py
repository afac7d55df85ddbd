"""Reading recordings and the sound of videos, block by block."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import av
import numpy as np

from streamsed.audio.limits import Sanitizer
from streamsed.audio.resampler import Resampler
from streamsed.audio.samples import Samples
from streamsed.audio.track import Track
from streamsed.audio.truncation import is_cut_off
from streamsed.system.errors import StreamsedError

# A playlist must not reach for the network, and WAV in small packets costs more than it decodes.
_OPTIONS = {"protocol_whitelist": "file", "max_size": "131072"}
# FFmpeg would search megabytes of a WAV for a hidden codec, which takes a quarter of a second.
_WAV_OPTIONS = _OPTIONS | {"max_probe_packets": "1"}

log = logging.getLogger(__name__)


class Decoder:
    """An open file. `duration_s` is what its header claims, or None."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise StreamsedError(f"{path}: no such file")
        if self.path.is_file() and not self.path.stat().st_size:
            raise StreamsedError(f"{path}: the file is empty")
        options = _WAV_OPTIONS if self.path.suffix.lower() == ".wav" else _OPTIONS
        try:
            # The prefix keeps a colon in a name from being read as a protocol.
            self._container = av.open(f"file:{path}", options=options, metadata_errors="ignore")
        except av.FFmpegError as error:
            cause = error.strerror if isinstance(error, OSError) else "not a readable audio file"
            raise StreamsedError(f"{path}: {cause}") from None
        try:
            self._track = Track(self._container)
        except StreamsedError as error:
            self.close()
            raise StreamsedError(f"{path}: {error}") from None
        self.sample_rate, self.channels = self._track.sample_rate, self._track.channels
        self.duration_s = self._container.duration / 1e6 if self._container.duration else None

    def blocks(self, block_s: float = 1.0) -> Iterator[Samples]:
        """(samples, channels) blocks of `block_s` seconds; the last may be shorter."""
        length = max(1, round(block_s * self.sample_rate))
        sanitizer = Sanitizer(str(self.path))
        pieces: list[Samples] = []
        held = total = 0
        for piece in self._pieces():
            pieces.append(piece)
            held += len(piece)
            total += len(piece)
            if held >= length:
                joined = sanitizer.process(np.concatenate(pieces))
                held %= length
                whole = len(joined) - held
                pieces = [joined[whole:]]
                yield from (joined[start : start + length] for start in range(0, whole, length))
        if held:
            yield sanitizer.process(np.concatenate(pieces))
        decoded_s = total / self.sample_rate
        if self._track.damaged or (
            self.path.is_file() and is_cut_off(self.path, self._track.stream, decoded_s)
        ):
            log.warning("%s is cut off or damaged; read %.2f s of it", self.path, decoded_s)

    def _pieces(self) -> Iterator[Samples]:
        """With silence for what is missing, so that what follows keeps its time."""
        for piece in self._track.pieces():
            if isinstance(piece, int):
                for left in range(piece, 0, -self.sample_rate):
                    yield np.zeros((min(left, self.sample_rate), self.channels), np.float32)
            else:
                yield piece

    def close(self) -> None:
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load_audio(path: Path | str, sample_rate: int | None = None) -> tuple[Samples, int]:
    """A whole file as (samples, channels) and its rate, which is `sample_rate` if that is given."""
    with Decoder(path) as decoder:
        rate = sample_rate or decoder.sample_rate
        resampler = Resampler(
            from_rate=decoder.sample_rate, to_rate=rate, channels=decoder.channels
        )
        blocks = [resampler.process(block) for block in decoder.blocks()]
    return np.concatenate([*blocks, resampler.flush()]), rate
