import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.detection.tracker import Tracker
from streamsed.model import ClassInfo
from tests.signals import split


def tracker(classes=1, **changes):
    timing = {"threshold": 0.7, "off_threshold": 0.4, "min_duration_s": 0.2, "hold_s": 0.3}
    infos = [ClassInfo(label=str(n), **timing | changes) for n in range(classes)]
    return Tracker(infos, step_s=0.1)


def spans(digits, **changes):
    """(onset, offset, on decided, off decided) in steps; each digit is a score in tenths."""
    follower = tracker(**changes)
    scores = np.array([[int(digit) / 10] for digit in digits], np.float32)
    found = follower.process(scores) + follower.flush()
    pairs = zip(found[::2], found[1::2], strict=True)
    return [(off.onset, off.offset, on.decided, off.decided) for on, off in pairs]


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        ("0059950000", [(2, 6, 5, 10)]),
        ("0090090000", []),
        ("0666666600", []),
        ("9958595950000", [(0, 9, 2, 13)]),
        ("99000990000", [(0, 7, 2, 11)]),
        ("990000990000", [(0, 2, 2, 6), (6, 8, 8, 12)]),
        ("00999", [(2, 5, 4, 5)]),
        ("555555555599", [(5, 12, 12, 12)]),
    ],
    ids=["plain", "blips", "low", "wobble", "held", "apart", "cut", "long rise"],
)
def test_events_lie_where_the_sound_was_not_where_it_was_decided(digits, expected):
    assert spans(digits) == expected


def test_lags_move_the_times_but_never_before_the_start_or_the_last_event():
    lags = {"onset_lag_s": 0.8, "offset_lag_s": 0.1}
    assert spans("09990000990000", **lags) == [(0, 3, 3, 8), (3, 9, 10, 14)]


@given(seed=st.integers(0, 999), cuts=st.lists(st.integers(0, 200), max_size=20))
def test_any_split_gives_the_same_alternating_changes(seed, cuts):
    scores = np.random.default_rng(seed).random((100, 3), np.float32).repeat(2, axis=0) ** 2
    follower = tracker(3)
    whole = follower.process(scores) + follower.flush()
    assert follower.flush() == []
    follower.reset()
    parts = [change for block in split(scores, cuts) for change in follower.process(block)]
    assert parts + follower.flush() == whole
    for column in range(3):
        states = [change.is_on for change in whole if change.column == column]
        assert states and states == [True, False] * (len(states) // 2)
