"""Log mel-band energies."""

from functools import cache

import numpy as np

from streamsed.audio.samples import Floats

POWER_FLOOR = np.float32(1e-8)
GROUPS = 4  # more would multiply fewer zeros, in more calls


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


class LogMel:
    """Multiplies one frame at a time, and a group of bands by that group's own bins.

    One product of matrices would round differently for each number of frames, and a network of
    8 bits can turn that last digit into another score.
    """

    def __init__(self, sample_rate: int, fft_length: int, bands: int) -> None:
        filters = mel_filters(sample_rate=sample_rate, fft_length=fft_length, bands=bands)
        self._groups = []
        for group in np.array_split(filters, min(GROUPS, bands), axis=1):
            used = np.flatnonzero(group.any(axis=1)).tolist() or [0]  # a band may have no bin
            bins = slice(used[0], used[-1] + 1)
            self._groups.append((bins, np.ascontiguousarray(group[bins])))

    def __call__(self, power: Floats) -> Floats:
        """(..., bins) -> (..., bands), in natural logarithms."""
        parts = [power[..., None, bins] @ weights for bins, weights in self._groups]
        energies: Floats = np.concatenate(parts, axis=-1)[..., 0, :]
        energies += POWER_FLOOR
        return np.log(energies, out=energies)


log_mel = cache(LogMel)
