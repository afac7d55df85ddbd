"""One source's audio as messages: its events, and its status each second."""

import logging
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np

from streamsed.audio.limits import Sanitizer, check_format
from streamsed.audio.samples import Samples
from streamsed.detection.detector import Detector
from streamsed.events import Event, Message, Reason, to_dbfs
from streamsed.model import Model
from streamsed.options import DetectionOptions
from streamsed.running.batching import Work
from streamsed.running.clock import StreamClock
from streamsed.running.hub import Sink
from streamsed.system.errors import StreamsedError

NO_SIGNAL_S = 3
_NO_AUDIO = np.zeros((0, 0), np.float32)
State = Literal["listening", "no_signal", "source_lost", "stopped"]

log = logging.getLogger(__name__)


class Observer(Protocol):
    """Something that needs a stream's audio or scores, and not only its messages."""

    def observe(self, detector: Detector, audio: Samples, events: list[Event]) -> None:
        """Called after each call of the detector. `audio` ends at `detector.time`."""


class Stream:
    """A live stream has a `clock`; a recording has none."""

    def __init__(
        self,
        name: str,
        model: Model,
        options: DetectionOptions,
        sink: Sink,
        *,
        observers: Sequence[Observer] = (),
        clock: StreamClock | None = None,
    ) -> None:
        self.name = name
        self.state: State | None = None
        self._model, self._options, self._sink = model, options, sink
        self.observers, self._clock = observers, clock
        self._sanitizer = Sanitizer(name)
        self._detector: Detector | None = None
        self._lost_until_s = self._dropped_s = 0.0
        self._energy, self._measured = 0.0, 0
        self._had_signal = self._warned_of_zeros = False

    @property
    def time(self) -> float:
        return self._lost_until_s if self._detector is None else self._detector.time

    def open(self, sample_rate: int, channels: int, *, gap_s: float = 0) -> None:
        """Starts to listen, `gap_s` after the present stream time."""
        check_format(sample_rate, channels)
        options = self._options
        if options.channels and max(options.channels) > channels:
            raise StreamsedError(f"there is no channel {max(options.channels)}, only {channels}")
        detector = Detector(
            self._model,
            sample_rate=sample_rate,
            channels=options.channels or channels,
            labels=options.labels,
            threshold=options.threshold,
            hold=options.hold,
            spacing=options.spacing,
        )
        if options.spacing and len(options.channels or range(channels)) != 2:
            log.warning("%s: direction needs two channels, or a pair by --channels", self.name)
        detector.skip(round((self.time + gap_s) * sample_rate))
        self._detector, self._zeros = detector, 0
        self._dropped_s += gap_s
        self._status("listening")

    def work_on(self, block: Samples) -> Work[None]:
        detector = self._detector
        assert detector is not None
        block = self._sanitizer.process(block)
        while len(block):
            # Cut at whole seconds, so that a status has its exact time whatever the block size.
            room = detector.sample_rate - detector.position % detector.sample_rate
            piece, block = block[:room], block[room:]
            events = yield from detector.work_on(piece)
            audio = detector.select(piece)
            self._report(detector, audio, events)
            state = self._measure(audio, detector.sample_rate)
            if len(piece) == room or state != self.state:
                self._status(state)

    def skip(self, samples: int) -> None:
        detector = self._detector
        assert detector is not None and self.state is not None
        seconds = detector.position // detector.sample_rate
        self._report(detector, _NO_AUDIO, detector.skip(samples))
        self._dropped_s += samples / detector.sample_rate
        if detector.position // detector.sample_rate > seconds:
            self._status(self.state)

    def lose(self, absent_s: float) -> None:
        """Says that the source has now been gone for `absent_s`."""
        self._close("source_lost")
        self._status("source_lost", absent_s)

    def stop(self, reason: Reason, absent_s: float = 0) -> None:
        self._close(reason)
        self._status("stopped", absent_s)

    def _close(self, reason: Reason) -> None:
        if (detector := self._detector) is not None:
            self._lost_until_s, self._detector = detector.time, None
            self._report(detector, _NO_AUDIO, detector.flush(reason))

    def _report(self, detector: Detector, audio: Samples, events: list[Event]) -> None:
        for event in events:
            self._sink.send(self._message("event", event.time) | event.fields())
        for observer in self.observers:
            observer.observe(detector, audio, events)

    def _measure(self, audio: Samples, sample_rate: int) -> State:
        # Transposed, since numpy is slow along a short last axis. The variance leaves out DC.
        channels = np.ascontiguousarray(audio.T)
        energy = float(np.vdot(channels, channels))
        offsets = sum(total * total for total in channels.sum(axis=1).tolist()) / len(audio)
        self._energy += max(0, energy - offsets) / len(channels)
        self._measured += len(audio)
        if not energy:
            self._zeros += len(audio)
        else:
            self._had_signal = True
            self._zeros = 0 if any(audio[-1].tolist()) else len(audio) - 1 - audio.nonzero()[0][-1]
        if self._zeros < NO_SIGNAL_S * sample_rate:
            return "listening"
        # Recordings often end in padding, which is no cause for a warning.
        if not self._warned_of_zeros and (self._clock or not self._had_signal):
            self._warned_of_zeros = True
            log.warning("%s gives only zeros; is it muted, or is access to it denied?", self.name)
        return "no_signal"

    def _status(self, state: State, absent_s: float = 0) -> None:
        self.state = state
        active = self._detector.active if self._detector else []
        level_dbfs = to_dbfs(self._energy / max(1, self._measured))
        self._energy, self._measured = 0.0, 0
        self._sink.send(
            self._message("status", self.time + absent_s)
            | {"state": state, "active": [event.fields() for event in active]}
            | {"level_dbfs": level_dbfs, "dropped_s": round(self._dropped_s + absent_s, 6)}
        )

    def _message(self, kind: str, time_s: float) -> Message:
        utc = self._clock and self._clock.utc(time_s)
        return {"type": kind, "source": self.name, "time": round(time_s, 6), "utc": utc}
