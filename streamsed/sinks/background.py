"""Slow work off the detecting thread."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue
from typing import Generic, TypeVar

from streamsed.sinks.sink import Sink, Update

T = TypeVar("T")
MAX_WAITING_UPDATES = 5000

log = logging.getLogger(__name__)


class Background(Generic[T]):
    """Handles items on a thread of its own, and drops those past `capacity` instead of waiting.

    A failure, such as a full disk, costs that item. Each spell of trouble gets one warning.
    """

    def __init__(self, handle: Callable[[T], None], *, name: str, capacity: int) -> None:
        self._handle, self._name, self._capacity = handle, name, capacity
        self._queue: SimpleQueue[tuple[T] | None] = SimpleQueue()
        self._is_behind = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def send(self, item: T, /) -> None:
        waiting = self._queue.qsize()
        if waiting < self._capacity:
            self._is_behind = self._is_behind and waiting > 0
            self._queue.put((item,))
        elif not self._is_behind:
            self._is_behind = True
            log.warning("%s can't keep up; some of it is dropped", self._name)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        is_failing = False
        while entry := self._queue.get():
            try:
                self._handle(*entry)
                is_failing = False
            except OSError as error:
                if not is_failing:
                    log.warning("%s can't be written: %s", self._name, error.strerror or error)
                is_failing = True


class InBackground(Sink):
    """Gives a sink of messages a thread of its own."""

    def __init__(self, sink: Sink, *, name: str) -> None:
        self._sink = sink
        self._thread = Background(sink.send, name=name, capacity=MAX_WAITING_UPDATES)

    def send(self, update: Update) -> None:
        self._thread.send(replace(update, heard=None))

    def close(self) -> None:
        self._thread.close()
        self._sink.close()
