"""Who learns from what. With ten clips none can be spared, so each is held out in its turn."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from offline.data.dataset import Dataset
from offline.data.splits import cross_validation, hold_out

FOLDS = 4
BANK_BLOCK = 30  # neighbouring scenes share recordings, so they are held out together


@dataclass(frozen=True, kw_only=True)
class Folds:
    """Head k is tested on fold k and does not learn from it. The last head is the one that ships.

    Attributes:
        of_name: Each usable recording's fold; `count` for one that is never held out.
        validation_given: Fold 0 is a validation set, which no head learns from.
    """

    of_name: dict[str, int]
    count: int
    validation_given: bool = False

    @classmethod
    def of(cls, dataset: Dataset, *, seed: int) -> Self:
        usable = [recording for recording in dataset.recordings if recording.subset != "test"]
        if any(recording.subset == "validation" for recording in usable):
            training, held = hold_out(dataset, seed=seed)
            of_name = {r.name: FOLDS for r in training.recordings}
            of_name |= {r.name: 0 for r in held.recordings}
            return cls(of_name=of_name, count=FOLDS, validation_given=True)
        groups = len({recording.group for recording in usable})
        splits = (
            cross_validation(dataset, folds=min(FOLDS, groups), seed=seed) if groups > 1 else []
        )
        of_group = {r.group: k for k, (_, _, held) in enumerate(splits) for r in held.recordings}
        count = max(FOLDS, len(splits))
        return cls(of_name={r.name: of_group.get(r.group, count) for r in usable}, count=count)

    def learners(self, folds: NDArray[np.int64]) -> NDArray[np.bool]:
        """(rows,) -> (rows, heads): which heads learn from rows of these folds."""
        others: NDArray[np.bool] = folds[:, None] != np.arange(self.count + 1)
        others[:, -1] = True
        others[folds == 0] &= not self.validation_given
        return others

    def of_bank(self, scenes: int) -> NDArray[np.int64]:
        return np.arange(scenes) // BANK_BLOCK % self.count
