import numpy as np
import soxr

from offline.detection.everyday.copies import find_copies
from tests.offline.detection.everyday.recipes import sound


def chirps(seed):
    rng, time = np.random.default_rng(seed), np.arange(1600) / 16_000
    notes = np.sin(2 * np.pi * rng.uniform(200, 3500, (50, 1)) * time) * np.hanning(1600)
    return notes.reshape(-1, 1)


def named(name, audio):
    return sound(audio.astype(np.float16), name=name)


def test_a_quiet_noisy_excerpt_at_8_khz_is_found_and_its_like_is_not():
    known = [named(f"known{seed}", chirps(seed)) for seed in range(5)]
    excerpt = soxr.resample(soxr.resample(chirps(3)[12_345:45_000], 2, 1), 1, 2)
    copy = 0.05 * excerpt + np.random.default_rng(0).normal(0, 0.0005, excerpt.shape)
    new = [named("other", chirps(9)), named("copy", copy), named("silent", np.zeros((10, 1)))]
    assert [(a.recording.name, b.recording.name) for a, b in find_copies(new, known)] == [
        ("copy", "known3")
    ]
