"""Audio in, events out."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamsed.audio.limits import Sanitizer, check_format
from streamsed.audio.resampler import Resampler
from streamsed.audio.samples import Floats, Samples
from streamsed.detection.reporter import Reporter
from streamsed.direction.pair import DirectionFinder
from streamsed.events import Event, Reason
from streamsed.features.frontend import PIECE_FRAMES, FrontEnd
from streamsed.model import Model
from streamsed.options import DetectionOptions
from streamsed.running.batching import Work, run_alone
from streamsed.system.errors import StreamsedError

# Lost audio up to this long is filled in, so that one dropped buffer does not split an event.
MAX_BRIDGED_GAP_S = 0.2


class Detector:
    """Follows one stream. Its results do not depend on how the audio is split into blocks.

    `model` is a path, a `Model` to share with other detectors, or None for the bundled one.
    `channels` is how many channels the blocks have, or which of them to use, counted from 1.
    `threshold` and `hold` (seconds) are one value for all labels or a value by label, where "*"
    stands for the others. `spacing` is the distance between two microphones in metres.

    `position` counts the samples so far, lost ones included.
    """

    position: int
    _held: Samples
    _last: Samples | None
    _state: Floats

    def __init__(
        self,
        model: Model | Path | str | None = None,
        *,
        sample_rate: int,
        channels: int | Sequence[int],
        labels: Iterable[str] | None = None,
        threshold: float | Mapping[str, float] | None = None,
        hold: float | Mapping[str, float] | None = None,
        spacing: float | None = None,
    ) -> None:
        picked = None if isinstance(channels, int | np.integer) else channels
        options = DetectionOptions.checked(
            {"labels": labels, "threshold": threshold, "hold": hold}
            | {"channels": picked, "spacing": spacing}
        )
        self._picked = options.channels and [number - 1 for number in options.channels]
        self._channels = len(self._picked) if self._picked else int(np.asarray(channels))
        check_format(sample_rate, self._channels)
        self.model = model if isinstance(model, Model) else Model.load(model)
        self.sample_rate = sample_rate
        info = self._info = self.model.info
        chosen = options.classes(info)
        self.classes = tuple(chosen.values())
        self.labels = tuple(each.label for each in self.classes)
        self._columns = slice(None) if len(chosen) == len(info.classes) else list(chosen)

        self._sanitizer = Sanitizer("the input")
        self._resampler = Resampler(
            from_rate=sample_rate, to_rate=info.features.sample_rate, channels=self._channels
        )
        self._front_end = FrontEnd(info.features, channels=self._channels)
        self._finder = None
        if self._channels == 2:
            self._finder = DirectionFinder(
                info.features, input_rate=sample_rate, spacing_m=options.spacing
            )
        self._reporter = Reporter(
            self.classes, info, finder=self._finder, spacing_m=options.spacing
        )
        self._step_length = info.step_length
        self._piece_length = PIECE_FRAMES // info.frames_per_step * info.step_length
        self.reset()

    @property
    def time(self) -> float:
        """Seconds of audio so far, lost audio included."""
        return self.position / self.sample_rate

    @property
    def delay_s(self) -> float:
        """The audio that has come in but is not scored yet."""
        return self._resampler.delay_s + len(self._held) / self._info.features.sample_rate

    @property
    def active(self) -> list[Event]:
        """The open events' `on`, with their current score and direction."""
        return self._reporter.active

    @property
    def scores(self) -> Floats:
        """(steps, labels): the steps that the last `process`, `skip` or `flush` completed."""
        return np.concatenate([np.zeros((0, len(self.labels)), np.float32), *self._scores])

    @property
    def score_times(self) -> NDArray[np.float64]:
        """(steps + 1,): where each step of `scores` starts, and where the last one ends."""
        origin_s, first = self._scores_from
        steps = np.arange(first, first + sum(map(len, self._scores)) + 1)
        return np.minimum(origin_s + steps * self._info.step_s, self.time)

    def process(self, block: Samples) -> list[Event]:
        """Takes float (samples, channels) within ±1, and gives the events that it settles."""
        return run_alone(self.model, self.work_on(block))

    def work_on(self, block: Samples) -> Work[list[Event]]:
        """`process`, in the form that lets many detectors share a call of the network."""
        block = self._sanitizer.process(self.select(block))
        self._forget_scores()
        return self._take(block)

    def skip(self, samples: int) -> list[Event]:
        """Advances time over lost audio. Unless that is brief, it ends the open events."""
        if samples < 0:
            raise StreamsedError(f"can't skip {samples} samples")
        if self._last is not None and samples <= MAX_BRIDGED_GAP_S * self.sample_rate:
            self._forget_scores()
            return run_alone(self.model, self._take(np.repeat(self._last, samples, axis=0)))
        events = self.flush("gap")
        self.position += samples
        self._reporter.restart(self.time)
        return events

    def flush(self, reason: Reason = "end_of_input") -> list[Event]:
        """Scores what is held back and ends the open events. Time goes on from here."""
        self._forget_scores()
        rest = np.concatenate([self._held, self._resampler.flush()])
        self._held = rest[:0]
        padding = np.repeat(rest[-1:], -len(rest) % self._step_length, axis=0)
        events = run_alone(self.model, self._score(np.concatenate([rest, padding])))
        events += self._reporter.flush(reason, until_s=self.time)
        self._start_afresh()
        return events

    def reset(self) -> None:
        """Forgets everything, open events too, and goes back to time 0."""
        self.position = 0
        self._reporter.reset()
        self._start_afresh()
        self._forget_scores()

    def select(self, block: Samples) -> Samples:
        """The channels of `block` that are listened to."""
        block = np.asarray(block)
        if block.dtype.kind != "f" or block.ndim not in (1, 2):
            raise StreamsedError(
                f"a block must be float (samples, channels) within ±1, "
                f"not {block.dtype} {block.shape}"
            )
        block = block.astype(np.float32, copy=False)
        block = block[:, None] if block.ndim == 1 else block
        if self._picked and max(self._picked) < block.shape[1]:
            return np.ascontiguousarray(block[:, self._picked])
        if self._picked or block.shape[1] != self._channels:
            needed = max(self._picked) + 1 if self._picked else self._channels
            raise StreamsedError(
                f"a block must be (samples, channels) with {needed} channels, not {block.shape}"
            )
        return block

    def _take(self, block: Samples) -> Work[list[Event]]:
        if len(block):
            self.position += len(block)
            self._last = block[-1:].copy()
        return self._score(self._resampler.process(block))

    def _score(self, audio: Samples) -> Work[list[Event]]:
        if len(self._held):
            audio = np.concatenate([self._held, audio])
        whole = len(audio) - len(audio) % self._step_length
        self._held = audio[whole:].copy()
        events = []
        for start in range(0, whole, self._piece_length):
            piece = audio[start : min(start + self._piece_length, whole)]
            features, spectra, mean_squares = self._front_end.analyse(piece)
            if self._finder is not None:
                self._finder.process(spectra)
            scores, self._state = yield features[None], self._state
            self._scores.append(scores[0][:, self._columns])
            events += self._reporter.process(self._scores[-1], mean_squares, until_s=self.time)
        return events

    def _forget_scores(self) -> None:
        self._scores: list[Floats] = []
        self._scores_from = (self._reporter.origin_s, self._reporter.steps)

    def _start_afresh(self) -> None:
        self._resampler.reset()
        self._front_end.reset()
        if self._finder is not None:
            self._finder.reset()
        self._reporter.restart(self.time)
        self._state = self.model.initial_state()
        self._held = np.zeros((0, self._channels), np.float32)
        self._last = None
