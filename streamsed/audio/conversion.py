"""From FFmpeg's frames to samples."""

from collections.abc import Callable
from typing import Any

import av
import numpy as np

from streamsed.audio.samples import Samples

_COMMON_TYPES = {"s16": ("i2", 2**15), "s32": ("i4", 2**31), "flt": ("f4", 1)}  # and full scale


def converter(first: av.AudioFrame) -> Callable[[av.AudioFrame], Samples]:
    """For frames of this form. FFmpeg's converter keeps threads of its own, which cost a stream
    more than its decoding, so the common forms go without it."""
    channels, common = first.layout.nb_channels, _COMMON_TYPES.get(first.format.packed.name)
    if common is None or (channels > 2 and first.format.is_planar):
        to_float = av.AudioResampler("flt")
        return lambda frame: np.concatenate(
            [packed.to_ndarray().reshape(-1, channels) for packed in to_float.resample(frame)]
            or [np.zeros((0, channels), np.float32)]
        )
    dtype, scale = common[0], np.float32(1 / common[1])

    def packed(frame: av.AudioFrame) -> Samples:
        plane: Any = frame.planes[0]
        samples = np.frombuffer(plane, dtype, frame.samples * channels).astype(np.float32)
        samples *= scale
        return samples.reshape(-1, channels)

    def planar(frame: av.AudioFrame) -> Samples:
        planes: Any = frame.planes
        samples = np.empty((length := frame.samples, 2), np.float32)
        samples[:, 0] = np.frombuffer(planes[0], dtype, length)
        samples[:, 1] = np.frombuffer(planes[1], dtype, length)
        return samples if dtype == "f4" else samples * scale

    return planar if channels == 2 and first.format.is_planar else packed
