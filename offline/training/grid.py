"""Plans a comparison: one model for each seed, row and split."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeVar

from offline.data.dataset import Dataset
from offline.training.cache import fingerprint
from offline.training.jobs import Job, Result

System = TypeVar("System", bound=Hashable)


class Split(NamedTuple):
    training: Dataset
    validation: Dataset
    scored: Dataset
    context: str = ""
    fold: int = 0


class Trial(NamedTuple):
    row: str
    context: str
    fold: int
    seed: int
    job: Job


def plan_grid(
    run: Callable[[System, Split, int], Result],
    rows: Mapping[str, System],
    seeds: Iterable[int],
    *,
    splits: Callable[[System, int], Iterable[Split]],
    identity: Callable[[System, Dataset], object],
) -> list[Trial]:
    """Seed by seed. `identity` is all of a data set that a system's result depends on."""
    trials, key_of = [], cache(identity)
    for seed in seeds:
        for row, system in rows.items():
            for split in splits(system, seed):
                key = fingerprint(system, [key_of(system, part) for part in split[:3]], seed)
                job = Job(key, partial(run, system, split, seed))
                trials.append(Trial(row, split.context, split.fold, seed, job))
    return trials
