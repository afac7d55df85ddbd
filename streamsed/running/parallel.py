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
from streamsed.running.hub import Sink
from streamsed.running.replay import Interrupted, Replay
from streamsed.system.errors import StreamsedError, one_line
from streamsed.system.receipts import file_hash

MAX_SUBMITTED = 4096

log = logging.getLogger(__name__)


class _Report(logging.Handler):
    """What one job has to say. Statuses that only repeat a state are left out, to bound it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[Message] = []
        self.warnings: list[str] = []
        self._thread, self._state = threading.get_ident(), None

    def send(self, message: Message) -> None:
        if message["type"] == "status":
            if message["state"] == self._state:
                return
            self._state = message["state"]
        self.messages.append(message)

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.warnings.append(record.getMessage())


Outcome = tuple[list[Message], list[str], str | None]


def replay_in_parallel(
    replays: Sequence[Replay],
    model: Model,
    sink: Sink,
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
            for message in messages:
                sink.send(message)
            for warning in warnings:
                log.warning("%s", warning)
            yield problem


def _work(replay: Replay, model_path: Path | None, model_hash: str) -> Outcome:
    report, problem = _Report(), None
    logging.getLogger("streamsed").addHandler(report)
    try:
        replay.run(_model(model_path, model_hash), report, stop=threading.Event())
    except (StreamsedError, OSError) as error:
        problem = one_line(error)
    finally:
        logging.getLogger("streamsed").removeHandler(report)
    return report.messages, report.warnings, problem


@lru_cache(maxsize=2)
def _model(path: Path | None, expected_hash: str) -> Model:
    model = Model.load(path)
    if file_hash(model.path) != expected_hash:
        raise StreamsedError(f"{model.path}: a worker has another model under this name")
    return model
