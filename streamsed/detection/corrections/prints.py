"""Prints: the vectors that stand for the steps in which an event is heard."""

from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.samples import Floats, Samples
from streamsed.detection.corrections.space import Space
from streamsed.detection.detector import Detector
from streamsed.model import Model

SMOOTHED_STEPS = 3
TELLING_SHARE = 0.5  # of the highest score
COVERED_FROM = 0.9
ROUNDING_S = 1e-4
# Their scores say that a pattern or a level holds, and stay up through its pauses.
SCORED_BY_RULE = frozenset({"smoke_alarm", "co_alarm", "low_battery", "loud"})


class Scored(Protocol):
    """The steps of a detector's last call."""

    @property
    def score_times(self) -> NDArray[np.float64]: ...
    @property
    def scores(self) -> Floats: ...
    @property
    def embedding(self) -> Floats: ...


class Steps(NamedTuple):
    ends_s: NDArray[np.float64]
    scores: Floats
    embedding: Floats


class Trail:
    """A stream's latest steps."""

    def __init__(self, keep_s: float) -> None:
        self._keep_s = keep_s
        self._blocks: deque[Steps] = deque()

    def add(self, scored: Scored) -> Steps:
        steps = Steps(scored.score_times[1:], scored.scores, scored.embedding)
        if len(steps.ends_s):
            self._blocks.append(steps)
            while self._blocks[0].ends_s[-1] < steps.ends_s[0] - self._keep_s:
                self._blocks.popleft()
        return steps

    def telling(
        self, space: Space, label: str, column: int, since_s: float, until_s: float
    ) -> Floats:
        """(steps, width), whitened: those that end in the span and hold the label's sound."""
        blocks = []
        for block in reversed(self._blocks):
            blocks.append(block)
            if block.ends_s[0] < since_s - 0.25:  # enough for the smoothing
                break
        if not blocks:
            return space.whitening[:0]
        ends_s, scores, embedding = map(np.concatenate, zip(*reversed(blocks), strict=True))
        rows = np.flatnonzero((ends_s > since_s - ROUNDING_S) & (ends_s < until_s + ROUNDING_S))
        if label not in SCORED_BY_RULE:
            rows = rows[_near_the_top(scores[rows, column])]
        earlier = np.maximum(rows[:, None] - np.arange(SMOOTHED_STEPS), 0)
        whitened = space.whiten(embedding[earlier].mean(axis=1))
        if label in SCORED_BY_RULE:
            centre = space.centre(label)
            strength = np.square(whitened).sum(axis=1) if centre is None else whitened @ centre
            whitened = whitened[_near_the_top(strength)]
        return whitened


def _near_the_top(values: Floats) -> NDArray[np.bool]:
    top = values.max(initial=-np.inf)
    near: NDArray[np.bool] = values >= min(top, TELLING_SHARE * top)
    return near


def telling_steps(
    model: Model, space: Space, label: str, audio: Samples, rate: int, span_s: tuple[float, float]
) -> Floats:
    """`Trail.telling` for a clip."""
    labels = None if label in SCORED_BY_RULE else [label]
    detector = Detector(model, sample_rate=rate, channels=audio.shape[1], labels=labels)
    detector.process(audio)
    trail = Trail(len(audio) / rate)
    trail.add(detector)
    # A score trails its sound, and a click is over before it rises.
    return trail.telling(space, label, 0, span_s[0], span_s[1] + 4 * model.info.step_s)


def covering(prints: Floats, most: int) -> NDArray[np.intp]:
    """Rows such that each of the others is near one of them, as far as `most` allow."""
    chosen: list[np.intp] = []
    nearest = np.full(len(prints), -1, np.float32)
    while len(chosen) < most and nearest.min(initial=1) < COVERED_FROM:
        chosen.append(nearest.argmin())
        nearest = np.maximum(nearest, prints @ prints[chosen[-1]])
    return np.array(chosen, np.intp)
