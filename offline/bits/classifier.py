"""Classifying whole files. It needs no torch."""

from pathlib import Path
from typing import Self

import numpy as np

from offline.bits.windows import read_windows
from streamsed.audio.samples import Floats
from streamsed.bits.classifier import ClassifierInfo, WindowClassifier
from streamsed.model import open_model_file
from streamsed.system.errors import StreamsedError

DIGEST_LENGTH = 12


class Classifier(WindowClassifier):
    @classmethod
    def load(cls, path: Path | str) -> Self:
        session, metadata = open_model_file(Path(path), kind="bits")
        try:
            return cls(session, ClassifierInfo.checked(metadata))
        except StreamsedError as error:
            raise StreamsedError(f"{path}: a damaged model: {error}") from None

    def scores(self, path: Path | str) -> Floats:
        """Each label's probability: the mean over the windows, weighted by the audio each adds."""
        total, samples = np.zeros(len(self.info.labels)), 0
        for window in read_windows(Path(path), self.info.inputs):
            total += self.window_scores(window.pcm).astype(float) * window.fresh_length
            samples += window.fresh_length
        return (total / samples).astype(np.float32)

    def classify(self, path: Path | str) -> tuple[str, float]:
        """The likeliest label and its score."""
        scores = self.scores(path)
        return self.info.labels[scores.argmax()], float(scores.max())
