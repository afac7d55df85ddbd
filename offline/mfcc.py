"""Cepstral coefficients and their deltas, as librosa defines them."""

from math import factorial

import numpy as np
from scipy import fft, ndimage

from streamsed.audio.samples import Floats


def cepstra(log_mel: Floats, kept: slice) -> Floats:
    """(..., frames, bands) -> (..., frames, kept coefficients)."""
    coefficients: Floats = fft.dct(log_mel, norm="ortho")[..., kept]
    return coefficients


def delta(values: Floats, *, frames: int, order: int = 1) -> Floats:
    """The derivative of the polynomial that fits the `frames` around each one."""
    weights = factorial(order) * np.polyfit(np.arange(frames) - frames // 2, np.eye(frames), order)
    slopes: Floats = ndimage.correlate1d(values, weights[0], axis=-2, mode="nearest")
    return slopes
