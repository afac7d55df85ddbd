"""What the streams of one process share: the numbering of their messages, and the sinks."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal

from streamsed.events import MESSAGE_VERSION, Message
from streamsed.sinks.sink import Sink, Update


class Run:
    """A sink that can't be written is left out from then on, so that the others miss nothing."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        *,
        mode: Literal["live", "replay"],
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self.sinks, self.event_ids = sinks, count(1)
        self.failure: OSError | None = None
        self._mode, self._on_failure = mode, on_failure
        self._id, self._sequence = os.urandom(6).hex(), count(1)

    def head(self, kind: str, source: str) -> Message:
        """The first fields of the next message."""
        head = {"v": MESSAGE_VERSION, "type": kind, "source": source, "mode": self._mode}
        return head | {"run": self._id, "seq": next(self._sequence)}

    def send(self, update: Update) -> None:
        for sink in self.sinks:
            try:
                if update.messages or sink.wants_audio:
                    sink.send(update)
            except OSError as error:
                self.sinks = [each for each in self.sinks if each is not sink]
                self.failure = error
                self._on_failure()
