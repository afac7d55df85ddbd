import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from offline.detection.metrics.clips import average_precision


def test_average_precision_equals_scikit_learns_also_with_ties():
    rng = np.random.default_rng(3)
    present = rng.random(200) < 0.3
    scores = (present + rng.normal(size=200)).round(1)
    expected = average_precision_score(present, scores)
    assert average_precision(present, scores) == pytest.approx(expected)


def test_a_class_that_is_in_every_clip_has_no_average_precision():
    assert np.isnan(average_precision(np.ones(3, bool), np.arange(3.0)))
