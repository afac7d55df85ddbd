"""`live`, on real PortAudio and on many streams."""

import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import datetime
from functools import partial
from unittest.mock import patch

import numpy as np

from benchmarks.watching import cpu_s, cycle, resident_mb, spread
from streamsed import Model
from streamsed.audio.microphone import Microphone
from streamsed.audio.source import Chunk
from streamsed.options import DetectionOptions
from streamsed.running.live import Input, listen
from streamsed.running.run import Run
from streamsed.sinks.zeromq import Publisher
from tests.processes import Running, free_endpoint, until
from tests.services import HttpRadio, VirtualMic
from tests.signals import write

DEVICE_RATE, STREAMS, LOOK_S = 48_000, 100, 10
SUBSCRIBER = """
import sys, time, streamsed
for m in streamsed.subscribe(connect=sys.argv[1], timeout=5):
    if m["state"] == "stopped": break
    if m["type"] == "event" and m.get("reason") != "shutdown": print(m["decided"], time.monotonic())
"""


def sound_file(folder):
    return write(folder / "played.wav", np.tile(cycle(DEVICE_RATE), (7, 1)), DEVICE_RATE)


def core_shares(pid):
    marks = [(cpu_s(pid), time.monotonic())]
    for _ in range(3):
        time.sleep(LOOK_S)
        marks.append((cpu_s(pid), time.monotonic()))
    used, passed = np.diff(marks, axis=0).T
    return used / passed


def live(yamnet, folder):
    # This device takes 48 kHz alone, so streamsed does the resampling.
    with VirtualMic(only_rate=DEVICE_RATE) as mic:
        words, starts = ("live", "--device", "virtual_mic", "--publish", free_endpoint()), []
        mic.start()
        for _ in range(5):
            began = time.monotonic()
            with Running(*words, env=mic.env) as running:
                running.next(state="listening")
                starts.append(time.monotonic() - began)
                running.stop()
        yield "Start to `listening`", spread(starts, " s"), ""
        mic.play(sound_file(folder))
        with Running(*words, env=mic.env) as running:
            running.next(time=2)
            shares = 100 * core_shares(running.process.pid)
            size_mb, own_mb = (resident_mb(running.process.pid, n) for n in ("VmRSS", "RssAnon"))
        yield "`live`, 48 kHz stereo, share of a core", spread(shares, "%", 1), ""
        figure = f"{size_mb:.0f} MB, of which {own_mb:.0f} MB is not libraries"
        yield "`live`, resident memory with the capture process", figure, ""


class Stamped(Microphone):
    """Notes when the audio callback had each stream time."""

    def connect(self):
        self.stamps, samples = [], 0
        for item in super().connect():
            if isinstance(item, Chunk):
                samples += item.lost + len(item.samples)
                self.stamps.append((samples / DEVICE_RATE, item.arrived))
            yield item


def latency(yamnet, folder):
    model, endpoint, stop = Model.load(), free_endpoint(), threading.Event()
    source = Stamped("virtual_mic", sample_rate=DEVICE_RATE, channels=2, block_s=model.info.step_s)
    options = DetectionOptions(threshold=0.05, hold=0)  # for many events
    with (
        VirtualMic() as mic,
        patch.dict(os.environ, mic.env),
        closing(Publisher(endpoint, patient=False, stop=stop)) as publisher,
        subprocess.Popen(
            [sys.executable, "-c", SUBSCRIBER, endpoint], stdout=subprocess.PIPE
        ) as sub,
    ):
        publisher.admit(1, grace_s=0)
        mic.start().play(sound_file(folder))
        threading.Timer(60, stop.set).start()
        listen(
            [Input(source, options)], model, Run([publisher], mode="live"), wait=False, stop=stop
        )
        decided, received = np.loadtxt(sub.stdout).T
    ends, arrivals = np.transpose(source.stamps)
    waits_ms = 1000 * (received - arrivals[np.searchsorted(ends, decided - 1e-6)])
    middle, top = np.percentile(waits_ms, [50, 99])
    figure = f"median {middle:.0f} ms, 99th percentile {top:.0f} ms, of {len(waits_ms)} events"
    yield "Audio callback to subscriber, 48 kHz device", figure, ""


def streams(yamnet, folder):
    with HttpRadio(write(folder / "mono.wav", cycle(16_000)[:, 0])) as radio:
        url = radio.start().url
        tables = [f'[[source]]\nname = "{number}"\ninput = "{url}"\n' for number in range(STREAMS)]
        (folder / "many.toml").write_text("".join(tables))
        words = ("live", "--config", folder / "many.toml", "--publish", free_endpoint())
        one_core = partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})
        with Running(*words, preexec_fn=one_core) as many:
            until(
                lambda: len({m["source"] for m in many.messages if m["state"] == "on"}) == STREAMS
            )
            settled = len(many.messages)
            shares, size_mb = core_shares(many.process.pid), resident_mb(many.process.pid)
            assert "source_lost" not in {each["state"] for each in many.messages[settled:]}
            newest = {m["source"]: m["utc"] for m in many.messages if m["type"] == "status"}
            age_s = time.time() - datetime.fromisoformat(min(newest.values())).timestamp()
    assert age_s < 1.5, f"a stream's last status is {age_s:.1f} s old, so it fell behind"
    figure = f"{spread(100 * shares, '%', 0)} of it, {size_mb:.0f} MB"
    yield f"`live` on {STREAMS} HTTP streams, 16 kHz mono, held to one core", figure, ""
