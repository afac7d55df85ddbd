"""Scores a system on a data set."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from offline.data.absence import with_denials
from offline.data.dataset import Dataset
from offline.data.labels import LabelMap
from offline.detection.evaluation.classes import ClassMatch
from offline.detection.evaluation.systems import System
from offline.detection.evaluation.tally import Figures, Tally
from offline.detection.metrics.events import COLLAR_S, OFFSET_SHARE
from offline.detection.metrics.psds import PSDS1, PSDS2
from streamsed.system.errors import StreamsedError

MIN_SEGMENT_S = 0.01


@dataclass(frozen=True, kw_only=True)
class Report:
    """docs/evaluation.md defines each figure. One that the data cannot give is None."""

    system: str
    data: Figures
    unmatched: dict[str, tuple[str, ...]]
    overall: Figures
    classes: dict[str, Figures]
    parameters: Figures


def score_system(
    system: System,
    dataset: Dataset,
    *,
    label_map: LabelMap | None = None,
    segment_s: float = 1.0,
    all_classes: bool = False,
    on_recording: Callable[[int, str], None] = lambda done, name: None,
) -> Report:
    """`label_map` renames the system's labels; `open_dataset` has renamed those of the data.

    With `all_classes`, the system's classes that the data never names count as absent from it.
    """
    if not MIN_SEGMENT_S <= segment_s < math.inf:
        raise StreamsedError(f"a segment must be at least {MIN_SEGMENT_S} s, not {segment_s:g}")
    if not dataset.recordings:
        raise StreamsedError(f"{dataset.root}: no recordings to score")
    own_labels = [each.label for each in system.classes]
    dataset = with_denials(dataset, own_labels)
    named = dataset.labels and tuple(dict.fromkeys([*dataset.labels, *dataset.denied]))
    match = ClassMatch(own_labels, named, label_map or LabelMap(), keep_all=all_classes)
    tally = Tally(match.labels, dataset.recordings, segment_s=segment_s)
    for done, recording in enumerate(dataset.recordings):
        on_recording(done, recording.name)
        output = system.run(recording, match.columns)
        tally.add(recording, match.scores(output), output.times_s, match.events(output))
    overall, classes = tally.figures()
    scored = [system.classes[column] for column in match.columns]
    return Report(
        system=system.name,
        data={
            "folder": str(dataset.root),
            "layout": dataset.layout,
            "part": _part(dataset),
            "recordings": len(dataset.recordings),
            "without_times": sum(not recording.timed for recording in dataset.recordings),
            "skipped": len(dataset.skipped),
            "duration_s": tally.duration_s,
        },
        unmatched={"data": match.only_in_data, "system": match.only_in_system},
        overall=_without_nan(overall),
        classes={label: _without_nan(figures) for label, figures in classes.items()},
        parameters={
            "segment_s": segment_s,
            "collar_s": COLLAR_S,
            "offset_share": OFFSET_SHARE,
            "psds1": asdict(PSDS1),
            "psds2": asdict(PSDS2),
            "classes": {each.label: each.model_dump(exclude={"label", "note"}) for each in scored},
        },
    )


def _part(dataset: Dataset) -> str:
    subsets = {recording.subset for recording in dataset.recordings}
    words = [f"{subset} subset" for subset in subsets if subset and len(subsets) == 1]
    words += [f"fold {fold}" for fold in dataset.folds if len(dataset.folds) == 1]
    return ", ".join(words) or "all of it"


def _without_nan(figures: dict[str, Any]) -> Figures:
    return {name: None if math.isnan(value) else value for name, value in figures.items()}
