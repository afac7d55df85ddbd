"""Listening to live sources until told to stop."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from streamsed.audio.feed import MAX_WAITING_ITEMS, Ended, Feed, Item, Lost
from streamsed.audio.samples import Samples
from streamsed.audio.source import STALL_S, Chunk, Format, Source
from streamsed.model import Model, Request
from streamsed.options import DetectionOptions
from streamsed.running.clock import StreamClock
from streamsed.running.run import Run
from streamsed.running.stream import Stream
from streamsed.system.errors import StreamsedError

TICK_S = 0.1
# With many sources, audio is left to gather, so that one call of the network serves many of them.
GATHER_S_PER_SOURCE, MAX_GATHER_S = 0.0003, 0.03

log = logging.getLogger(__name__)


class Input(NamedTuple):
    source: Source
    options: DetectionOptions
    name: str | None = None


class Listener:
    """Keeps one stream's time and state true while its source comes and goes."""

    def __init__(self, wanted: Input, feed: Feed, model: Model, run: Run) -> None:
        self.feed = feed
        self.has_ended = False
        self.error: Exception | None = None
        self._wanted, self._model, self._run = wanted, model, run
        self._items: deque[Item] = deque()
        self._pieces: deque[Samples] = deque()
        self._clock = StreamClock()
        self._stream: Stream | None = None
        self._format: Format | None = None
        self._refused: Format | None = None
        self._is_connected = self._is_open = self._is_lost = False
        self._audio_until = self._heard_at = self._said_at = time.monotonic()

    @property
    def stream(self) -> Stream:
        if self._stream is None:
            name = self._wanted.name or self.feed.source.name
            options = self._wanted.options
            self._stream = Stream(name, self._model, options, self._run, clock=self._clock)
        return self._stream

    def receive(self, items: list[Item]) -> None:
        self.feed.taken(len(items))
        self._items += items

    def prepare(self) -> Request | None:
        """Deals with what was received, up to the next piece of audio, if there is one."""
        while self._items and not self._pieces and not self.has_ended:
            item = self._items.popleft()
            self._heard_at = time.monotonic()
            self._is_connected = isinstance(item, Chunk | Format)
            if isinstance(item, Chunk):
                if self._is_open or self._open(item):
                    self._take(item)
            elif isinstance(item, Format):
                self._format = item
            elif isinstance(item, Lost):
                self._lose(item.cause)
            else:
                self.end(item)
        return self.stream.prepare(self._pieces.popleft()) if self._pieces else None

    def watch(self, now: float, *, was_awake: bool) -> None:
        """Notices a stall, and repeats each second that a source is lost."""
        if not was_awake:  # this process was suspended, which is not the source's fault
            self._heard_at = now
        if self._is_connected and now - self._heard_at > STALL_S:
            self._is_connected = False
            self._lose(f"no audio for {STALL_S:g} s")
            self.feed.source.hang_up()
        elif self._is_lost and now - self._said_at >= 1 - TICK_S / 2:
            self._said_at = now
            self.stream.lose(now - self._audio_until)

    def end(self, ended: Ended | None) -> None:
        """None is a shutdown."""
        self.has_ended, self.error = True, ended and ended.error
        if self._stream is not None and self._stream.state is not None:
            absent_s = time.monotonic() - self._audio_until if self._is_lost else 0
            if ended is None:
                self._stream.stop("shutdown", absent_s)
            else:
                self._stream.stop("source_lost" if self.error else "end_of_input", absent_s)
        self.feed.close()

    def _open(self, first: Chunk) -> bool:
        assert self._format is not None
        began = first.arrived - (len(first.samples) + first.lost) / self._format.sample_rate
        gap_s = max(0, began - self._audio_until) if self._is_lost else 0
        self._clock.restart(self.stream.time + gap_s, began)
        try:
            self.stream.open(*self._format, gap_s=gap_s)
        except StreamsedError as error:
            if self.stream.time:  # it came back changed, and may change again
                if self._format != self._refused:
                    self._refused = self._format
                    log.warning("%s: %s; waiting for it", self.stream.name, error)
                self.feed.source.hang_up()
            else:
                self.end(Ended(StreamsedError(f"{self.stream.name}: {error}")))
            return False
        if self._is_lost:
            log.warning("%s: listening after %.1f s without audio", self.stream.name, gap_s)
        self._is_open, self._is_lost = True, False
        return True

    def _take(self, chunk: Chunk) -> None:
        assert self._format is not None
        length_s = (chunk.lost + len(chunk.samples)) / self._format.sample_rate
        self._clock.observe(self.stream.time + length_s, chunk.arrived)
        self._audio_until = chunk.arrived
        if chunk.lost:
            self.stream.skip(chunk.lost)
        self._pieces += self.stream.pieces(chunk.samples)

    def _lose(self, cause: str) -> None:
        if not self._is_lost:
            log.warning("%s: %s; waiting for it", self.stream.name, cause)
            self._is_open, self._is_lost, self._said_at = False, True, time.monotonic()
            self.stream.lose(self._said_at - self._audio_until)


def listen(
    inputs: Sequence[Input], model: Model, run: Run, *, wait: bool, stop: threading.Event
) -> None:
    """Runs until `stop` is set or every source has ended, which raises the last error, if any.

    With `wait`, a source that is absent at the start is waited for.
    """
    inbox: SimpleQueue[tuple[Feed, Item]] = SimpleQueue()
    feeds = [Feed(each.source, inbox, wait=wait) for each in inputs]
    listeners = {
        feed: Listener(each, feed, model, run) for each, feed in zip(inputs, feeds, strict=True)
    }
    running, watched_at, error = list(listeners.values()), time.monotonic(), None
    arrived: dict[Feed, list[Item]] = {}
    try:
        for feed in feeds:
            feed.start()
        while running and not stop.is_set():
            is_behind = any(len(items) > MAX_WAITING_ITEMS / 2 for items in arrived.values())
            gather_s = min(MAX_GATHER_S, GATHER_S_PER_SOURCE * (len(running) - 1))
            arrived = _drain(inbox, 0 if is_behind else gather_s)
            for feed, items in arrived.items():
                listeners[feed].receive(items)
            _detect([listeners[feed] for feed in arrived], model)
            if (now := time.monotonic()) - watched_at < TICK_S:
                continue
            ended = [each for each in running if each.has_ended]
            running = [each for each in running if not each.has_ended]
            for each in ended:
                error = each.error or error
                if each.error and running:
                    log.error("%s", each.error)
            for each in running:
                each.watch(now, was_awake=now - watched_at < STALL_S / 2)
            watched_at = now
    finally:
        for each in running:
            if not each.has_ended:
                each.end(None)
    if error and not stop.is_set():
        raise error


def _detect(listeners: Iterable[Listener], model: Model) -> None:
    while due := {each: request for each in listeners if (request := each.prepare())}:
        for each, answer in zip(due, model.run_together(list(due.values())), strict=True):
            each.stream.finish(answer)
        listeners = due


def _drain(inbox: "SimpleQueue[tuple[Feed, Item]]", gather_s: float) -> dict[Feed, list[Item]]:
    arrived = defaultdict(list)
    with suppress(Empty):
        feed, item = inbox.get(timeout=TICK_S)
        if gather_s:
            time.sleep(gather_s)
        while True:
            arrived[feed].append(item)
            feed, item = inbox.get_nowait()
    return arrived
