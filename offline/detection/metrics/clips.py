"""Scores of whole recordings, for which labels need no times."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score


def average_precision(present: NDArray[np.bool_], peaks: NDArray[np.floating]) -> float:
    """Of one class, from each clip's highest score. Clip mAP is the mean over the classes.

    NaN unless some clips have the class and some do not, as any ranking would then be perfect.
    """
    if present.all() or not present.any():
        return np.nan
    return float(average_precision_score(present, peaks))
