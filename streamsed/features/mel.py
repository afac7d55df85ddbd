"""Log mel-band energies."""

from functools import cache

import numpy as np

from streamsed.audio.samples import Floats

POWER_FLOOR = np.float32(1e-8)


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
    """Sums each band's own bins in one fixed order.

    A matrix product would round differently for each number of frames, and a network of 8 bits
    can turn that last digit into another score.
    """

    def __init__(self, sample_rate: int, fft_length: int, bands: int) -> None:
        filters = mel_filters(sample_rate=sample_rate, fft_length=fft_length, bands=bands).T
        used = filters > 0
        used[:, 0] |= ~used.any(axis=1)  # a band can be narrower than a bin
        owners, self._bins = map(np.ascontiguousarray, used.nonzero())
        self._weights, self._starts = filters[used], owners.searchsorted(np.arange(bands))

    def __call__(self, power: Floats) -> Floats:
        """(..., bins) -> (..., bands), in natural logarithms."""
        terms = power.take(self._bins, axis=-1, mode="clip")
        terms *= self._weights
        energies: Floats = np.add.reduceat(terms, self._starts, axis=-1)
        energies += POWER_FLOOR
        return np.log(energies, out=energies)


log_mel = cache(LogMel)
