"""How each new label did on the user's own recordings while they were held out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from offline.detection.evaluation.systems import tracked
from offline.detection.own.folds import Folds
from offline.detection.own.heads import Heads
from offline.detection.own.takes import FADING_S, OFF, ON, Take, runs
from offline.training.tables import markdown_table
from streamsed.model import ClassInfo
from streamsed.system.text import printable

ENOUGH_EXAMPLES, GOOD_RECALL, MOST_FALSE_PER_EXAMPLE = 5, 0.8, 0.2


@dataclass(kw_only=True)
class LabelResult:
    """An example is a clip, or an event in a recording with times."""

    info: ClassInfo
    examples: int = 0
    tested: int = 0
    found: int = 0
    false_events: int = 0
    same_recording: bool = False  # some were tested beside others of their recording

    @property
    def advice(self) -> str:
        if not self.tested:
            return "not tested: needs examples in another recording"
        if self.found < GOOD_RECALL * self.tested:
            return "needs more examples"
        if self.false_events > MOST_FALSE_PER_EXAMPLE * self.tested:
            return "fires on other sounds: needs more examples of both"
        if self.examples < ENOUGH_EXAMPLES:
            return "needs more examples to be sure"
        return "add another recording to be sure" if self.same_recording else "good"


def count_held_out(
    results: Sequence[LabelResult], takes: Sequence[Take], heads: Heads, folds: Folds, step_s: float
) -> None:
    """Counts into `results` what the tracker makes of each take, scored by its fold's head."""
    fold_of = np.array([take.fold for take in takes])
    heard = np.stack([(take.marks == ON).any(axis=0) for take in takes])
    known = folds.learners(fold_of).T @ heard
    examples: dict[tuple[int, object], list[bool]] = defaultdict(list)
    for take, fold in zip(takes, fold_of, strict=True):
        scores = expit(heads.logits(take.embedding[None], take.extras[None], fold)[0])
        found = tracked(scores, np.arange(len(scores) + 1.0) * step_s, [r.info for r in results])
        for column, result in enumerate(results):
            marks = take.marks[:, column]
            events = [
                slice(round(e.onset_s / step_s), round(e.offset_s / step_s) + 1)
                for e in found
                if e.label == result.info.label
            ]
            is_tested = fold < folds.count and known[fold, column]
            if is_tested:
                result.false_events += sum(bool((marks[steps] == OFF).all()) for steps in events)
            for steps in runs(marks == ON):
                result.same_recording |= take.recording.name in folds.blocks
                key = take.recording.name, _onset_s(take, steps.start * step_s, result.info.label)
                # A short sound may be recognised only once it is over.
                late = steps.stop + round(FADING_S / step_s)
                hit = any(event.start < late and steps.start < event.stop for event in events)
                examples[column, key] += [hit] * bool(is_tested)
    for (column, _), hits in examples.items():
        results[column].examples += 1
        results[column].tested += bool(hits)
        results[column].found += any(hits)


def _onset_s(take: Take, at_s: float, label: str) -> float:
    """Where the annotation began, so that an example counts once, however it was cut up."""
    latest_s = take.start_s + at_s + FADING_S
    onsets_s = (each.onset_s for each in take.recording.annotations if each.label == label)
    return max(onset_s for onset_s in onsets_s if onset_s <= latest_s)


def _found(result: LabelResult) -> str:
    note = ", same recording" * result.same_recording
    return f"{result.found} of {result.tested}{note}" if result.tested else "-"


def results_table(results: Sequence[LabelResult]) -> str:
    header = ["label", "examples", "found when held out", "false events", "threshold", "advice"]
    rows = [
        [
            printable(result.info.label),
            str(result.examples),
            _found(result),
            str(result.false_events) if result.tested else "-",
            f"{result.info.threshold:.2f}",
            result.advice,
        ]
        for result in results
    ]
    return markdown_table(header, rows)
