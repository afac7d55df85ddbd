"""Running the network for many streams at once.

A stream's work is a generator that pauses wherever it needs the network. It yields its features
and state, and is sent the scores and the next state.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable
from typing import TypeVar

import numpy as np

from streamsed.audio.samples import Floats
from streamsed.model import Model

T = TypeVar("T")
Exchange = tuple[Floats, Floats]
Work = Generator[Exchange, Exchange, T]

# Past this many frames in a call, activations leave the cache and batching gains nothing.
MAX_BATCH_FRAMES = 128


def run_alone(model: Model, work: Work[T]) -> T:
    try:
        request = next(work)
        while True:
            scores, _, state = model.run(*request)
            request = work.send((scores, state))
    except StopIteration as done:
        result: T = done.value
        return result


def run_together(model: Model, works: Iterable[Work[None]]) -> None:
    """Finishes all `works`, with one call of the network for requests of the same length."""
    waiting = [(work, request) for work in works if (request := next(work, None))]
    while waiting:
        by_length = defaultdict(list)
        for work, request in waiting:
            by_length[request[0].shape[1]].append((work, request))
        waiting = []
        for frames, group in by_length.items():
            size = max(1, MAX_BATCH_FRAMES // frames)
            for start in range(0, len(group), size):
                waiting += _answer(model, group[start : start + size])


def _answer(
    model: Model, batch: list[tuple[Work[None], Exchange]]
) -> list[tuple[Work[None], Exchange]]:
    features, states = zip(*(request for _, request in batch), strict=True)
    scores, _, state = model.run(np.concatenate(features), np.concatenate(states))
    unfinished = []
    for row, (work, _) in enumerate(batch):
        try:
            unfinished.append((work, work.send((scores[row : row + 1], state[row : row + 1]))))
        except StopIteration:
            continue
    return unfinished
