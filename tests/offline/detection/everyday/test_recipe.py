import tomllib
from collections import defaultdict
from itertools import islice

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

from offline.detection.everyday.batches import TEACHER_LEVEL, Batches
from offline.detection.everyday.corpus import load_sounds, read_rows
from offline.detection.everyday.scoring import clip_scores
from offline.detection.everyday.settings import Recipe
from offline.detection.everyday.teacher import open_teacher
from offline.detection.everyday.training import save_weights, train_network, write_model
from offline.detection.export import trace
from offline.detection.network import ConvLstm
from offline.training.configs import find_config
from streamsed.model import Model
from streamsed.system.errors import StreamsedError

CONFIG = """
kind = "everyday"
classes = "classes.tsv"
clips = "clips.tsv"
alerts = ["beep"]
mining = 2
warped_share = 0.1
batch_size = 4
steps_per_epoch = {steps}
scenes = {{ duration_s = 2, level_dbfs = [-25, -15], voices = [[1, 0]], background_chance = 0 }}
schedule = {{ epochs = 2, learning_rate = 5e-3 }}
"""


def sound(label, rng):
    time = np.arange(16_000) / 16_000
    wave = np.sin(2 * np.pi * rng.uniform(2000, 2400) * time)
    return 0.1 * (wave if label == "beep" else np.sign(np.sin(2 * np.pi * 150 * time)))


def make_recipe(folder, steps=1):
    rng, rows = np.random.default_rng(0), ["path\tsplit\tlabel\tseconds"]
    (folder / "made").mkdir(exist_ok=True)
    for number in range(16):
        label, split = ("beep", "buzz")[number % 2], "train" if number < 6 else "valid"
        soundfile.write(folder / f"made/{number}.wav", sound(label, rng), 16_000)
        rows.append(f"made/{number}.wav\t{split}\t{label}\t1.0")
    (folder / "clips.tsv").write_text("\n".join([*rows, "made/absent.wav\ttest\tbeep\t1.0"]))
    (folder / "classes.tsv").write_text("label\taudioset_outputs\nbeep\t3,4\nbuzz\t9\n")
    (folder / "recipe.toml").write_text(CONFIG.format(steps=steps))
    return Recipe.read(folder / "recipe.toml")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.tags = nn.Linear(128, 527)

    def forward(self, spectrogram):
        bands = spectrogram.mean(dim=(1, 3))
        return self.tags(bands) - 4, bands


@pytest.fixture
def teacher(tmp_path):
    graph = trace(
        Tagger(),
        inputs={"spectrogram": torch.zeros(1, 1, 128, 9)},
        outputs=["logits", "embedding"],
        axes={"spectrogram": {0: "batch", 3: "frames"}},
    )
    (tmp_path / "teacher.onnx").write_bytes(graph.SerializeToString())
    return tmp_path / "teacher.onnx"


def test_without_a_teacher_or_the_test_split_it_learns_its_labels(tmp_path):
    recipe = make_recipe(tmp_path, steps=25)
    write_model(train_network(recipe, tmp_path).network, recipe, tmp_path, tmp_path / "m.onnx")
    model = Model.load(tmp_path / "m.onnx")
    for each in load_sounds(read_rows(recipe.clips, ["valid"]), tmp_path):
        means = clip_scores(model, each.audio).mean(axis=0)
        assert model.info.labels[means.argmax()] == each.row.label


def test_an_interrupted_run_with_a_teacher_ends_as_an_unbroken_one(tmp_path, teacher, monkeypatch):
    def interrupt(history):
        raise KeyboardInterrupt

    recipe, epochs = make_recipe(tmp_path, steps=2), []
    with pytest.raises(KeyboardInterrupt):
        train_network(recipe, tmp_path, teachers=[teacher], on_epoch=interrupt)
    resumed = train_network(recipe, tmp_path, teachers=[teacher], on_epoch=epochs.append)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    unbroken = train_network(recipe, tmp_path, teachers=[teacher])
    assert len(epochs) == 1
    assert resumed.hardness.any()
    assert resumed.distillation.probe.weight.any()
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_a_run_goes_on_from_saved_weights_and_refuses_other_files(tmp_path, teacher):
    recipe = make_recipe(tmp_path)
    first = train_network(recipe, tmp_path, teachers=[teacher] * 2)
    with torch.no_grad():
        first.network.head.bias[:] = first.distillation.probe.bias[:] = 3
    save_weights(first, tmp_path / "w.pt")
    second = train_network(
        recipe, tmp_path, teachers=[teacher] * 2, start=tmp_path / "w.pt", seed=1
    )
    assert second.network.head.bias.min() > 2.9
    assert second.distillation.probe.bias.min() > 2.9
    with pytest.raises(StreamsedError, match="not the weights"):
        train_network(recipe, tmp_path, start=teacher)
    with pytest.raises(StreamsedError, match="neither EfficientAT"):
        train_network(recipe, tmp_path, teachers=[tmp_path / "w.pt"])


def test_a_missing_validation_clip_is_named_before_training(tmp_path):
    recipe = make_recipe(tmp_path)
    (tmp_path / "made/15.wav").unlink()
    with pytest.raises(StreamsedError, match=r"made/15\.wav"):
        train_network(recipe, tmp_path, on_epoch=pytest.fail)


def test_the_shipped_recipe_credits_every_set_and_trains_on_none_that_judges_it():
    recipe = Recipe.read(find_config("everyday"))
    sources = tomllib.loads(recipe.clips.with_name("sources.toml").read_text(encoding="utf-8"))
    for split in ("train", "held-out", "test"):
        rows = read_rows(recipe.clips, [split])
        assert {row.label for row in rows} <= {*recipe.labels, ""}
        for name in {row.source for row in rows}:
            assert sources[name][0]["use"] == split
            assert sources[name][0]["terms"]
            assert all(len(part["commit"]) == 40 for part in sources[name])
    assert recipe.labels == Model.load().info.labels


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("clips.tsv", b"1.0", b"nan", "lasts 'nan'"),
        ("clips.tsv", b"buzz", b"bzz", "'bzz' is not a label"),
        ("clips.tsv", b"buzz", b"b\xfczz", "not UTF-8"),
        ("classes.tsv", b"buzz", b"beep", "none twice"),
        ("recipe.toml", b'"beep"', b'"bleep"', "'bleep' is not a label"),
    ],
)
def test_a_mistake_in_the_recipe_is_named_before_training(tmp_path, name, old, new, message):
    make_recipe(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(StreamsedError, match=message):
        train_network(Recipe.read(tmp_path / "recipe.toml"), tmp_path, on_epoch=pytest.fail)


def test_the_kept_weights_are_those_of_the_bundled_model():
    model, network = Model.load(), ConvLstm(61).eval()
    kept = torch.load(find_config("everyday").parent / "everyday/weights.pt")
    network.load_state_dict({name: kept[f"network.{name}"] for name in network.state_dict()})
    features = np.random.default_rng(0).normal(-6, 3, (1, 40, 64)).astype(np.float32)
    logits, embedding, _ = network(torch.from_numpy(features), torch.zeros(1, network.state_size))
    scores, rounded, _ = model.run(features, model.initial_state())
    assert np.allclose(logits.sigmoid().detach(), scores, atol=0.1)
    assert np.linalg.norm(rounded - embedding.detach().numpy()) < 0.1 * np.linalg.norm(rounded)


def test_a_scene_serves_twice_in_another_recording_with_what_all_teachers_heard(tmp_path, teacher):
    recipe, tagger = make_recipe(tmp_path), open_teacher(teacher)
    sounds = load_sounds(read_rows(recipe.clips, ["train"]), tmp_path)
    batches = Batches(sounds, recipe, [tagger, tagger]).endless(np.random.default_rng(0))
    uses = defaultdict(list)
    for batch in islice(batches, 30):
        for scene, heard in zip(
            batch.scenes, np.split(batch.heard, len(batch.scenes)), strict=True
        ):
            voice = np.hstack(tagger(scene.dry.reshape(len(heard), -1) * TEACHER_LEVEL))
            np.testing.assert_array_equal(heard, np.hstack([voice, voice]))
            uses[id(scene.dry)].append(scene)
    assert {len(each) for each in uses.values()} == {1, 2}
    pairs = [each for each in uses.values() if len(each) == 2 and each[0].dry.any()]
    assert not any(np.array_equal(first.audio, second.audio) for first, second in pairs)
