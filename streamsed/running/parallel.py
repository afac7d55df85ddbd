"""Replaying many recordings at once, on any executor."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import lru_cache
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue

from streamsed.model import BUNDLED_MODEL, Model
from streamsed.running.batches import BATCH_SIZE, Outcome, in_batches, replay_together
from streamsed.running.replay import Interrupted, Replay
from streamsed.running.run import Run
from streamsed.system.errors import StreamsedError, one_line
from streamsed.system.receipts import file_hash

MAX_SUBMITTED = 4096
LEAST_JOBS = 64  # few recordings go in smaller batches, so that every worker gets some

log = logging.getLogger(__name__)


class _Warnings(logging.Handler):
    """Those of the thread that made it, since a worker may run several jobs at once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.lines.append(record.getMessage())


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
    waiting = in_batches(replays, min(BATCH_SIZE, 1 + len(replays) // LEAST_JOBS))
    running, ended = 0, SimpleQueue[Future[tuple[list[Outcome], list[str]]]]()
    while True:
        for batch in islice(waiting, MAX_SUBMITTED - running):
            job = [each.below(here) for each in batch], *which, run.wants_status()
            executor.submit(_work, *job).add_done_callback(ended.put)
            running += 1
        if stop.is_set():
            raise Interrupted
        if not running:
            return
        try:
            outcomes, warnings = ended.get(timeout=0.1).result()
        except Empty:
            continue
        running -= 1
        for warning in warnings:
            log.warning("%s", warning)
        for outcome in outcomes:
            outcome.adopt(run)
            yield outcome.problem


def _work(
    replays: list[Replay], model_path: Path | None, model_hash: str, statuses: bool
) -> tuple[list[Outcome], list[str]]:
    logging.getLogger("streamsed").addHandler(warnings := _Warnings())
    try:
        model, stop = _model(model_path, model_hash), threading.Event()
        outcomes = replay_together(replays, model, stop=stop, statuses=statuses, repeats=False)
    except (StreamsedError, OSError) as error:
        outcomes = [Outcome(problem=one_line(error))] * len(replays)
    finally:
        logging.getLogger("streamsed").removeHandler(warnings)
    return outcomes, warnings.lines


@lru_cache(maxsize=2)
def _model(path: Path | None, expected_hash: str) -> Model:
    model = Model.load(path)
    if file_hash(model.path) != expected_hash:
        raise StreamsedError(f"{model.path}: a worker has another model under this name")
    return model
