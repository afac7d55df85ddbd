"""Opening the sinks that a config asks for."""

import logging
import threading
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from streamsed.config import Config
from streamsed.events import DEFAULT_ENDPOINT
from streamsed.model import Model
from streamsed.running.hub import Sink
from streamsed.running.stream import Observer
from streamsed.sinks.background import Background
from streamsed.sinks.log import EventLog
from streamsed.sinks.zeromq import GRACE_S, Publisher
from streamsed.system.errors import StreamsedError
from streamsed.system.extras import needs_extra

if TYPE_CHECKING:
    from streamsed.sinks.clips import Clip, ClipFolder

MAX_WAITING_MESSAGES = 5000

log = logging.getLogger(__name__)


class Wiring:
    """The sinks close with `stack`. When `live`, none of them can make detection wait."""

    def __init__(
        self, config: Config, model: Model, stack: ExitStack, *, live: bool, stop: threading.Event
    ) -> None:
        self.sinks: list[Sink] = []
        self._stack, self._live = stack, live
        self._clips: ClipFolder | Background[Clip] | None = None
        labels = {
            source.name: [each.label for each in source.classes(model.info).values()]
            for source in config.source
        }
        if config.log:
            self.add(EventLog(config.log), name=f"the log {config.log}")
        if config.clips:
            from streamsed.sinks import clips

            self._clips = clips.ClipFolder(config.clips, max_bytes=config.clips_max_mb * 1e6)
            if live:
                slow = Background(self._clips.send, name="clips", capacity=clips.MAX_WAITING_CLIPS)
                self._clips = stack.enter_context(closing(slow))
        if config.mqtt:
            with needs_extra("mqtt", "--mqtt"):
                from streamsed.sinks.mqtt import MqttSink
            mqtt = MqttSink(config.mqtt, lambda name: labels.get(name) or labels[None])
            self.sinks.append(stack.enter_context(closing(mqtt)))
        if config.publish is not False:
            self._publish(config, stop)

    def add(self, sink: Sink, *, name: str) -> None:
        if self._live:
            slow = Background(sink.send, name=name, capacity=MAX_WAITING_MESSAGES)
            sink = self._stack.enter_context(closing(slow))
        self.sinks.append(sink)

    def observers(self, source: str) -> list[Observer]:
        if self._clips is None:
            return []
        from streamsed.sinks.clips import ClipCutter

        return [ClipCutter(source, self._clips, live=self._live)]

    def _publish(self, config: Config, stop: threading.Event) -> None:
        endpoint = config.publish if isinstance(config.publish, str) else DEFAULT_ENDPOINT
        try:
            publisher = Publisher(endpoint, patient=not self._live, stop=stop)
        except StreamsedError as error:
            if self._live or config.wait_subscribers or config.publish is not True:
                raise StreamsedError(f"{error}; see --publish and --no-publish") from None
            log.warning("%s; going on without publishing", error)
            return
        self.sinks.insert(0, self._stack.enter_context(closing(publisher)))
        publisher.admit(config.wait_subscribers, grace_s=0 if self._live else GRACE_S)
