"""Listening to live sources until told to stop."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from streamsed.audio.feed import MAX_WAITING_ITEMS, Feed, Item
from streamsed.audio.source import STALL_S
from streamsed.model import Model
from streamsed.running.listener import TICK_S, Input, Listener
from streamsed.running.run import Run
from streamsed.system.errors import StreamsedError

# With many sources, audio is left to gather, so that one call of the network serves many of them.
GATHER_S_PER_SOURCE, MAX_GATHER_S = 0.0003, 0.03

log = logging.getLogger(__name__)


class Listeners:
    """With `wait`, a source that is absent at the start is waited for."""

    def __init__(self, inputs: Sequence[Input], model: Model, run: Run, *, wait: bool) -> None:
        self._model, self._run = model, run
        self._inbox: SimpleQueue[tuple[Feed, Item]] = SimpleQueue()
        self._running: dict[Feed, Listener] = {}
        for each in inputs:
            self._start(each, wait=wait)

    def listen(self, stop: threading.Event, *, on_tick: Callable[[], None] = lambda: None) -> None:
        """Until `stop` is set or every source has ended, which raises the last error, if any."""
        running, watched_at, error = self._running, time.monotonic(), None
        arrived: dict[Feed, list[Item]] = {}
        try:
            while running and not stop.is_set():
                is_behind = any(len(items) > MAX_WAITING_ITEMS / 2 for items in arrived.values())
                gather_s = min(MAX_GATHER_S, GATHER_S_PER_SOURCE * (len(running) - 1))
                arrived = _drain(self._inbox, 0 if is_behind else gather_s)
                due = [running[feed] for feed in arrived if feed in running]
                for each in due:
                    each.receive(arrived[each.feed])
                _detect(due, self._model)
                if (now := time.monotonic()) - watched_at < TICK_S:
                    continue
                for each in [running.pop(f) for f in list(running) if running[f].has_ended]:
                    error = each.error or error
                    if each.error and running:
                        log.error("%s", each.error)
                for each in running.values():
                    each.watch(now, was_awake=now - watched_at < STALL_S / 2)
                watched_at = now
                on_tick()
        finally:
            for each in running.values():
                if not each.has_ended:
                    each.end(None)
        if error and not stop.is_set():
            raise error

    def check(self, inputs: Sequence[Input], model: Model) -> None:
        """Raises what can be known beforehand to go wrong with `change`."""
        by_name = {each.name: each for each in self._running.values()}
        for wanted in inputs:
            if (each := by_name.get(wanted.name)) and each.can_become(wanted):
                each.check(wanted.options, model)
        for each in self._running.values():
            if not each.feed.source.comes_back and not any(map(each.can_become, inputs)):
                raise StreamsedError(f"{each.feed.source.name} can't be changed while it is read")

    def change(self, inputs: Sequence[Input], model: Model) -> None:
        """Ends the open events. Sources that stay lose no audio."""
        self._model, new = model, {each.name: each for each in inputs}
        for each in list(self._running.values()):
            if each.name in new and each.can_become(new[each.name]):
                each.change(new.pop(each.name), model)
            else:
                self._running.pop(each.feed).end(None, "reload")
        for wanted in new.values():
            self._start(wanted, wait=True)

    def _start(self, wanted: Input, *, wait: bool) -> None:
        feed = Feed(wanted.source, self._inbox, wait=wait)
        self._running[feed] = Listener(wanted, feed, self._model, self._run)
        feed.start()


def listen(
    inputs: Sequence[Input], model: Model, run: Run, *, wait: bool, stop: threading.Event
) -> None:
    """Listens to sources whose settings never change."""
    Listeners(inputs, model, run, wait=wait).listen(stop)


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
