"""A thread that keeps one source connected and hands over what it gives."""

import threading
import time
from queue import SimpleQueue
from typing import NamedTuple

from streamsed.audio.source import Chunk, Format, Source
from streamsed.system.errors import StreamsedError, Unavailable

FIRST_RETRY_S, LAST_RETRY_S = 0.25, 2.0
MAX_WAITING_ITEMS = 16


class Lost(NamedTuple):
    cause: str


class Ended(NamedTuple):
    error: Exception | None = None


Item = Format | Chunk | Lost | Ended


class Feed:
    """A source that never connected is an error, unless it is to be waited for."""

    def __init__(
        self, source: Source, inbox: "SimpleQueue[tuple[Feed, Item]]", *, wait: bool
    ) -> None:
        self.source, self._inbox, self._wait = source, inbox, wait
        self._room = threading.Semaphore(MAX_WAITING_ITEMS)
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def taken(self, items: int) -> None:
        """Makes room. Without it the feed waits, so a fast source can't fill the memory."""
        self._room.release(items)

    def close(self) -> None:
        self._closed.set()
        self._room.release()
        self.source.hang_up()

    def _run(self) -> None:
        try:
            self._keep_connected()
        except Exception as error:  # a feed must never die in silence
            self._put(Ended(error))
        else:
            self._put(Ended())

    def _keep_connected(self) -> None:
        has_connected, retry_s = False, FIRST_RETRY_S
        while not self._closed.is_set():
            began, cause = time.monotonic(), "the audio stopped"
            try:
                for item in self.source.connect():
                    has_connected = True
                    if not self._put(item):
                        return
            except (StreamsedError, OSError) as error:
                is_awaited = self._wait and isinstance(error, Unavailable)
                if not self.source.comes_back or not (has_connected or is_awaited):
                    raise
                cause = str(error)
            if not self.source.comes_back:
                return
            self._put(Lost(cause))
            lasted = time.monotonic() - began > LAST_RETRY_S
            retry_s = FIRST_RETRY_S if lasted else min(2 * retry_s, LAST_RETRY_S)
            self._closed.wait(retry_s)

    def _put(self, item: Item) -> bool:
        if self._closed.is_set():
            return False
        self._room.acquire()
        self._inbox.put((self, item))
        return True
