import json
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

from offline.data.opening import open_dataset
from streamsed import Detector
from streamsed.sinks.background import Background
from streamsed.sinks.clips import Clip, ClipFolder, Clips
from streamsed.sinks.log import EventLog
from streamsed.sinks.sink import Heard, Update
from tests.signals import RATE, burst, noise, stereo, write


def cut_clips(model, audio, folder):
    detector = Detector(model, sample_rate=RATE, channels=2)
    sink = Clips(ClipFolder(folder, max_bytes=1e9), live=True)
    for block in [*np.array_split(audio, len(audio) // 3000), None]:
        events = detector.flush() if block is None else detector.process(block)
        sink.send(Update("yard", events=events, heard=Heard.of(detector)))
    sink.close()
    return sorted(folder.glob("*/*.wav"))


def clip(stem):
    return Clip(stem, "dog", np.zeros((500, 1), np.int16), RATE, 0, 0.01)


def test_a_clip_has_the_events_audio_the_seconds_before_it_and_its_label(toy, tmp_path):
    audio = burst(at=30, seconds=33)
    (path,) = cut_clips(toy, audio, tmp_path)
    saved, _ = soundfile.read(path)
    assert path.parent.name == "low" and 4 < len(saved) / RATE <= 5
    np.testing.assert_allclose(saved, audio[27 * RATE :][: len(saved)], atol=1 / 32768)
    assert path.with_suffix(".txt").read_text() == "3.000000\t4.000000\tlow\n"


def test_an_endless_event_gives_one_clip_of_its_start(toy, tmp_path):
    (path,) = cut_clips(toy, stereo(noise(70, band="low")), tmp_path)
    assert soundfile.info(path).duration == pytest.approx(20, abs=0.3)


def test_moving_a_clip_corrects_its_label_for_train(toy, tmp_path):
    audio = np.concatenate([burst(at=4, seconds=6), burst("high", at=4, seconds=6)])
    mistaken, _ = cut_clips(toy, audio, tmp_path)
    (tmp_path / "kettle").mkdir()
    mistaken.rename(tmp_path / "kettle" / mistaken.name)
    events = [event for each in open_dataset(tmp_path).recordings for event in each.annotations]
    assert {(e.label, e.onset_s, e.offset_s) for e in events} == {("kettle", 3, 4), ("low", 3, 4)}


def test_the_size_limit_deletes_only_untouched_clips_of_ours_also_after_a_restart(tmp_path):
    foreign = write(tmp_path / "dog/mine.wav", np.zeros(RATE))
    folder = ClipFolder(tmp_path, max_bytes=4500)
    for stem in ("moved", "edited", "replaced", "old"):
        folder.send(clip(stem))
    (tmp_path / "cat").mkdir()
    (tmp_path / "dog/moved.wav").rename(tmp_path / "cat/moved.wav")
    (tmp_path / "dog/edited.txt").write_text("0\t0.02\tdog\n")
    write(tmp_path / "dog/replaced.wav", np.ones(500) / 2)
    folder = ClipFolder(tmp_path, max_bytes=2500)
    for stem in ("new1", "new2", "new3"):
        folder.send(clip(stem))
    kept = {path.stem for path in tmp_path.glob("*/*.wav")}
    assert kept == {foreign.stem, "moved", "edited", "replaced", "new2", "new3"}


def test_a_full_disk_costs_clips_with_one_warning_and_leaves_no_scraps(
    tmp_path, monkeypatch, caplog
):
    write_bytes = Path.write_bytes

    def fill_up(path, data):
        return write_bytes(Path("/dev/full") if len(data) > 100 else path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    writer = Background(ClipFolder(tmp_path, max_bytes=1e6).send, name="clips", capacity=9)
    for stem in "abc":
        writer.send(clip(stem))
    writer.close()
    assert caplog.messages == ["clips can't be written: No space left on device"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_stalled_sink_drops_past_its_capacity_with_one_warning(caplog):
    gate, handled = threading.Event(), []
    sink = Background(lambda item: gate.wait() and handled.append(item), name="it", capacity=3)
    for number in range(50):
        sink.send(number)
    gate.set()
    sink.close()
    assert handled[:3] == [0, 1, 2] and len(handled) <= 4 and len(caplog.records) == 1


def test_the_log_appends_events_past_a_torn_line_and_a_rotation(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"half')
    log = EventLog(path)
    log.send(Update("yard", ({"type": "status"},)))
    log.send(Update("yard", ({"type": "event", "id": 1},)))
    assert path.rename(tmp_path / "old").read_text() == '{"half\n{"type": "event", "id": 1}\n'
    log.send(Update("yard", ({"type": "event", "id": 2},)))
    assert json.loads(path.read_text())["id"] == 2
