import numpy as np
import pytest

from tests.signals import RATE, smoke_alarm
from tests.spaces import chatter, detect, heard, sound


@pytest.mark.parametrize(
    ("ignore", "kept"),
    [
        ("150..-150", ["low"]),
        ("150..210", ["low"]),
        ("-150..150", ["high"]),
        ("low=150..-150", ["high", "low"]),
        (["High=170..190", "low=-10..10"], []),
        ("0..360", []),
    ],
)
def test_zones_run_anticlockwise_and_may_name_a_label(toy, ignore, kept):
    audio = np.concatenate([heard(sound("high"), 180), heard(sound("low"), 0)])
    events = detect(toy, audio, ignore=ignore)
    assert [(each.label, each.id) for each in events[::2]] == list(zip(kept, [1, 2], strict=False))


def test_a_pair_has_zones_too(toy):
    pair = "0,-0.02;0,0.02"
    audio = np.concatenate([heard(sound(), place, array=pair) for place in (40, -20)])
    on, _ = detect(toy, audio, spacing=0.04, ignore="20..60")
    assert (on.time, on.azimuth_deg) == pytest.approx((4, -20), abs=1)


@pytest.mark.parametrize("band", ["low", "high"])
def test_a_sound_from_elsewhere_is_announced_and_ended_while_the_television_plays(toy, band):
    television = heard(chatter("high", length=9, seconds=11), 90)
    person = heard(chatter(band, at=3, length=1.5, seconds=11, level=0.1, seed=5), -30)
    on, off = detect(toy, television + person, ignore="60..120")
    assert on.label == band and (on.time, off.time) == pytest.approx((3, 4.3), abs=0.3)
    assert on.decided < on.time + 0.7 and off.decided < 7.5
    for event in (on, off):
        assert [each.azimuth_deg for each in event.directions] == pytest.approx([-30], abs=6)


def test_a_sound_that_outlasts_its_ignored_source_is_announced(toy):
    everywhere = np.stack([sound(at=3, length=7, seconds=11, seed=n) for n in range(4)], axis=1)
    on, off = detect(toy, heard(sound(length=2.1, seconds=11), 90) + everywhere, ignore="60..120")
    assert 3 < on.time < 7.5 and off.time == pytest.approx(10, abs=0.1)


def test_a_miswired_array_ignores_nothing_once_that_is_known(toy):
    talk = heard(chatter("low", seconds=9) + chatter("high", seconds=9), 160)
    audio = (talk + heard(sound(at=7, seconds=9), 135))[:, [1, 0, 2, 3]]
    assert [round(e.time) for e in detect(toy, audio, ignore="0..360")[-2:]] == [7, 8]


def test_a_sound_without_a_direction_is_never_dropped(toy):
    everywhere = np.stack([sound(seed=seed) for seed in range(4)], axis=1)
    assert [each.state for each in detect(toy, everywhere, ignore="0..360")] == ["on", "off"]


@pytest.mark.parametrize(
    ("ignore", "count"), [("0..90", 2), ("*=0..90", 2), ("smoke_alarm=0..90", 0)]
)
def test_a_smoke_alarm_is_dropped_only_by_name(bundled, ignore, count):
    audio = heard(np.pad(smoke_alarm(2.7), RATE), 45)
    assert len(detect(bundled, audio, labels=["smoke_alarm"], ignore=ignore)) == count
