"""What the benchmarks listen to."""

import numpy as np
import soxr

from benchmarks.model_card.mixing import OVERLAPPING
from offline.data.audio import read_mono
from offline.data.clip_list import read_clip_list
from offline.data.scenes import SceneMixer, prepare_clip
from offline.detection.everyday.settings import Recipe
from offline.detection.everyday.validation import QUIET_ROOM, QUIET_ROOM_DBFS
from offline.training.configs import find_config
from streamsed.audio import demo
from tests.signals import RATE, noise, stereo

CLIPS, ROOMS = 200, 30
SETTINGS = OVERLAPPING.model_copy(update={"duration_s": 10})


def some(data, split, count):
    """Of the bundled model's recordings, as (samples, 1) at RATE."""
    recordings = read_clip_list(
        Recipe.read(find_config("everyday")).clips, data, [split]
    ).recordings
    chosen = np.random.default_rng(0).permutation(len(recordings))[:count]
    return [read_mono(recordings[at].path)[: 30 * RATE] for at in chosen]


def busy(data, seconds):
    """Two or three real clips in every ten seconds. Without `data`, the demo's sounds."""
    if data is None:
        return np.resize(demo.scene()[:, 0], seconds * RATE)
    clips = [prepare_clip(each, 0) for each in some(data, "test", min(CLIPS, seconds // 4))]
    mixer = SceneMixer(list(filter(None, clips)), classes=1, settings=SETTINGS)
    rng = np.random.default_rng(0)
    return np.concatenate([mixer.scene(rng).audio[:, 0] for _ in range(seconds // 10)])


def real_rooms(data):
    """Homes in which nothing much happens, at the level of a quiet room."""
    rooms = [each[:, 0] / each.std() for each in some(data, QUIET_ROOM, ROOMS)]
    return np.concatenate(rooms) * np.float32(10 ** (QUIET_ROOM_DBFS / 20))


def on_microphones(wave, rate, channels=2):
    """Each is a little later than the next, and has a hiss of its own."""
    heard = np.stack([stereo(wave, 70 * number)[:, 0] for number in range(channels)], axis=1)
    heard = soxr.resample(heard, RATE, rate)
    return heard + np.random.default_rng(0).standard_normal(heard.shape, np.float32) * 2e-4


def quiet(seconds):
    """Steady pink noise, at the level of a quiet room."""
    spectrum = np.fft.rfft(noise(seconds))
    wave = np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)).clip(20 * seconds)))
    return (wave / wave.std() * 10 ** (QUIET_ROOM_DBFS / 20)).astype(np.float32)
