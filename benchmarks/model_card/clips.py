"""Figures on whole clips, as `streamsed evaluate` gives them, and confusions between them."""

from collections import Counter

import numpy as np

from offline.detection.evaluation.tally import Tally
from offline.detection.everyday.validation import LEAST_CLIPS, as_heard

ESC50_CLASSES = 50


class Results:
    """One system on one split, for those of `labels` that have enough clips there."""

    def __init__(self, system, sounds, labels, change=lambda audio: audio):
        known = [each.label for each in system.classes]
        recordings = [sound.recording for sound in sounds]
        sizes = Counter(recording.label for recording in recordings)
        self.labels = [label for label in labels if sizes[label] >= LEAST_CLIPS]
        self.hours = sum(recording.duration_s for recording in recordings) / 3600
        self.events, self._named = [], []
        tally, columns = (
            Tally(self.labels, recordings, segment_s=1),
            [known.index(k) for k in self.labels],
        )
        for sound in sounds:
            output = system.run(change(as_heard(sound)))
            scores = output.scores[:, columns].astype(float)
            if self.labels:
                tally.add(sound.recording, scores, output.times_s, spans(output, self.labels))
            self.events.append((sound.recording, [each.label for each in output.detections]))
            if sound.recording.source == "esc50":
                best = output.scores[:, :ESC50_CLASSES].mean(axis=0).argmax()
                self._named.append(known[best] == sound.recording.label)
        self.by_label = tally.figures()[1] if self.labels else {}

    def mean(self, figure, labels):
        own = [figures[figure] for label, figures in self.by_label.items() if label in labels]
        return np.mean(own) if own else np.nan

    def esc50_accuracy(self):
        return np.mean(self._named)


def spans(output, labels):
    return [
        np.reshape([each[:3] for each in output.detections if each.label == label], (-1, 3))
        for label in labels
    ]


def confusions(results, labels):
    """(what the clips hold, the event that they gave), by the number of such clips."""
    return Counter(
        (recording.label or f"unlabelled {recording.source}", label)
        for each in results
        for recording, events in each.events
        for label in set(events) & set(labels) - {recording.label}
    )
