import importlib
import sys
from functools import partialmethod
from types import ModuleType

import numpy as np
import pytest
from pandas import DataFrame


def _oracle(name):
    # Both import pkg_resources, which setuptools has dropped, and neither calls it to score.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pkg_resources", ModuleType("pkg_resources"))
        return importlib.import_module(name)


@pytest.fixture(scope="session")
def sed_eval():
    return _oracle("sed_eval")


@pytest.fixture
def sed_scores_eval(monkeypatch):
    # Its compiled code refuses the read-only views that pandas 3 hands out.
    monkeypatch.setattr(DataFrame, "to_numpy", partialmethod(DataFrame.to_numpy, copy=True))
    return _oracle("sed_scores_eval")


@pytest.fixture
def random_spans():
    def draw(rng, count, duration_s):
        """Sorted spans that do not touch, on a grid of 10 ms."""
        edges = rng.choice(round(100 * duration_s), 2 * count, replace=False)
        return np.sort(edges).reshape(-1, 2) / 100

    return draw
