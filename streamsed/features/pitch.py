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
    rows = power.reshape(-1, power.shape[-1])
    first, stop = math.ceil(LOWEST_HZ / bin_hz), math.ceil(HIGHEST_HZ / bin_hz)
    magnitude = np.sqrt(rows[:, first - 1 : stop + 1])
    floor = RELATIVE_THRESHOLD * np.sqrt(np.maximum.reduce(rows, axis=1, keepdims=True))
    is_peak = magnitude > floor
    is_peak[:, :: magnitude.shape[1] - 1] = False  # the two ends are only neighbours

    # All rows as one, where numpy is quickest.
    line = magnitude.ravel()
    steps = line[1:] - line[:-1]
    (peaks,) = (is_peak.ravel()[1:-1] & (steps[:-1] > 0) & (steps[1:] <= 0)).nonzero()
    rise, fall = steps[peaks], steps[1:][peaks]
    slope = rise + fall  # twice the parabola's
    offset = slope / (rise - fall)  # twice that of its top
    peaks += 1
    hz, heights = found = np.zeros((2, len(line)), np.float32)
    hz[peaks] = (peaks % magnitude.shape[1] + (offset / 2 + (first - 1))) * bin_hz
    heights[peaks] = line[peaks] + slope * offset / 8

    best = heights.reshape(magnitude.shape).argsort()[:, : -count - 1 : -1]
    best += np.arange(0, len(line), magnitude.shape[1])[:, None]
    return found.T.take(best, axis=0).reshape(*power.shape[:-1], 2 * count)
