"""What is being scored and what it gives, and a model run as it is deployed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from offline.data.dataset import Recording
from streamsed.audio.decoder import Decoder
from streamsed.detection.detector import Detector
from streamsed.model import ClassInfo, Model
from streamsed.options import DetectionOptions
from streamsed.system.errors import StreamsedError


class Detection(NamedTuple):
    onset_s: float
    offset_s: float
    decided_s: float
    label: str


@dataclass(frozen=True)
class Output:
    """`scores` is (steps, labels); `times_s` has each step's start, and the last one's end."""

    scores: NDArray[np.floating]
    times_s: NDArray[np.float64]
    detections: list[Detection]


class System(Protocol):
    name: str
    classes: tuple[ClassInfo, ...]

    def run(self, recording: Recording, columns: Sequence[int]) -> Output:
        """The scores of those `columns` of `classes`, and the events of at least those."""


class DeployedModel:
    """Streams each recording through a fresh `Detector`, as `replay` does."""

    def __init__(self, model: Model, options: DetectionOptions | None = None) -> None:
        self._model, self._options = model, options or DetectionOptions()
        self.name = str(model.path)
        self.classes = tuple(self._options.classes(model.info).values())

    def run(self, recording: Recording, columns: Sequence[int]) -> Output:
        options, events, scores, ends_s = self._options, [], [], []
        with Decoder(recording.path) as decoder:
            try:
                if options.channels and max(options.channels) > decoder.channels:
                    last = max(options.channels)
                    raise StreamsedError(f"no channel {last}; it has {decoder.channels}")
                detector = Detector(
                    self._model,
                    sample_rate=decoder.sample_rate,
                    channels=options.channels or decoder.channels,
                    labels=options.labels,
                    threshold=options.threshold,
                    hold=options.hold,
                )
                for block in chain(decoder.blocks(block_s=10), [None]):
                    events += detector.flush() if block is None else detector.process(block)
                    scores.append(detector.scores[:, columns])
                    ends_s.append(detector.score_times[1:])
            except StreamsedError as error:
                raise StreamsedError(f"{recording.path}: {error}") from None
        ons = {event.id: event for event in events if event.state == "on"}
        detections = [
            Detection(ons[event.id].time, event.time, ons[event.id].decided, event.label)
            for event in events
            if event.state == "off"
        ]
        return Output(np.concatenate(scores), np.concatenate([[0.0], *ends_s]), detections)
