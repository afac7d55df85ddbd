"""The last seconds of a stream's spectra, which the patterns look at once a tick."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.samples import Floats

# Times are in frames of 20 ms, and pitches in the bins of the bundled model's FFT.
FRAME_S, BIN_HZ = 0.02, 16_000 / 1024
TICK, TICKS = 10, 22
FRAMES = TICK * TICKS
PAUSE = 110  # the longest within a smoke alarm
FLOOR = 1e-9  # about the rounding noise of 16 bits, in one bin


def bins(low_hz: float, high_hz: float) -> slice:
    return slice(round(low_hz / BIN_HZ), round(high_hz / BIN_HZ) + 1)


def ratio(decibels: float) -> float:
    return float(10 ** (decibels / 10))


def median(values: NDArray[Any]) -> Any:
    """Along the last axis. On so few values, numpy's own takes five times as long."""
    ordered, count = np.sort(values), values.shape[-1]
    return (ordered[..., (count - 1) // 2] + ordered[..., count // 2]) / 2


KEPT = bins(0, 4400)
ABOVE_RUMBLE = bins(380, 4400)
PIEZO_BAND = bins(2300, 4300)
PIEZO_PITCHES = range(round(2650 / BIN_HZ), round(3800 / BIN_HZ))
LOW_BAND = bins(460, 580)
_TONAL, _AUDIBLE, _LEADING = ratio(12), ratio(-27), ratio(-9)
_ORDERS = [(np.arange(TICKS) + oldest) % TICKS for oldest in range(TICKS)]


class Peak(NamedTuple):
    """A tick's strongest tone in one band, with its power over the tick's strongest of all."""

    pitch: int
    power: float
    share: float


class Heard(NamedTuple):
    """An alarm has sounded from `onset` to `end`, in frames since the stream's start."""

    onset: int
    end: int


class Window:
    """`high` and `low` hold each tick's peak in the two bands of alarms, or None for no tone."""

    def __init__(self) -> None:
        self._ring = np.zeros((TICKS, TICK, KEPT.stop), np.float32)
        self._filled = self._slot = 0
        self.now = 0  # the frames up to the end of the last tick
        self.high: deque[Peak | None] = deque([None] * TICKS, TICKS)
        self.low: deque[Peak | None] = deque([None] * TICKS, TICKS)

    @property
    def room(self) -> int:
        """The frames that the tick still lacks."""
        return TICK - self._filled

    def add(self, power: Floats) -> bool:
        """Takes (at most `room` frames, bins), and says whether that completes a tick."""
        tick, filled = self._ring[self._slot], self._filled + len(power)
        tick[self._filled : filled] = power[:, KEPT]
        self._filled = filled % TICK
        if self._filled:
            return False
        self._slot, self.now = (self._slot + 1) % TICKS, self.now + TICK
        self._survey(np.maximum.reduce(tick))
        return True

    @property
    def first(self) -> int:
        """The oldest frame that is kept. Before the stream's start lies silence."""
        return self.now - FRAMES

    def tick(self, ago: int = 0) -> Floats:
        """(TICK, bins)."""
        tick: Floats = self._ring[self._slot - 1 - ago]
        return tick

    def last(self, ticks: int, band: slice | NDArray[np.intp] = KEPT) -> Floats:
        """(frames, bins of the band), oldest first."""
        if not isinstance(band, slice) and band[-1] - band[0] == len(band) - 1:
            band = slice(band[0], band[-1] + 1)  # picking bins one by one costs far more
        return self._ring[:, :, band][_ORDERS[self._slot][-ticks:]].reshape(ticks * TICK, -1)

    def _survey(self, most: Floats) -> None:
        whole, band = most[ABOVE_RUMBLE], most[PIEZO_BAND]
        strongest = whole.item(whole.argmax()) + FLOOR
        low = LOW_BAND.start + int(most[LOW_BAND].argmax())
        power = most.item(low)
        is_tone = power > _LEADING * strongest and power > 4 * min(most[low - 5], most[low + 5])
        self.low.append(Peak(low, power, power / strongest) if is_tone else None)

        high = PIEZO_BAND.start + int(band.argmax())
        power = most.item(high)
        is_tone = power > _AUDIBLE * strongest
        if is_tone:
            band.partition(len(band) // 2)
            # Noise is smooth, so the strongest line of all need not stand as far above it.
            least = _TONAL if power < strongest / 2 else _TONAL / 2.5
            is_tone = power > least * (band.item(len(band) // 2) + FLOOR)
        self.high.append(Peak(high, power, power / strongest) if is_tone else None)
