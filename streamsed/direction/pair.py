"""Where a sound comes from: the delay between two channels, in the bins that the sound added."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.samples import Floats, Spectra
from streamsed.features.frontend import PIECE_FRAMES
from streamsed.features.settings import FeatureSettings

SPEED_OF_SOUND_M_S = 343.0
DEFAULT_RANGE_S = 1e-3
LOWEST_HZ = 100
LAGS_PER_SAMPLE = 4

# In frames. The guard allows for an onset that was placed late, the far background for one that
# was placed very late.
GUARD, BACKGROUND, FAR, LONGEST_LOOK = 5, 30, 100, 32
HISTORY = PIECE_FRAMES + LONGEST_LOOK + GUARD + FAR + BACKGROUND

# A steady noise's power in one bin seldom varies by more than this factor over a few frames.
NOISE_SPREAD = 4.0
# A peak is clear if it gathers this share of the evidence and stands this many deviations high.
# Independent noise reaches 0.33 and 4.7. The second pair is for sounds with only a few bins.
CLEAR_PEAKS = ((0.2, 5.5), (0.7, 3.5))
MAX_RIVAL = 0.9
FULL_VOTE_BINS, MIN_ADDED_WEIGHT = 10, 0.2


class Covariance(NamedTuple):
    """Of the two channels in each bin, averaged over frames."""

    first: NDArray[np.float64]
    second: NDArray[np.float64]
    cross: NDArray[np.complex128]


class Evidence(NamedTuple):
    """A weighted cross-correlation, and the sums of its weights and of their squares.

    The weights of one look add up to 1 at most, so that a brief broadband sound can't outvote a
    long, narrow one.
    """

    correlation: Floats
    weight: float
    square_weight: float

    def plus(self, other: "Evidence") -> "Evidence":
        return Evidence(
            self.correlation + other.correlation,
            self.weight + other.weight,
            self.square_weight + other.square_weight,
        )


class DirectionFinder:
    """Keeps the last seconds' spectra, and works on them only when an event asks."""

    def __init__(
        self, settings: FeatureSettings, *, input_rate: int, spacing_m: float | None
    ) -> None:
        bin_hz = settings.sample_rate / settings.fft_length
        # Above the input's own band there are only the resampler's images.
        top_hz = 0.46 * min(input_rate, settings.sample_rate)
        self._bins = slice(math.ceil(LOWEST_HZ / bin_hz), int(top_hz / bin_hz))
        range_s = DEFAULT_RANGE_S if spacing_m is None else spacing_m / SPEED_OF_SOUND_M_S
        self._lag_s = 1 / (LAGS_PER_SAMPLE * settings.sample_rate)
        self._max_lag = math.ceil(1.1 * range_s / self._lag_s) + 2
        self._basis = _steering(
            self._bins.start, self._bins.stop, settings.fft_length, self._max_lag
        )
        self._spectra = np.zeros((HISTORY, 2, settings.fft_length // 2 + 1), np.complex64)
        self.reset()

    def process(self, spectra: Spectra) -> None:
        at = self._frames % HISTORY
        room = HISTORY - at
        self._spectra[at : at + len(spectra)] = spectra[:room]
        if len(spectra) > room:
            self._spectra[: len(spectra) - room] = spectra[room:]
        self._frames += len(spectra)

    def reset(self) -> None:
        self._frames = 0

    def covariance(self, start: int, stop: int) -> Covariance | None:
        """Of the frames from `start` to `stop`, if the stream had begun by then."""
        if stop - max(start, 0) < 2:
            return None
        spectra = self._spectra[np.arange(max(start, 0), stop) % HISTORY, :, self._bins]
        share = np.float64(1 / len(spectra))
        first, second = np.square(np.abs(spectra)).sum(axis=0) * share
        return Covariance(first, second, (spectra[:, 0] * spectra[:, 1].conj()).sum(axis=0) * share)

    def evidence(self, heard: Covariance | None, background: Covariance | None) -> Evidence:
        if heard is None or _channels_are_identical(heard):
            return Evidence(np.zeros(self._basis.shape[1], np.float32), 0, 0)
        cross, novelty = (heard.cross, 1.0) if background is None else _added(heard, background)
        size = np.abs(cross)
        coherence = np.minimum(np.square(size) / (heard.first * heard.second + 1e-60), 1)
        # The maximum-likelihood weight, c / (1 - c), kept from growing without bound.
        weights = 0.3 * coherence / (1.3 - coherence) * novelty * _not_leakage(heard)
        weights /= max(weights.sum(), FULL_VOTE_BINS)
        phasors = (cross * (weights / (size + 1e-60))).astype(np.complex64)
        correlation = phasors.view(np.float32) @ self._basis
        return Evidence(correlation, float(weights.sum()), float(weights @ weights))

    def delay_s(self, evidence: Evidence) -> float | None:
        """Arrival at the first channel minus arrival at the second, if there is a clear peak."""
        values = evidence.correlation
        best = int(values.argmax())
        peak = float(values[best])
        inner = values[1:-1]
        peaks = np.sort(inner[(inner > values[:-2]) & (inner >= values[2:])])
        if (
            best in (0, len(values) - 1)
            or not any(
                peak > max(share * evidence.weight, deviations * math.sqrt(evidence.square_weight))
                for share, deviations in CLEAR_PEAKS
            )
            or (len(peaks) > 1 and peaks[-2] > MAX_RIVAL * peak)
            or peak < MAX_RIVAL * -values.min()  # one channel is inverted
        ):
            return None
        before, after = float(values[best - 1]), float(values[best + 1])
        fraction = (after - before) / (2 * (2 * peak - before - after))
        return (best - self._max_lag + fraction) * self._lag_s


class Bearing:
    """One event's direction, from the frames between its `onset` and `now` and any later ones."""

    def __init__(self, finder: DirectionFinder, *, onset: int, now: int) -> None:
        self._finder = finder
        start = max(onset - 2, now - LONGEST_LOOK)
        heard = finder.covariance(start, now)
        near, far = (
            finder.covariance(stop - BACKGROUND, stop)
            for stop in (start - GUARD, start - GUARD - FAR)
        )
        self._background, self._total = near, finder.evidence(heard, near)
        if near is not None and finder.delay_s(self._total) is None:
            # The sound may be older than its event, and so be part of the near background.
            earlier = finder.evidence(heard, far or near)
            if finder.delay_s(earlier) is not None:
                self._background, self._total = far, earlier
            elif max(self._total.weight, earlier.weight) < MIN_ADDED_WEIGHT:
                self._background, self._total = None, finder.evidence(heard, None)
        self.latest_s = self.overall_s = finder.delay_s(self._total)

    def update(self, start: int, stop: int) -> None:
        """Takes in frames in which the event sounded."""
        more = self._finder.evidence(self._finder.covariance(start, stop), self._background)
        self._total = self._total.plus(more)
        self.overall_s = _first_known(self._finder.delay_s(self._total), self.overall_s)
        self.latest_s = _first_known(self._finder.delay_s(more), self.latest_s, self.overall_s)


def azimuth_deg(delay_s: float, spacing_m: float) -> float:
    """0 is ahead, and 90 is on the side of the second channel."""
    return math.degrees(math.asin(max(-1, min(1, delay_s * SPEED_OF_SOUND_M_S / spacing_m))))


def _first_known(*delays: float | None) -> float | None:
    return next((delay for delay in delays if delay is not None), None)


def _channels_are_identical(heard: Covariance) -> bool:
    total = float((heard.first + heard.second).sum())
    return total - 2 * float(heard.cross.real.sum()) <= 1e-6 * total


def _added(
    heard: Covariance, background: Covariance
) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """The cross-spectrum that is new, and from 0 to 1 how surely each bin has something new.

    The roots g of det(heard - g * background) = 0 are the gains of the two spatial components. The
    smaller is how much of the background is still there, and taking that much away leaves one
    source, even where the background is the louder.
    """
    loading = 1e-4 * (background.first + background.second) + 1e-20
    first, second = background.first + loading, background.second + loading
    a = first * second - np.square(np.abs(background.cross))
    b = (heard.first * second + heard.second * first) / 2
    b -= (heard.cross * background.cross.conj()).real
    c = heard.first * heard.second - np.square(np.abs(heard.cross))
    root = np.sqrt(np.maximum(b * b - a * c, 0))
    remaining = np.clip((b - root) / a, 0, NOISE_SPREAD)
    novelty = 1 - NOISE_SPREAD / np.maximum((b + root) / a, NOISE_SPREAD)
    return heard.cross - remaining * background.cross, novelty


def _not_leakage(heard: Covariance) -> NDArray[np.float64]:
    """Near 0 for a bin that only holds a louder bin's side lobe, and so has that bin's phase."""
    power = heard.first + heard.second
    length = 1 << (2 * len(power)).bit_length()
    leaked = np.fft.irfft(np.fft.rfft(power, length) * _side_lobes(length))[: len(power)]
    share: NDArray[np.float64] = np.maximum(1 - np.abs(leaked) / (power + 1e-30), 0)
    return share


@cache
def _side_lobes(length: int) -> NDArray[np.float64]:
    """The Hamming window's fall with the square of the distance. This filter is ten times them."""
    distance = np.abs(np.fft.fftfreq(length, 1 / length))
    return np.fft.rfft(0.013 * (distance > 3) / np.maximum(distance, 1) ** 2).real


@cache
def _steering(first_bin: int, stop_bin: int, fft_length: int, max_lag: int) -> Floats:
    """Maps interleaved real and imaginary parts to the correlation at each fractional lag."""
    lags = np.arange(-max_lag, max_lag + 1) / LAGS_PER_SAMPLE
    phase = 2 * np.pi * np.outer(np.arange(first_bin, stop_bin), lags) / fft_length
    basis = np.stack([np.cos(phase), -np.sin(phase)], axis=1)
    return basis.reshape(-1, len(lags)).astype(np.float32)
