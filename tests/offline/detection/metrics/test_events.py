import numpy as np
import pytest

from offline.detection.metrics.events import count_false, count_hits, latencies_s


@pytest.mark.parametrize("with_offsets", [True, False])
@pytest.mark.parametrize("duration_s", [8, 120])
def test_hits_equal_sed_evals(sed_eval, random_spans, with_offsets, duration_s):
    rng = np.random.default_rng(2)
    reference = random_spans(rng, 40, duration_s)
    detected = np.sort(reference.ravel() + rng.normal(0, 0.2, 80)).reshape(-1, 2)
    oracle = sed_eval.sound_event.EventBasedMetrics(
        ["a"], t_collar=0.2, percentage_of_length=0.2, evaluate_offset=with_offsets
    )
    sides = (reference, detected)
    oracle.evaluate(*([{"onset": a, "offset": b, "event_label": "a"} for a, b in s] for s in sides))
    assert 0 < count_hits(*sides, with_offsets=with_offsets) == oracle.overall["Ntp"]


def test_an_event_is_false_only_if_it_is_clear_of_every_label():
    detected = np.array([[0, 1], [4, 4.9], [5.5, 5.6], [6.1, 7], [8, 9]])
    assert count_false(np.array([[5.0, 6.0]]), detected) == 2
    assert count_false(np.zeros((0, 2)), detected) == 5


def test_each_labelled_event_needs_an_on_of_its_own():
    reference = np.array([[1, 2], [2.5, 3], [10, 10.1], [20, 22], [30, 31.0]])
    detected = np.array([[1.1, 3], [10.1, 10.6], [20.2, 21], [21.5, 22]])
    decided_s = np.array([1.3, 10.5, 20.4, 21.7])
    assert latencies_s(reference, detected, decided_s) == pytest.approx([0.3, 0.5, 0.4])
