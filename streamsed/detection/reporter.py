"""Makes events of a tracker's changes: their times, levels and directions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TypedDict

from streamsed.audio.samples import Floats
from streamsed.detection.tracker import Change, Tracker
from streamsed.direction.pair import Bearing, DirectionFinder, azimuth_deg
from streamsed.events import Event, Reason, to_dbfs
from streamsed.model import ClassInfo, ModelInfo

BEARING_FRAMES = 16  # an open event's direction is looked at again after this many frames
LEVEL_STEPS = 50  # how far back from an `on` its peak level is sought


class _Direction(TypedDict):
    delay_us: float | None
    azimuth_deg: float | None


@dataclass
class _Open:
    on: Event
    bearing: Bearing | None
    looked_at: int
    score: float
    peak_mean_square: float


class Reporter:
    """Follows one stream. `origin_s` is the stream time of the first step since `restart`."""

    _levels: list[float]

    def __init__(
        self,
        classes: Sequence[ClassInfo],
        info: ModelInfo,
        *,
        finder: DirectionFinder | None,
        spacing_m: float | None,
        ids: Iterator[int] | None,
    ) -> None:
        self._shared_ids = ids
        self._labels = [each.label for each in classes]
        self._step_s, self._frames_per_step = info.step_s, info.frames_per_step
        self._finder, self._spacing_m = finder, spacing_m
        self._tracker = Tracker(classes, step_s=info.step_s)
        self._off_thresholds = self._tracker.off_thresholds.tolist()
        self.reset()

    @property
    def steps(self) -> int:
        return self._tracker.steps

    @property
    def active(self) -> list[Event]:
        """The open events' `on`, with their current score and direction."""
        return [
            replace(
                each.on,
                score=round(each.score, 4),
                **self._direction(each.bearing, latest=True),
            )
            for each in self._open.values()
        ]

    def process(self, scores: Floats, mean_squares: Floats, *, until_s: float) -> list[Event]:
        """Each step's scores and each frame's level -> events, none later than `until_s`."""
        first = self._tracker.steps
        changes = self._tracker.process(scores)
        levels = self._levels
        del levels[:-LEVEL_STEPS]
        levels += map(max, mean_squares.reshape(-1, self._frames_per_step).tolist())
        events = []
        for row in range(len(scores)) if changes or self._open else ():
            end, at = first + row + 1, len(levels) - len(scores) + row
            while changes and changes[0].decided == end:
                change = changes.pop(0)
                if change.is_on:
                    since = max(0, at - min(LEVEL_STEPS, int(end - change.onset)))
                    events.append(self._begin(change, levels[since : at + 1], until_s))
                else:
                    events.append(self._end(change, "ended", until_s))
            self._follow(scores[row], levels[at], end * self._frames_per_step)
        return events

    def flush(self, reason: Reason, *, until_s: float) -> list[Event]:
        return [self._end(change, reason, until_s) for change in self._tracker.flush()]

    def restart(self, origin_s: float) -> None:
        self.origin_s = origin_s
        self._tracker.reset()
        self._open: dict[int, _Open] = {}
        self._levels = []

    def reset(self) -> None:
        self._ids = self._shared_ids or count(1)
        self.restart(0.0)

    def _follow(self, scores: Floats, mean_square: float, frame: int) -> None:
        masked = False
        for column, each in reversed(self._open.items()):
            each.score = float(scores[column])
            sounds = each.score >= self._off_thresholds[column]
            if sounds:
                each.peak_mean_square = max(each.peak_mean_square, mean_square)
            if each.bearing is not None and frame - each.looked_at >= BEARING_FRAMES:
                # A younger sound is not in this one's background, and would pull it its way.
                if sounds and (not masked or each.bearing.overall_s is None):
                    each.bearing.update(frame - BEARING_FRAMES, frame)
                each.looked_at = frame
            masked = masked or sounds

    def _begin(self, change: Change, mean_squares: list[float], until_s: float) -> Event:
        frame = change.decided * self._frames_per_step
        onset = int(change.onset * self._frames_per_step)
        bearing = Bearing(self._finder, onset=onset, now=frame) if self._finder else None
        on = Event(
            id=next(self._ids),
            label=self._labels[change.column],
            state="on",
            time=self._seconds(change.onset, until_s),
            decided=self._seconds(change.decided, until_s),
            score=round(change.score, 4),
            level_dbfs=to_dbfs(mean_squares[-1]),
            **self._direction(bearing),
        )
        self._open[change.column] = _Open(on, bearing, frame, change.score, max(mean_squares))
        return on

    def _end(self, change: Change, reason: Reason, until_s: float) -> Event:
        ended = self._open.pop(change.column)
        time = self._seconds(change.offset, until_s)
        return replace(
            ended.on,
            state="off",
            time=time,
            decided=self._seconds(change.decided, until_s),
            score=round(change.score, 4),
            level_dbfs=to_dbfs(ended.peak_mean_square),
            onset=ended.on.time,
            duration=round(time - ended.on.time, 6),
            reason=reason,
            **self._direction(ended.bearing),
        )

    def _seconds(self, step: float, until_s: float) -> float:
        return round(min(self.origin_s + step * self._step_s, until_s), 6)

    def _direction(self, bearing: Bearing | None, *, latest: bool = False) -> _Direction:
        delay_s = None if bearing is None else bearing.latest_s if latest else bearing.overall_s
        if delay_s is None:
            return {"delay_us": None, "azimuth_deg": None}
        azimuth = self._spacing_m and round(azimuth_deg(delay_s, self._spacing_m), 1)
        return {"delay_us": round(delay_s * 1e6, 1), "azimuth_deg": azimuth}
