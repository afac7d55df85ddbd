"""`live` after SIGHUP, and after SIGKILL."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.processes import COMMAND, PATIENCE_S, Running, assert_paired, events_in, run, until
from tests.services import HttpRadio
from tests.signals import burst, noise, stereo, write, write_toy_model


@pytest.fixture(scope="module")
def radio(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("sound") / "drone.wav", stereo(noise(30, band="low")))
    with HttpRadio(path) as service:
        yield service.start()


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_sighup_takes_a_new_config_and_model_and_keeps_the_old_if_they_are_bad(radio, tmp_path):
    config, model = tmp_path / "home.toml", write_toy_model(tmp_path / "model.onnx")

    def save(top="", names=("hall",)):
        sources = "".join(f'[[source]]\nname = "{n}"\ninput = "{radio.url}"\n' for n in names)
        config.write_text(f'model = "model.onnx"\npublish = false\nclips = "c"\n{top}\n{sources}')

    def reload():
        before = len(live.errors)
        os.killpg(live.process.pid, signal.SIGHUP)
        return until(lambda: live.errors[before:])[0]

    save('log = "old.jsonl"')
    with Running("live", "--config", config) as live:
        live.next(state="on")
        assert "as they were" in reload()
        for mistake in ("treshold = 1", "labels = ['cat']", "channels = [3]", "log = 'c'"):
            save(mistake)
            assert "going on with the old" in reload()
        save('log = "new.jsonl"', ("hall", "yard"))
        model.write_text("half")
        assert "not a streamsed model" in reload() and len(events_in(live.messages)) == 1
        write_toy_model(model, labels=("hum", "hiss"))
        assert "reloaded the config" in reload()
        assert live.next(state="off")["reason"] == "reload"
        assert {live.next(state="on", label="hum")["source"] for _ in "12"} == {"hall", "yard"}
        assert live.stop() == 0
    assert_paired(live.messages)
    assert not any(each.get("dropped_s") for each in live.messages)
    for name, label in (("old", "low"), ("new", "hum")):
        assert_paired(logged := lines_of(tmp_path / f"{name}.jsonl"))
        assert {each["label"] for each in logged} == {label}
    assert len(list(tmp_path.glob("c/low/*.wav"))) == 1


def test_closing_the_terminal_ends_live_in_order(toy_path, radio, tmp_path):
    ours, theirs = pty.openpty()
    log = tmp_path / "log"
    words = ("live", "--model", toy_path, "--no-publish", "--input", radio.url, "--log", log)
    with subprocess.Popen(
        ["env", "--default-signal=HUP", "setsid", "--ctty", *COMMAND, *map(str, words)],
        stdin=theirs,
    ) as live:
        try:
            until(lambda: log.exists() and log.read_text())
            os.close(ours)
            assert live.wait(PATIENCE_S) == 0
        finally:
            live.kill()
            os.close(theirs)
    assert lines_of(log)[-1]["reason"] == "shutdown"


def test_the_next_start_closes_a_killed_runs_events_but_not_a_living_ones(
    toy_path, radio, tmp_path
):
    log = tmp_path / "log"
    shared = ("--model", toy_path, "--no-publish", "--log", log)
    quiet = write(tmp_path / "quiet.wav", burst(level=1e-6))
    with Running("live", *shared, "--input", radio.url) as live:
        on = live.next(state="on")
        until(log.read_text)
        run("replay", quiet, *shared)
        assert lines_of(log) == [on]
        live.stop(signal.SIGKILL)
    with log.open("a") as file:
        file.write('[]\n{"run": "torn')
    for _ in range(2):
        run("replay", quiet, *shared)
    (off,) = map(json.loads, log.read_text().splitlines()[3:])
    assert (off["key"], off["state"], off["reason"]) == (on["key"], "off", "killed")
    assert off["onset"] == on["time"] < off["time"] and off["utc"] > on["utc"]
