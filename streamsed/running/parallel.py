"""Replaying many recordings at once, on any executor."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import lru_cache
from itertools import islice
from pathlib import Path

from streamsed.events import Message
from streamsed.model import BUNDLED_MODEL, Model
from streamsed.running.replay import Interrupted, Replay
from streamsed.running.run import Run
from streamsed.sinks.sink import Sink, Update
from streamsed.system.errors import StreamsedError, one_line
from streamsed.system.receipts import file_hash

MAX_SUBMITTED = 4096

log = logging.getLogger(__name__)


class _Report(Sink):
    """One job's messages. Statuses that only repeat a state are left out, to bound them."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._state = None

    def send(self, update: Update) -> None:
        if status := update.status:
            if status["state"] == self._state:
                return
            self._state = status["state"]
        self.messages += update.messages


class _Warnings(logging.Handler):
    """Those of the thread that made it, since a worker may run several jobs at once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.lines.append(record.getMessage())


Outcome = tuple[list[Message], list[str], str | None]


def replay_in_parallel(
    replays: Sequence[Replay],
    model: Model,
    run: Run,
    *,
    executor: Executor,
    stop: threading.Event,
) -> Iterator[str | None]:
    """Yields, as each recording ends, its problem or None. Its messages are sent then, together."""
    path = None if model.path == BUNDLED_MODEL else model.path.absolute()
    which, here = (path, file_hash(model.path)), Path.cwd()
    waiting, running = iter(replays), set[Future[Outcome]]()
    while running := running | {
        executor.submit(_work, each.below(here), *which)
        for each in islice(waiting, MAX_SUBMITTED - len(running))
    }:
        done, running = wait(running, 0.1, FIRST_COMPLETED)
        if stop.is_set():
            raise Interrupted
        for future in done:
            messages, warnings, problem = future.result()
            _adopt(messages, run)
            for warning in warnings:
                log.warning("%s", warning)
            yield problem


def _adopt(messages: list[Message], run: Run) -> None:
    """Sends a worker's messages under this run's name and numbers."""
    ons: dict[int, Message] = {}
    for message in messages:
        numbers = run.head(message["type"], message["source"])
        if "id" in message:
            if message["id"] not in ons:
                numbers["id"], ons[message["id"]] = next(run.event_ids), numbers
            numbers["id"] = ons[message["id"]]["id"]
        if "active" in message:
            numbers["active"] = [each | ons[each["id"]] for each in message["active"]]
        run.send(Update(message["source"], (message | numbers,)))


def _work(replay: Replay, model_path: Path | None, model_hash: str) -> Outcome:
    report, warnings, problem = _Report(), _Warnings(), None
    logging.getLogger("streamsed").addHandler(warnings)
    try:
        replay.run(
            _model(model_path, model_hash), Run([report], mode="replay"), stop=threading.Event()
        )
    except (StreamsedError, OSError) as error:
        problem = one_line(error)
    finally:
        logging.getLogger("streamsed").removeHandler(warnings)
    return report.messages, warnings.lines, problem


@lru_cache(maxsize=2)
def _model(path: Path | None, expected_hash: str) -> Model:
    model = Model.load(path)
    if file_hash(model.path) != expected_hash:
        raise StreamsedError(f"{model.path}: a worker has another model under this name")
    return model
