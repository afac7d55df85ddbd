from dataclasses import replace

import numpy as np
import pytest

from offline.data.audio import load_sounds
from offline.data.clip_list import read_clip_list
from offline.detection.evaluation.systems import DeployedModel, tracked
from streamsed import StreamsedError
from tests.signals import burst, write

LIST = "path\tsplit\tlabel\tseconds\tkind\na/x.wav\theld-out\tlow\t12\tcalm\na/y.wav\ttrain\t\t1\n"


@pytest.fixture
def listed(tmp_path):
    write(tmp_path / "a/x.wav", burst(at=9.5, seconds=12)[:, 0])
    (tmp_path / "clips.tsv").write_text(LIST)
    return lambda *splits: read_clip_list(tmp_path / "clips.tsv", tmp_path, splits)


def test_a_clip_list_is_a_data_set(listed):
    dataset = listed("held-out", "train")
    facts = [(r.source, r.subset, r.label, r.kind, r.duration_s) for r in dataset.recordings]
    assert facts == [("a", "held-out", "low", "calm", 12), ("a", "train", "", "wild", 1)]
    with pytest.raises(StreamsedError, match=r"1 recordings are missing, first .*y\.wav"):
        load_sounds(dataset.recordings)


def test_a_file_its_array_and_its_scores_give_the_same_events(listed, toy):
    ((recording, audio),) = load_sounds(listed("held-out").recordings)
    system = DeployedModel(toy)
    output = system.run(recording)
    (event,) = output.detections
    assert event.onset_s == pytest.approx(9.5, abs=0.05)
    assert system.run(audio).detections == [event]
    (again,) = tracked(output.scores, output.times_s, system.classes)
    np.testing.assert_allclose(again[:3], event[:3])
    assert tracked(0 * output.scores, output.times_s, system.classes) == []


def test_a_false_alert_that_depends_on_where_the_steps_fall_is_not_missed(listed, toy):
    (recording,), system = listed("held-out").recordings, DeployedModel(toy)
    false_alert = replace(recording, denied=recording.annotations, annotations=())
    plain, tried_again = [], []
    for at in np.arange(1, 1.04, 0.01):
        write(recording.path, burst(at=at, length=0.1)[:, 0])
        plain.append(len(system.run(recording).detections))
        tried_again.append(len(system.run(false_alert).detections))
    assert (set(plain), set(tried_again)) == ({0, 1}, {1})
