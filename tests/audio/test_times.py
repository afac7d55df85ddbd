"""Sounds lie where a player shows them, in a file and on standard input alike."""

import io

import numpy as np
import pytest
import soundfile

from streamsed.system.errors import StreamsedError
from tests.audio.media import from_file, from_pipe, muxed, onsets, sound
from tests.signals import RATE

pytestmark = pytest.mark.parametrize("read", [from_file, from_pipe])
FORMS = pytest.mark.parametrize("form", ["mp4", "matroska", "mpegts"])


def near(*times, within=0.08):
    """AAC's first 64 ms are no sound, and not every container says so."""
    return pytest.approx(list(times), abs=within)


@FORMS
@pytest.mark.parametrize("late_s", [0.2, 4])
def test_sound_that_starts_late_in_a_video(tmp_path, read, form, late_s):
    data = muxed(form, sound(2), video_s=8, at=lambda s: s + late_s)
    assert onsets(*read(data, tmp_path)) == near(2 + late_s, within=0.05)


@pytest.mark.parametrize("form", ["matroska", "mpegts"])
def test_single_lost_packets_do_not_add_up(tmp_path, read, form):
    data = muxed(form, sound([1, 9], 10), at=lambda s: None if 2 < s < 8 and s % 0.4 < 0.064 else s)
    first, last = onsets(*read(data, tmp_path))
    assert last - first == pytest.approx(8, abs=0.045)


@FORMS
@pytest.mark.parametrize("hole_s", [0.15, 1, 30])
def test_a_hole_keeps_its_length(tmp_path, read, form, hole_s):
    data = muxed(form, sound([1, 3]), at=lambda s: s + hole_s * (s > 2))
    assert onsets(*read(data, tmp_path)) == near(1, 3 + hole_s)


def test_a_hole_may_be_long_where_the_clock_is_steady(tmp_path, read):
    data = muxed("matroska", sound([1, 3], rate=8000), rate=8000, at=lambda s: s + 700 * (s > 2))
    assert onsets(*read(data, tmp_path)) == near(1, 703, within=0.15)


def test_jitter_changes_no_sample(tmp_path, read):
    steady = muxed("matroska", sound([1, 3]))
    in_bursts = muxed("matroska", sound([1, 3]), at=lambda s: s - 0.9 * ((s + 0.065) % 0.256))
    np.testing.assert_array_equal(read(in_bursts, tmp_path)[0], read(steady, tmp_path)[0])


def test_a_clock_that_starts_again_loses_nothing(tmp_path, read):
    first, last = onsets(*read(muxed("mpegts", sound(1)) * 2, tmp_path))
    assert last - first == pytest.approx(4.1, abs=0.1)


def test_pieces_that_overlap_do_not_push_time_on(tmp_path, read):
    pieces = [
        muxed(
            "mpegts", sound(1, 2), at=lambda s, n=n: s + 1 + 2 * n, options={"mpegts_copyts": "1"}
        )
        for n in range(6)
    ]
    found = np.array(onsets(*read(b"".join(pieces), tmp_path)))
    assert list(found - found[0]) == near(0, 2, 4, 6, 8, 10, within=0.045)


def ogg(audio, rate, subtype="VORBIS"):
    soundfile.write(file := io.BytesIO(), audio, rate, subtype, format="OGG")
    return file.getvalue()


def test_each_link_of_an_ogg_chain_is_heard(tmp_path, caplog, read):
    links = [
        ogg(sound(1, 2, 22_050), 22_050),
        ogg(sound(1, 2), RATE),
        ogg(sound(1, 2).repeat(2, axis=1), RATE),
        *[ogg(sound(1, 2, 48_000), 48_000, "OPUS")] * 2,
    ]
    assert onsets(*read(b"".join(links), tmp_path)) == near(1, 3, 5, 7, 9, within=0.03)
    assert not caplog.records


@pytest.mark.parametrize(
    ("form", "codec"), [("flac", "flac"), ("matroska", "flac"), ("au", "pcm_s16be")]
)
def test_joined_files_may_differ_in_rate(tmp_path, caplog, read, form, codec):
    data = b"".join(muxed(form, sound(1, 4, r), codec=codec, rate=r) for r in (RATE, 44_100))
    assert onsets(*read(data, tmp_path)) == near(1, 5, within=0.02) and not caplog.records


@pytest.mark.parametrize("tag", [b"", b"TAG" + b"x" * 125])
def test_joined_mp3s_are_not_called_cut_off(tmp_path, caplog, read, tag):
    data = muxed("mp3", sound(1), codec="mp3") + tag + muxed("mp3", sound(1, 2), codec="mp3")
    assert onsets(*read(data, tmp_path)) == near(1, 5.1, within=0.15) and not caplog.records
    from_file(data[:-3000], tmp_path)
    assert "cut off" in caplog.text


@pytest.mark.parametrize("form", ["mp4", "matroska"])
def test_the_default_track_is_heard_unless_another_is_chosen(tmp_path, caplog, read, form):
    data = muxed(form, sound(1), sound(2), sound(3), default=2)
    assert onsets(*read(data, tmp_path, track=1)) == near(1)
    assert onsets(*read(data, tmp_path, track=3)) == near(3) and not caplog.records
    assert onsets(*read(data, tmp_path)) == near(2)
    assert caplog.text.count("has 3 audio tracks; track 2 is heard") == len(caplog.records) == 1
    with pytest.raises(StreamsedError, match="no audio track 4, only 3"):
        read(data, tmp_path, track=4)


@pytest.mark.parametrize("codec", [b"A_XYZ", b"A_AC3"], ids=["unknown", "garbled"])
def test_a_track_that_cannot_be_decoded_gives_way(tmp_path, caplog, read, codec):
    data = muxed("matroska", sound(1), sound(2), default=1).replace(b"A_AAC", codec, 1)
    assert onsets(*read(data, tmp_path)) == near(2)
    assert "track 2 is heard" in caplog.text and "damaged" not in caplog.text
    with pytest.raises(StreamsedError, match="can be decoded in track 1"):
        read(data, tmp_path, track=1)


def broadcast(start_s, *tracks, **more):
    options = {"mpegts_copyts": "1", **more.pop("options", {})}
    return muxed("mpegts", *tracks, at=lambda s: s + 1 + start_s, options=options, **more)


def test_a_track_that_appears_is_named_and_can_be_chosen(tmp_path, caplog, read):
    data = broadcast(0, sound(1, 12)) + broadcast(12, sound(1), sound(2)) + broadcast(16, sound(1))
    assert onsets(*read(data, tmp_path)) == near(1.06, 13.06, 17.06)
    assert caplog.text.count("has 2 audio tracks") == len(caplog.records) == 1
    assert onsets(*read(data, tmp_path, track=2)) == near(14.06)


def test_a_track_that_takes_anothers_place_is_heard(tmp_path, read):
    other = broadcast(12, sound(1), codec="mp2", options={"mpegts_start_pid": "300"})
    assert onsets(*read(broadcast(0, sound(1, 12)) + other, tmp_path)) == near(1.06, 13.06)


def test_sound_that_comes_only_after_a_stretch_of_video_is_heard(tmp_path, read):
    data = muxed("mpegts", video_s=12, options={"mpegts_copyts": "1"}) + broadcast(11, sound(1))
    assert onsets(*read(data, tmp_path)) == near(13)
