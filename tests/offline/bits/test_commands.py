import json
import subprocess
import sys

import matplotlib.image
import pytest

from streamsed.cli.main import main


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """run(*arguments) -> the status and standard output. It works in `tmp_path`."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamsed", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.root.handlers", [])
    return run


def test_train_then_evaluate(run, tiny):
    config = "--config", tiny / "tiny.toml"
    status, text = run("bits", "train", tiny / "data", *config, "--input", "float32", "--out", "m")
    assert (status, "100.0% of 4 files" in text) == (0, True)
    results = json.loads(run("bits", "evaluate", tiny / "unseen", "--model", "m", "--json")[1])
    assert (results["accuracy"], results["confusion"]) == (1, [[10, 0], [0, 10]])


def test_train_overwrites_no_other_file(run, tiny, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert run("bits", "train", tiny / "data", "--out", "notes") == (1, "")
    assert (tmp_path / "notes").read_text() == "mine"


def test_classify_keeps_the_order_passes_a_bad_file_and_needs_no_torch(tiny):
    paths = ["./unseen/low/0.wav", "tiny.toml", "unseen/high/0.wav", "unseen/low/0.wav"]
    script = "import sys; sys.modules['torch'] = None; import streamsed.cli.main as m; m.main()"
    command = [sys.executable, "-c", script, "bits", "classify", "--model", "model.onnx", "--json"]
    done = subprocess.run([*command, *paths], cwd=tiny, capture_output=True, text=True)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    expected = [(paths[0], "low"), (paths[2], "high"), (paths[3], "low")]
    assert [(line["path"], line["label"]) for line in lines] == expected
    assert all(0.9 < line["score"] <= 1 for line in lines)
    assert (done.returncode, done.stderr) == (1, "error: tiny.toml: not a readable audio file\n")


def test_a_sweep_learns_and_experiment_reuses_its_results(run, tiny, tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text(
        f"kind = 'bits-sweep'\nrecipe = '{tiny / 'tiny.toml'}'\n"
        "inputs = ['raw']\npeaks = [4]\nseeds = 1\nconditions = ['clean', 'MP3']\n"
    )
    status, table = run("bits", "sweep", tiny / "data", "--config", "s.toml")
    assert (status, table.splitlines()[2].replace(" ", "")) == (0, "|raw|100.0|100.0|")
    assert (tmp_path / "results/s/peaks.md").read_text(encoding="utf-8") == table
    monkeypatch.delattr("offline.bits.sweep.train_classifier")
    assert run("experiment", "s.toml", tiny / "data") == (0, table)


def test_plot_draws_a_picture_and_never_over_a_recording(run, tiny, tmp_path):
    recording = tiny / "data/low/0.wav"
    assert run("bits", "plot", recording, "--input", "float16")[0] == 0
    assert matplotlib.image.imread(tmp_path / "0-bits.png")[..., :3].std() > 0.2
    assert run("bits", "plot", recording, "--out", recording)[0] == 1
