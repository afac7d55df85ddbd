"""A model's scores and events on whole clips that are already decoded."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.samples import Floats
from streamsed.detection.tracker import Change, Tracker
from streamsed.features.frontend import FrontEnd
from streamsed.model import ClassInfo, Model

# Many clips are cut at the end of their sound, where a live stream would go on.
TAIL_S = 0.24


def clip_scores(model: Model, audio: NDArray[np.floating]) -> Floats:
    """(samples, 1) at the model's rate -> (steps, labels), from a fresh state."""
    info = model.info
    steps = (len(audio) + round(TAIL_S * info.features.sample_rate)) // info.step_length
    padded = np.zeros((steps * info.step_length, 1), np.float32)
    padded[: len(audio)] = audio
    features = FrontEnd(info.features, channels=1).process(padded)
    scores: Floats = model.run(features[None], model.initial_state())[0][0]
    return scores


def clip_events(scores: Floats, classes: Sequence[ClassInfo], *, step_s: float) -> list[Change]:
    """The starts and ends that the tracker finds in one clip's scores."""
    tracker = Tracker(classes, step_s=step_s)
    return tracker.process(scores) + tracker.flush()


def event_counts(
    tables: Sequence[Floats], classes: Sequence[ClassInfo], *, step_s: float
) -> NDArray[np.int64]:
    """(clips, classes): how many events each clip gives."""
    counts = np.zeros((len(tables), len(classes)), np.int64)
    for row, scores in zip(counts, tables, strict=True):
        for change in clip_events(scores, classes, step_s=step_s):
            row[change.column] += change.is_on
    return counts
