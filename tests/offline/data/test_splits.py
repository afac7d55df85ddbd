from collections import Counter
from pathlib import Path

import pytest

from offline.data.dataset import Annotation, Dataset, Recording
from offline.data.splits import cross_validation, held_for_test, hold_out
from streamsed.system.errors import StreamsedError


def dataset_of(*clips):
    """Each clip is (group, its one-letter labels) and, optionally, a dict of other fields."""
    recordings = tuple(
        Recording(
            name=str(number),
            audio=None,
            duration_s=1,
            annotations=tuple(Annotation(0, 1, label) for label in labels),
            group=group,
            **(fields[0] if fields else {}),
        )
        for number, (group, labels, *fields) in enumerate(clips)
    )
    return Dataset(root=Path(), layout="made up", labels=(), recordings=recordings)


def groups(dataset):
    return {recording.group for recording in dataset.recordings}


def label_counts(dataset):
    return Counter("".join(sorted(recording.labels)) for recording in dataset.recordings)


TWO_CUTS_EACH = dataset_of(
    *[
        (f"{label}{source}", label)
        for label, sources in {"a": 20, "b": 4, "c": 1, "": 10}.items()
        for source in range(sources)
        for _ in range(2)
    ]
)


def test_a_fifth_of_each_label_is_held_out_but_never_its_only_source():
    training, validation = hold_out(TWO_CUTS_EACH)
    assert label_counts(validation) == {"a": 8, "b": 2, "": 4}
    assert label_counts(training) == {"a": 32, "b": 6, "c": 2, "": 16}
    assert not groups(training) & groups(validation)


def test_the_seed_alone_decides_the_split():
    assert hold_out(TWO_CUTS_EACH, seed=1) == hold_out(TWO_CUTS_EACH, seed=1)
    assert hold_out(TWO_CUTS_EACH, seed=1) != hold_out(TWO_CUTS_EACH, seed=2)


def test_polyphonic_recordings_give_up_no_more_than_the_fraction():
    dataset = dataset_of(*[(str(n), "z" + "abcde"[n // 2]) for n in range(10)])
    assert len(hold_out(dataset)[1].recordings) == 2


def test_drawn_folds_test_every_recording_once_and_spread_the_labels():
    splits = cross_validation(TWO_CUTS_EACH, folds=4)
    tested = [recording.name for _, _, test in splits for recording in test.recordings]
    assert sorted(tested) == sorted(recording.name for recording in TWO_CUTS_EACH.recordings)
    for _, training, test in splits:
        assert not groups(training) & groups(test)
        assert (label_counts(test)["a"], label_counts(test)["b"]) == (10, 2)


def test_a_source_in_two_official_folds_is_tested_but_not_trained_on(caplog):
    dataset = dataset_of(("x", "a", {"fold": 1}), ("x", "a", {"fold": 2}), ("y", "a", {"fold": 3}))
    fold, training, test = cross_validation(dataset)[0]
    assert (fold, groups(training), groups(test)) == (1, {"y"}, {"x"})
    assert "sharing a source" in caplog.text


def test_official_subsets_are_kept_and_their_copies_leave_training():
    subsets = {"t": "test", "v": "validation", "x": "train"}
    official = [(group, "a", {"subset": subset}) for group, subset in subsets.items()]
    dataset = dataset_of(*official, ("t", "a"), ("v", "a"))
    assert [groups(part) for part in hold_out(dataset)] == [{"x"}, {"v"}]
    assert [recording.name for recording in held_for_test(dataset).recordings] == ["0"]


@pytest.mark.parametrize("split", [hold_out, cross_validation])
def test_cuts_of_one_recording_cannot_be_split(split):
    with pytest.raises(StreamsedError, match="too few"):
        split(dataset_of(*[("x", "a")] * 10))
