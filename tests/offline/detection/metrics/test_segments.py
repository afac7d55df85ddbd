import numpy as np
import pytest

from offline.data.dataset import Annotation
from offline.detection.metrics.segments import SegmentCounts, count_segments, event_roll, step_roll

LABELS = ["a", "b", "c"]


@pytest.mark.parametrize("segment_s", [1.0, 0.25])
def test_pooled_figures_equal_sed_evals(sed_eval, random_spans, segment_s):
    rng = np.random.default_rng(0)
    oracle = sed_eval.sound_event.SegmentBasedMetrics(LABELS, time_resolution=segment_s)
    counts = SegmentCounts.zero(3)
    for _ in range(4):
        sides = [
            [Annotation(*span, label) for label in LABELS for span in random_spans(rng, 3, 30)]
            for _ in ("reference", "detected")
        ]
        rolls = (event_roll(side, LABELS, duration_s=30, segment_s=segment_s) for side in sides)
        counts += count_segments(*rolls)
        oracle.evaluate(
            *(
                [{"onset": e.onset_s, "offset": e.offset_s, "event_label": e.label} for e in side]
                for side in sides
            )
        )
    rates = oracle.overall_error_rate()
    assert counts.error_rate == pytest.approx(rates["error_rate"])
    assert counts.substitutions / counts.references == pytest.approx(rates["substitution_rate"])
    assert counts.deletions / counts.references == pytest.approx(rates["deletion_rate"])
    assert counts.insertions / counts.references == pytest.approx(rates["insertion_rate"])
    assert counts.f_score == pytest.approx(oracle.overall_f_measure()["f_measure"])
    for label, f, rate in zip(LABELS, counts.class_f_scores, counts.class_error_rates, strict=True):
        assert f == pytest.approx(oracle.class_wise_f_measure(label)["f_measure"])
        assert rate == pytest.approx(oracle.class_wise_error_rate(label)["error_rate"])


def test_a_class_that_is_never_detected_counts_as_zero_in_the_mean():
    counts = count_segments(np.array([[True, True, False]]), np.array([[True, False, False]]))
    assert counts.macro_f_score == 0.5


@pytest.mark.parametrize("step_s", [0.02, 1024 / 44100, 1.5])
def test_steps_give_the_same_segments_as_their_events(step_s):
    active = np.random.default_rng(1).random((500, 3)) < 0.02
    events = [Annotation(i * step_s, (i + 1) * step_s, LABELS[c]) for i, c in np.argwhere(active)]
    expected = event_roll(events, LABELS, duration_s=500 * step_s)
    np.testing.assert_array_equal(step_roll(active, step_s=step_s), expected)
