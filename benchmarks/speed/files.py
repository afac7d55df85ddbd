"""`replay` as a whole process."""

import os
import subprocess
import sys
import time

import numpy as np
import soundfile

from benchmarks.watching import CYCLE_S, cycle, spread
from tests.processes import COMMAND

REPLAY = [*COMMAND, "replay", "--no-publish"]


def long_file(path, minutes, *, rate=16_000, channels=1):
    path.parent.mkdir(exist_ok=True)
    audio = cycle(rate)[:, :channels]
    with soundfile.SoundFile(path, "w", rate, channels, "PCM_16") as file:
        for _ in range(minutes * 60 // CYCLE_S):
            file.write(audio)
    return path


def cost(*words):
    """CPU seconds, peak resident MB and wall seconds of a command."""
    began, quiet = time.monotonic(), subprocess.DEVNULL
    process = subprocess.Popen(list(map(str, words)), stdout=quiet, stderr=quiet)
    peak_kb = 0
    # Not the peak that wait4 reports, which starts from the size of this process.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
            peak_kb = next((int(n.split()[1]) for n in status if n.startswith("VmHWM")), peak_kb)
        time.sleep(0.02)
    process.returncode = ended[1]
    assert not ended[1], f"{words} failed"
    return ended[2].ru_utime + ended[2].ru_stime, peak_kb * 1.024e-3, time.monotonic() - began


def replay(yamnet, folder):
    path = long_file(folder / "mono.wav", 20)
    peer_words = (sys.executable, "-m", "benchmarks.speed.peers", yamnet, path)
    ours, peer = np.transpose([(cost(*REPLAY, path)[0], cost(*peer_words)[0]) for _ in range(3)])
    versus = f"YAMNet: {spread(peer, ' s')}, {np.median(peer) / np.median(ours):.2f} times ours"
    yield "`replay` of 20 minutes, 16 kHz mono, CPU time", spread(ours, " s"), versus
    path = long_file(folder / "stereo.wav", 20, rate=48_000, channels=2)
    cpu_s, peak_mb, _ = np.transpose([cost(*REPLAY, path) for _ in range(3)])
    yield "`replay`, 48 kHz stereo, times real time", spread(1200 / cpu_s, digits=0), ""
    yield "`replay`, 48 kHz stereo, peak resident memory", spread(peak_mb, " MB", 0), ""


def hours(yamnet, folder):
    for count in (1, 10):
        cpu_s, peak_mb, _ = cost(*REPLAY, long_file(folder / "long.wav", 60 * count))
        yield f"`replay` of {count} h, once", f"{cpu_s / count:.1f} s an hour, {peak_mb:.0f} MB", ""


def jobs(yamnet, folder):
    first = long_file(folder / "archive/0.wav", 10)
    for number in range(1, 16):
        os.link(first, first.with_stem(str(number)))
    words = (*REPLAY, first.parent, "--out", folder / "out", "--overwrite", "--jobs")
    gains = [cost(*words, 1)[2] / cost(*words, 2)[2] for _ in range(3)]
    yield "`--jobs 2` over `--jobs 1`, 16 files of 10 minutes", spread(gains, " times"), ""
