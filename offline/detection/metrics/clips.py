"""Scores of whole recordings, for which labels need no times."""

import math

import numpy as np
from numpy.typing import NDArray


def average_precision(present: NDArray[np.bool_], scores: NDArray[np.float64]) -> float:
    """Not interpolated, with equal scores ranked together. NaN unless some clips have the class
    and some do not, as any ranking would then be perfect."""
    if present.all() or not present.any():
        return math.nan
    _, rank = np.unique(-scores, return_inverse=True)
    found = np.bincount(rank, weights=present)
    precision = found.cumsum() / np.bincount(rank).cumsum()
    return float(precision @ found / present.sum())
