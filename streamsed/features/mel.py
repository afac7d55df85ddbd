"""Log mel-band energies."""

from functools import cache

import numpy as np

from streamsed.arrays import Floats

POWER_FLOOR = 1e-8


@cache
def mel_filters(*, sample_rate: int, fft_length: int, bands: int) -> Floats:
    """(bins, bands): triangles of equal area on Slaney's scale, from 0 Hz to half the rate."""
    knee_hz, knee_mel, mels_per_neper = 1000, 15, 27 / np.log(6.4)
    top_mel = knee_mel + mels_per_neper * np.log(sample_rate / 2 / knee_hz)
    mels = np.linspace(0, top_mel, bands + 2)
    edges_hz = knee_hz * np.where(
        mels < knee_mel, mels / knee_mel, np.exp((mels - knee_mel) / mels_per_neper)
    )
    bins_hz = np.fft.rfftfreq(fft_length, 1 / sample_rate)
    triangles = [
        np.interp(bins_hz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in zip(edges_hz, edges_hz[1:], edges_hz[2:], strict=False)
    ]
    filters: Floats = np.stack(triangles, axis=1).astype(np.float32)
    return filters


def log_mel(power: Floats, filters: Floats) -> Floats:
    """(..., bins) -> (..., bands), in natural logarithms."""
    energies: Floats = power.reshape(-1, len(filters)) @ filters
    energies += np.float32(POWER_FLOOR)
    np.log(energies, out=energies)
    return energies.reshape(*power.shape[:-1], filters.shape[1])
