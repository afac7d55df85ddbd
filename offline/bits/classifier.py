"""A trained classifier in its one file. Using it needs no torch."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from offline.bits.inputs import Pcm, encode, levelled
from offline.bits.settings import InputSettings
from offline.bits.windows import read_windows
from streamsed.audio.samples import Floats
from streamsed.model import FORMAT_VERSION, open_model_file
from streamsed.system.errors import StreamsedError
from streamsed.system.settings import Settings

DIGEST_LENGTH = 12


class ClassifierInfo(Settings):
    """`seen` has the start of each training or validation file's hash, for `evaluate` to check."""

    format_version: int = FORMAT_VERSION
    kind: Literal["bits"] = "bits"
    inputs: InputSettings
    labels: tuple[str, ...] = Field(min_length=2)
    seen: tuple[str, ...] = ()


class Classifier:
    def __init__(self, session: Any, info: ClassifierInfo) -> None:
        self._session, self.info = session, info
        inputs = {each.name: each.shape[1:] for each in session.get_inputs()}
        outputs = {each.name: each.shape[1:] for each in session.get_outputs()}
        expected = encode(np.zeros((1, info.inputs.window_length), np.int16), info.inputs).shape
        if inputs != {"features": list(expected[1:])} or outputs != {"scores": [len(info.labels)]}:
            raise StreamsedError("the graph does not match the model's description")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        session, metadata = open_model_file(Path(path), kind="bits")
        try:
            return cls(session, ClassifierInfo.checked(metadata))
        except StreamsedError as error:
            raise StreamsedError(f"{path}: a damaged model: {error}") from None

    def window_scores(self, pcm: Pcm) -> Floats:
        """One window's samples -> each label's probability."""
        features = encode(levelled(pcm[None], self.info.inputs), self.info.inputs)
        scores: Floats = self._session.run(None, {"features": features.astype(np.float32)})[0][0]
        return scores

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
