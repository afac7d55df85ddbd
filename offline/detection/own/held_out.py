"""Runs a taught model, as it is deployed, on the user's recordings that its heads never had."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from offline.detection.evaluation.systems import DeployedModel
from offline.detection.own.folds import Folds
from offline.detection.own.goals import false_label
from offline.detection.own.graft import Column, Graft
from offline.detection.own.results import Counts
from offline.detection.own.takes import FADING_S, OFF, ON, Take, runs
from streamsed.model import Model
from streamsed.options import DetectionOptions


@dataclass(frozen=True)
class HeldOut:
    """`labels` name the columns of the takes' marks."""

    graft: Graft
    takes: Sequence[Take]
    labels: Sequence[str]
    folds: Folds

    def counts(self, columns: Sequence[Column], wanted: Sequence[str]) -> dict[str, Counts]:
        """How each `wanted` label does in a model with these `columns`."""
        counts = {label: Counts() for label in wanted}
        heard = np.stack([(take.marks == ON).any(axis=0) for take in self.takes])
        knows = self.folds.learners(np.array([take.fold for take in self.takes])).T @ heard
        knows[-1] = False
        hits: dict[tuple[str, object], list[bool]] = defaultdict(list)
        for take, events in self._events(columns, wanted):
            for column, name in enumerate(self.labels):
                if (label := name.removesuffix(false_label(""))) not in counts:
                    continue
                own, marks, is_held = counts[label], take.marks[:, column], knows[take.fold, column]
                is_near = take.recording.name in self.folds.shared
                for steps in runs(marks == ON):
                    # A short sound may be recognised only once it is over.
                    late = steps.stop + round(FADING_S / self.graft.info.step_s)
                    hit = any(e.start < late and steps.start < e.stop for e in events[label])
                    if name == label:
                        hits[label, self._example(take, steps, label)] += [hit] * bool(is_held)
                    else:
                        own.false_alerts += hit
                    own.same_recording |= is_near or (name != label and not is_held)
                if name == label and is_held:
                    own.false_events += sum(bool((marks[e] == OFF).all()) for e in events[label])
                    if take.recording.timed:
                        is_on = np.zeros(len(marks), bool)
                        for steps in events[label]:
                            is_on[steps] = True
                        own.wrong_steps += int((marks == np.where(is_on, OFF, ON)).sum())
        for (label, _), tests in hits.items():
            counts[label].examples += 1
            counts[label].tested += bool(tests)
            counts[label].found += any(tests)
        return counts

    def _events(
        self, columns: Sequence[Column], wanted: Sequence[str]
    ) -> Iterator[tuple[Take, dict[str, list[slice]]]]:
        step_s = self.graft.info.step_s
        for fold in sorted({take.fold for take in self.takes}):
            with TemporaryDirectory() as folder:
                self.graft.write(columns, path := Path(folder, "fold.onnx"), head=fold)
                system = DeployedModel(Model.load(path), DetectionOptions(labels=tuple(wanted)))
            for take in (each for each in self.takes if each.fold == fold):
                events = defaultdict(list)
                for onset_s, offset_s, _, label in system.run(take.audio, []).detections:
                    events[label].append(slice(int(onset_s / step_s), int(offset_s / step_s) + 1))
                yield take, events

    def _example(self, take: Take, steps: slice, label: str) -> tuple[str, float]:
        """Where the annotation began, so that an example counts once, however it was cut up."""
        latest_s = take.start_s + steps.start * self.graft.info.step_s + FADING_S
        onsets_s = (each.onset_s for each in take.recording.annotations if each.label == label)
        return take.recording.name, max(onset_s for onset_s in onsets_s if onset_s <= latest_s)
