"""Runs a grid of independent jobs, and keeps each result so that a rerun does only the rest."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from streamsed.files import atomic_path

Result = dict[str, Any]


@dataclass(frozen=True)
class Job:
    """`work` is picklable, such as a `partial` of a module's function, and returns JSON values.

    `key` is the `fingerprint` of all that the result depends on: config, data, fold and seed.
    """

    key: str
    work: Callable[[], Result]


def run_jobs(
    jobs: Sequence[Job],
    folder: Path,
    *,
    executor: Executor,
    on_done: Callable[[], None] = lambda: None,
) -> list[Result]:
    """The jobs' results in order, each kept as `folder/<key>.json` the moment that it is known.

    Only this process writes there, so workers need no access to the folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    running: dict[Future[Result], Path] = {}

    def store(future: Future[Result]) -> None:
        text = json.dumps(future.result())
        with atomic_path(running.pop(future)) as partial:
            partial.write_text(text, encoding="utf-8")
        on_done()

    paths = [folder / f"{job.key}.json" for job in jobs]
    try:
        for job, path in zip(jobs, paths, strict=True):
            if path.exists() or path in running.values():
                on_done()
                continue
            future = executor.submit(job.work)
            running[future] = path
            if future.done():
                store(future)
        for future in as_completed(list(running)):
            store(future)
    finally:
        for future in running:
            future.cancel()
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


@contextmanager
def local_executor(workers: int) -> Iterator[Executor]:
    """This process for one worker; for more, a pool of processes that share the cores."""
    if workers == 1:
        yield _InProcess()
        return
    threads = max(1, (os.cpu_count() or 1) // workers)
    # A forked child would inherit torch's thread pool and CUDA context, and neither survives it.
    with ProcessPoolExecutor(workers, get_context("spawn"), _limit_threads, (threads,)) as pool:
        yield pool


def _limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    threadpool_limits(threads)


class _InProcess(Executor):
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*args, **kwargs))
        return future
