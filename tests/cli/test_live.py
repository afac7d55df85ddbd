"""`live` on real PortAudio, real streams and standard input, through their faults."""

import os
import signal
import subprocess
import time
from datetime import UTC, datetime

import numpy as np
import pytest
import soundfile

from streamsed import subscribe
from tests.processes import (
    COMMAND,
    PATIENCE_S,
    Running,
    assert_paired,
    assert_refused,
    events_in,
    free_endpoint,
    free_port,
    messages_of,
    run,
)
from tests.services import Camera, HttpRadio, VirtualMic
from tests.signals import RATE, burst, encode, noise, pcm, placed, smoke_alarm, stereo, write

RAW = ("--input", "-", "--rate", RATE, "--input-channels", 2)


@pytest.fixture
def live(toy_path):
    words = ("live", "--model", toy_path, "--no-publish")
    return lambda *more, **options: Running(*words, *more, **options)


@pytest.fixture(scope="module")
def drone(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sound") / "drone.wav", stereo(noise(90, band="low"), 250))


def age_s(message):
    return (datetime.now(UTC) - datetime.fromisoformat(message["utc"])).total_seconds()


def survive(fault, live, source, resume=lambda: None):
    """Breaks the source in mid-event, mends it, and checks that time has stayed true."""
    live.next(state="on")
    before = live.next(state="listening")
    source.freeze() if fault == "freeze" else source.kill()
    off, lost = live.next(state="off"), live.next(type="status")
    assert (off["reason"], lost["state"], lost["active"]) == ("source_lost", "source_lost", [])
    assert lost["time"] - off["decided"] < 3
    live.next(state="source_lost")
    source.thaw() if fault == "freeze" else source.start()
    live.next(state="listening")
    resume()
    live.next(state="on")
    after = live.next(state="listening")
    assert after["time"] - before["time"] == pytest.approx(age_s(before) - age_s(after), abs=0.7)
    # A thawed camera may still send what piled up, and then nothing is dropped.
    assert after["dropped_s"] > 0.9 or (fault == "freeze" and isinstance(source, Camera))
    assert live.stop() == 0 and live.messages[-2]["reason"] == "shutdown"
    assert_paired(live.messages)
    assert "s3cret" not in str(live.messages + live.errors)


def test_a_sound_at_the_microphone_reaches_a_subscriber_with_its_direction(virtual_mic, tmp_path):
    wave = placed(smoke_alarm(3, rate=48_000), at=0.5, seconds=4, rate=48_000)
    path = write(tmp_path / "alarm.wav", stereo(wave, 70, rate=48_000), 48_000)
    endpoint = free_endpoint()
    words = (
        "--device",
        "virtual",
        "--spacing",
        0.04,
        "--publish",
        endpoint,
        "--wait-subscribers",
        1,
    )
    with (
        subscribe("smoke_alarm", connect=endpoint, timeout=PATIENCE_S) as messages,
        Running("live", *words, env=virtual_mic.env) as live,
    ):
        live.next(state="listening")
        virtual_mic.play(path)
        on = next(messages)
        assert 0 < age_s(on) < PATIENCE_S
        off = next(messages)
        assert live.stop(signal.SIGINT) == 0
    assert (on["state"], on["mode"], on["source"]) == ("on", "live", "virtual_mic")
    assert off["duration"] == pytest.approx(2.5, abs=0.5) and off["reason"] == "ended"
    assert off["delay_us"] == pytest.approx(70, abs=15)
    assert live.messages[-1]["state"] == "stopped"


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_microphone_comes_back(live, virtual_mic, drone, fault):
    virtual_mic.play(drone)
    with live("--device", "virtual_mic", env=virtual_mic.env) as running:
        survive(fault, running, virtual_mic, lambda: fault == "kill" and virtual_mic.play(drone))


def test_a_longer_gathering_takes_no_shorter_a_silence_for_a_loss(live, virtual_mic):
    with live("--device", "virtual_mic", "--gather", 1, env=virtual_mic.env) as running:
        running.next(time=2)
        virtual_mic.freeze()
        assert running.next(state="source_lost")["dropped_s"] > 2.6


def test_a_suspended_process_keeps_true_time(live, virtual_mic):
    with live("--device", "virtual_mic", env=virtual_mic.env) as running:
        before = running.next(time=1)
        os.killpg(running.process.pid, signal.SIGSTOP)
        time.sleep(3)
        os.killpg(running.process.pid, signal.SIGCONT)
        after = running.next(time=7)
    assert after["time"] - before["time"] == pytest.approx(age_s(before) - age_s(after), abs=0.7)


def test_a_frozen_sound_server_does_not_hold_up_a_shutdown(live, virtual_mic):
    with live(env=virtual_mic.env) as running:
        running.next(state="listening")
        virtual_mic.freeze()
        assert running.stop(signal.SIGINT) == 0 and running.messages[-1]["state"] == "stopped"


def test_an_absent_device_is_an_error_unless_it_is_waited_for(live):
    with VirtualMic() as mic:
        words = ("--device", "virtual_mic")
        assert_refused(run("live", "--no-publish", *words, env=mic.env), "error: ")
        with live(*words, "--wait-device", env=mic.env) as running:
            running.next(state="source_lost")
            mic.start()
            running.next(state="listening")
            running.next(state="no_signal")


def test_devices_lists_inputs_and_record_saves_examples(virtual_mic, drone, tmp_path):
    env, folder = virtual_mic.env, tmp_path / "kettle"
    number = run("devices", env=env).stdout.split("virtual_mic")[0].split()[-1]
    muted = run("record", folder, "--seconds", 0.3, env=env)
    assert muted.returncode == 1 and "only zeros" in muted.stderr
    assert_refused(run("live", "--no-publish", "--device", 99, env=env), "'99'", "virtual_mic")
    virtual_mic.play(drone)
    assert "-26 dBFS" in run("devices", "--levels", env=env).stdout.replace("-25", "-26").replace(
        "-27", "-26"
    )
    run("record", folder, "--seconds", 0.5, "--count", 2, "--device", number, env=env)
    clips = [soundfile.read(path) for path in folder.iterdir()]
    assert [audio.shape for audio, rate in clips] == [(clips[0][1] // 2, 2)] * 2
    assert clips[0][0].std() == pytest.approx(0.05, rel=0.4)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
@pytest.mark.parametrize("kind", [HttpRadio, Camera])
def test_a_stream_comes_back(live, drone, kind, fault):
    with kind(drone) as source, live("--input", source.start().url) as running:
        survive(fault, running, source)


def test_live_ends_cleanly_while_many_cameras_are_being_read(live, drone, tmp_path):
    with Camera(drone) as camera:
        url = camera.start().url
        tables = [f'[[source]]\nname = "{number}"\ninput = "{url}"\n' for number in range(30)]
        (tmp_path / "many.toml").write_text("".join(tables))
        for _ in range(3):
            with live("--config", tmp_path / "many.toml") as running:
                running.next(state="on")
                assert running.stop() == 0


def test_a_camera_without_sound_ends_in_one_line_even_when_waited_for(drone):
    with Camera(drone, codec="mpeg4") as camera:
        result = run("live", "--no-publish", "--wait-device", "--input", camera.start().url)
    assert_refused(result, "has no audio track")


def test_a_password_works_as_pasted_and_shows_nowhere(live, drone, tmp_path):
    with HttpRadio(drone, password="p@ss/s3cret#1") as radio:
        wrong = run("live", "--no-publish", "--input", radio.start().url.replace("#1", "#2"))
        assert_refused(wrong, "401")
        with live("--input", radio.url, "--clips", tmp_path, "--log", tmp_path / "log") as running:
            assert running.next(state="on")["source"] == f"http://127.0.0.1:{radio.port}"
            running.stop()
    written = str(list(tmp_path.rglob("*.wav"))) + (tmp_path / "log").read_text()
    assert "low/" in written and "s3cret" not in written + wrong.stderr


def test_each_of_many_sources_has_its_own_settings_and_none_holds_up_another(live, drone, tmp_path):
    with HttpRadio(drone) as first, HttpRadio(drone) as second:
        (tmp_path / "home.toml").write_text(f"""
            spacing = 0.2
            [[source]]
            name = "yard"
            input = "{first.start().url}"
            [[source]]
            name = "hall"
            input = "{second.start().url}"
            channels = [2, 1]
            [[source]]
            name = "attic"
            input = "{second.url}"
            labels = ["high"]
            [[source]]
            name = "shed"
            input = "http://127.0.0.1:{free_port()}/"
        """)
        with live("--config", tmp_path / "home.toml") as running:
            running.next(state="on")
            running.next(state="on")
            first.freeze()
            running.next(source="yard", state="source_lost")
            assert running.next(source="hall", type="status")["active"]
            running.stop()
    offs = {m["source"]: m for m in events_in(running.messages) if m["state"] == "off"}
    assert {name: (off["reason"], round(off["azimuth_deg"])) for name, off in offs.items()} == {
        "yard": ("source_lost", 25),
        "hall": ("shutdown", -25),
    }
    assert_paired(running.messages)


@pytest.mark.parametrize("form", ["raw", "wav", "mp3", "adts"])
def test_standard_input_is_read_to_its_end(toy_path, tmp_path, form):
    audio, path = burst(at=1, length=2), tmp_path / "sound"
    if form == "raw":
        path.write_bytes(pcm(audio) + b"\0")
    else:
        encode(path, audio, RATE, {"wav": "pcm_s16le", "adts": "aac"}.get(form, form), form=form)
    words = RAW if form == "raw" else RAW[:2]
    with path.open("rb") as file:
        result = run("live", "--model", toy_path, "--no-publish", "--json", *words, stdin=file)
    on, off = events_in(messages_of(result))
    assert (result.returncode, result.stderr, off["reason"]) == (0, "", "end_of_input")
    assert (on["time"], off["time"]) == pytest.approx((1, 3), abs=0.13)


def test_raw_pcm_without_its_format_is_refused_with_the_options(tmp_path):
    (tmp_path / "raw").write_bytes(pcm(np.zeros(RATE)))
    with (tmp_path / "raw").open("rb") as file:
        assert_refused(run("live", "--no-publish", "--input", "-", stdin=file), "--rate")
    assert_refused(run("live", *RAW[:4]), "--input-channels")


def test_unread_output_holds_up_neither_detection_nor_shutdown(toy_path):
    endpoint = free_endpoint()
    words = ("live", "--model", toy_path, "--json", "--publish", endpoint, "--wait-subscribers", 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subscribe("high", connect=endpoint, timeout=PATIENCE_S) as messages,
        subprocess.Popen([*COMMAND, *map(str, words + RAW)], **pipes) as process,
    ):
        process.stdin.write(pcm(burst()) * 200 + pcm(burst("high")))
        process.stdin.flush()
        on = next(messages)
        process.terminate()
        assert process.wait(PATIENCE_S) == 0 and on["time"] == 601
