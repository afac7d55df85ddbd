"""The rhythms of smoke alarms, in a tone's levels. Frames count from the first level."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.samples import Floats
from streamsed.detection.alarms.window import median

# A room lengthens a pulse and never shortens it, and leaves the time between onsets as it is.
PULSE, PERIOD, LEAST_PERIOD_OF_A_HORN = range(22, 45), range(39, 60), 32
PERSISTENCE = 172  # an appliance has stopped by then,
MOST_BEEPS = 5  # or gives no more beeps than this
LONGEST_GAP = 24
_CYCLE = 140  # the frames that three pulses take


@dataclass(frozen=True)
class Pulses:
    """Where a tone sounds. `level` is its usual one while it does; both are in decibels."""

    levels: Floats
    level: float
    starts: list[int]
    ends: list[int]

    @classmethod
    def find(cls, levels: Floats, *, depth_db: float = 10, bridged: int = 1) -> Self:
        """The stretches within `depth_db` of the usual level, over gaps of `bridged` frames."""
        level = np.sort(levels[-_CYCLE:]).item(108)
        is_on = np.zeros(len(levels) + 2, bool)
        is_on[1:-1] = levels > level - depth_db
        edges = (is_on[1:] != is_on[:-1]).nonzero()[0].tolist()
        spans: list[list[int]] = []
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            if spans and start - spans[-1][1] <= bridged:
                spans[-1][1] = end
            elif end - start > 2:
                spans.append([start, end])
        spans = [span for span in spans if span[1] - span[0] > 2 * bridged]
        return cls(levels, level, [span[0] for span in spans], [span[1] for span in spans])

    def since(self, first: int) -> Self:
        return type(self)(self.levels, self.level, self.starts[first:], self.ends[first:])

    @property
    def frames(self) -> NDArray[np.intp]:
        return np.concatenate(list(map(np.arange, self.starts, self.ends)))

    @property
    def lengths(self) -> list[int]:
        return [end - start for start, end in zip(self.starts, self.ends, strict=True)]

    @property
    def periods(self) -> list[int]:
        return [after - before for before, after in pairwise(self.starts)]

    @property
    def gaps(self) -> list[int]:
        return [start - end for end, start in zip(self.ends, self.starts[1:], strict=False)]

    @property
    def duty(self) -> float:
        return sum(self.lengths) / (self.ends[-1] - self.starts[0])

    @property
    def rises_db(self) -> list[float]:
        """How much louder each pulse's first 0.1 s is than the time just before."""
        levels = self.levels
        return [
            float(levels[at : at + 5].max() - levels[at - 6 : at - 2].mean()) if at >= 6 else 0
            for at in self.starts
        ]

    @property
    def openings(self) -> Floats:
        """(pulses, frames): each from when it has set in, to 0.44 s or the end of the last."""
        length = min(PULSE.start, len(self.levels) - self.starts[-1])
        openings = np.array([self.levels[at + 3 : at + length] for at in self.starts])
        clipped: Floats = np.maximum(openings, self.level - 20)
        return clipped

    @property
    def unlikeness_db(self) -> float:
        """A room bends each pulse of a sounder in the same way. Notes and calls all differ."""
        openings = self.openings
        return float(median(abs(openings - openings.mean(axis=0)).ravel()))

    @property
    def are_flat(self) -> bool:
        """Whether they neither die away nor waver, once the last has lasted long enough to tell."""
        openings = self.openings
        droop_db = openings[:, :6].mean() - openings[:, -6:].mean()
        return bool(
            self.lengths[-1] > 20
            and droop_db < 2.5
            and median(abs(np.diff(openings)).ravel()) < 1.1
        )

    @property
    def irregularity_db(self) -> float:
        """How far the levels are from repeating themselves within 0.9 s, as a steady tone's do."""
        levels = np.maximum(self.levels[self.starts[0] + 10 : self.ends[-1]], self.level - 15)
        later = np.lib.stride_tricks.sliding_window_view(levels[20:], len(levels) - 45)
        return float(abs(later - levels[:-45]).mean(axis=1).min())


def three_pulses(levels: Floats, *, least_period: int = PERIOD.start) -> Pulses | None:
    """ISO 8201's three pulses of 0.5 s, a second apart, if the third is recent or well under way.

    A room's echo can all but cancel a tone once it has set in, so pulses are also sought lower
    down, where they must hold their level in order not to be the echo of a short beep.
    """
    recent = np.sort(levels[-_CYCLE:])
    contrast_db = recent.item(108) - recent.item(12)
    if contrast_db < 9:
        return None
    for depth_db, bridged in (10, 5), (5, 2), (18, 5):
        reach_db = depth_db * min(1, contrast_db / 20)
        pulses = Pulses.find(levels, depth_db=reach_db, bridged=bridged).since(-3)
        if len(pulses.starts) == 3 and _keep_the_beat(pulses, least_period):
            first = levels[pulses.starts[0] :]
            is_whole = np.count_nonzero(first[: PULSE.start] < pulses.level - reach_db) < 5
            if is_whole and (depth_db < 18 or first[14:22].max() - first[21] < 3):
                return pulses
    return None


def _keep_the_beat(pulses: Pulses, least_period: int) -> bool:
    first, second, third = pulses.lengths
    shorter, longer = sorted(pulses.periods)
    since_third = len(pulses.levels) - pulses.ends[2]
    return (
        first in PULSE
        and second in PULSE
        and (PULSE.start if since_third else 14) <= third < PULSE.stop
        and since_third <= 30
        and least_period <= shorter <= longer < min(PERIOD.stop, 1.25 * shorter)
    )


def persistent(levels: Floats) -> Pulses | None:
    """A tone that has gone on for longer than an appliance's, unbroken or in quick pulses."""
    pulses = Pulses.find(levels)
    if not pulses.starts or pulses.ends[-1] < len(levels) - LONGEST_GAP:
        return None
    breaks = [at + 1 for at, gap in enumerate(pulses.gaps) if gap > LONGEST_GAP]
    pulses = pulses.since(max(breaks, default=0))
    if pulses.ends[-1] - pulses.starts[0] < PERSISTENCE or pulses.duty < 0.5:
        return None
    longest = max(pulses.gaps, default=0)
    beeps = 1 + sum(gap > 0.6 * longest for gap in pulses.gaps)
    return None if longest > 7 and beeps <= MOST_BEEPS else pulses
