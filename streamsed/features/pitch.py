"""Dominant pitches, found as librosa's `piptrack` finds them (Adavanne et al. 2016, 2.2)."""

import math

import numpy as np

from streamsed.audio.samples import Floats

LOWEST_HZ, HIGHEST_HZ = 100, 4000
RELATIVE_THRESHOLD = 0.1


def pitches(power: Floats, *, bin_hz: float, count: int) -> Floats:
    """(..., bins) -> (..., 2 * count): Hz and periodicity of each peak, the strongest first.

    The paper does not define periodicity. `piptrack` returns only a peak's magnitude beside its
    frequency, so that is taken. Where there are fewer peaks, both are 0.
    """
    magnitude = np.sqrt(power.reshape(-1, power.shape[-1]))
    first, stop = math.ceil(LOWEST_HZ / bin_hz), math.ceil(HIGHEST_HZ / bin_hz)
    below, here, above = (magnitude[:, first + shift : stop + shift] for shift in (-1, 0, 1))
    floor = RELATIVE_THRESHOLD * magnitude.max(axis=1, keepdims=True)
    is_peak = (here > floor) & (here > below) & (here >= above)

    slope, curvature = (above - below) / 2, (above - here) + (below - here)
    offset = np.divide(-slope, curvature, out=np.zeros_like(slope), where=is_peak)
    height = (here + slope * offset / 2) * is_peak

    rows, best = np.arange(len(height)), np.empty((count, len(height)), np.intp)
    found = np.empty((count, len(height), 2), np.float32)
    for rank, at in enumerate(best):
        found[rank, :, 1] = height[rows, height.argmax(axis=1, out=at)]
        height[rows, at] = 0
    found[..., 0] = (first + best + offset[rows, best]) * bin_hz * (found[..., 1] > 0)
    return found.swapaxes(0, 1).reshape(*power.shape[:-1], 2 * count)
