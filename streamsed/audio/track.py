"""The sound track of an open container, as samples at one rate and channel count."""

import time
from collections.abc import Callable, Iterator
from typing import Literal

import av
import numpy as np
from av.container import InputContainer

from streamsed.audio.limits import check_format
from streamsed.audio.resampler import Resampler
from streamsed.audio.samples import Samples
from streamsed.system.errors import StreamsedError

# A shorter jump in the timestamps is jitter; a longer one is a new clock, not missing audio.
MIN_HOLE_S, MAX_HOLE_S = 0.25, 600.0
_FULL_SCALES = {"s16": 2**15, "s32": 2**31, "flt": 1}


class Track:
    """Keeps the format of the first frame, whatever later frames change to.

    With `stall_s`, it ends when only other tracks have come for that long.
    """

    def __init__(self, container: InputContainer, *, stall_s: float | None = None) -> None:
        if not container.streams.audio:
            raise StreamsedError("has no audio track")
        self.stream = container.streams.audio[0]
        self.damaged = False
        self._container = container
        self._stall_s, self._lost_s = stall_s, 0.0
        self._frames = self._decode()
        self._first = next(self._frames, None)
        if self._first is None:
            raise StreamsedError("holds no audio that can be decoded")
        self.sample_rate = self._first.sample_rate
        self.channels = self._first.layout.nb_channels
        check_format(self.sample_rate, self.channels)

    def pieces(self) -> Iterator[Samples | int]:
        """Each frame's samples, or the number of samples that are missing or undecodable."""
        frame, self._first = self._first, None
        end_s = None
        while frame is not None:
            form = _form(frame)
            check_format(frame.sample_rate, frame.layout.nb_channels)
            to_samples = _converter(frame)
            resampler = Resampler(
                from_rate=frame.sample_rate, to_rate=self.sample_rate, channels=self.channels
            )
            while frame is not None and _form(frame) == form:
                if missing := self._missing(frame.time, end_s):
                    yield missing
                end_s = None if frame.time is None else frame.time + frame.samples / form[0]
                yield resampler.process(self._fit(to_samples(frame)))
                frame = next(self._frames, None)
            yield resampler.flush()

    def _decode(self) -> Iterator[av.AudioFrame]:
        heard_at = time.monotonic()
        try:
            for packet in self._container.demux():
                if self._stall_s is not None and time.monotonic() - heard_at > self._stall_s:
                    return
                if packet.stream.index != self.stream.index:
                    continue
                try:
                    yield from self.stream.decode(packet)
                    heard_at = time.monotonic()
                except av.FFmpegError:
                    self.damaged = True
                    self._lost_s += float((packet.duration or 0) * (packet.time_base or 0))
        except av.FFmpegError:
            self.damaged = True

    def _missing(self, start_s: float | None, end_s: float | None) -> int:
        jump_s = 0.0 if start_s is None or end_s is None else start_s - end_s
        hole_s = jump_s if MIN_HOLE_S < jump_s < MAX_HOLE_S else min(self._lost_s, MAX_HOLE_S)
        self._lost_s = 0.0
        return round(hole_s * self.sample_rate)

    def _fit(self, samples: Samples) -> Samples:
        if samples.shape[1] == self.channels:
            return samples
        return np.repeat(samples.mean(axis=1, keepdims=True), self.channels, axis=1)


def _converter(first: av.AudioFrame) -> Callable[[av.AudioFrame], Samples]:
    """For frames of this form. FFmpeg's converter keeps threads of its own, which cost a stream
    more than its decoding, so the common forms go without it."""
    channels, full_scale = first.layout.nb_channels, _FULL_SCALES.get(first.format.packed.name)
    if full_scale and channels <= 2:
        order: Literal["F", "C"] = "F" if first.format.is_planar else "C"
        return lambda frame: np.multiply(
            frame.to_ndarray().reshape(-1).reshape(-1, channels, order=order),
            1 / full_scale,
            dtype=np.float32,
            order="C",
        )
    to_float = av.AudioResampler("flt")
    return lambda frame: np.concatenate(
        [packed.to_ndarray().reshape(-1, channels) for packed in to_float.resample(frame)]
        or [np.zeros((0, channels), np.float32)]
    )


def _form(frame: av.AudioFrame) -> tuple[int, int, str, str]:
    return frame.sample_rate, frame.layout.nb_channels, frame.layout.name, frame.format.name
