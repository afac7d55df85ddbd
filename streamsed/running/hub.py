"""Numbers a run's messages and hands them to its sinks."""

import os
from collections.abc import Callable, Sequence
from itertools import count
from typing import Literal, Protocol

from streamsed.events import MESSAGE_VERSION, Message

_CURRENT = ("score", "delay_us", "azimuth_deg")


class Sink(Protocol):
    def send(self, message: Message) -> None: ...


class Hub:
    """Each detector counts its events from 1; here they get ids that are unique in the run.

    A sink that can't be written is left out from then on, so that the others miss nothing.
    """

    def __init__(
        self,
        sinks: Sequence[Sink],
        *,
        mode: Literal["live", "replay"],
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self.failure: OSError | None = None
        self._sinks, self._mode, self._on_failure = sinks, mode, on_failure
        self._run = os.urandom(6).hex()
        self._sequence, self._event_ids = count(1), count(1)
        self._open: dict[tuple[str, int], Message] = {}

    def send(self, message: Message) -> None:
        """Takes a message that has everything but its version, mode, run and number."""
        source = message["source"]
        head = {"v": MESSAGE_VERSION, "type": message["type"], "source": source}
        whole = head | {"mode": self._mode, "run": self._run, "seq": next(self._sequence)} | message
        if whole["type"] == "status":
            whole["active"] = [
                self._open[source, now["id"]] | {key: now[key] for key in _CURRENT}
                for now in message["active"]
            ]
        elif whole["state"] == "on":
            whole["id"] = next(self._event_ids)
            self._open[source, message["id"]] = whole
        else:
            whole["id"] = self._open.pop((source, message["id"]))["id"]
        for sink in self._sinks:
            try:
                sink.send(whole)
            except OSError as error:
                self._sinks = [each for each in self._sinks if each is not sink]
                self.failure = error
                self._on_failure()
