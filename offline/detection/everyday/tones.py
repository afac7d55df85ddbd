"""Generated smoke alarms and doorbells, of which there are few recordings, and mere beeps."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from offline.detection.everyday.corpus import SAMPLE_RATE, Row, Sound

Wave = NDArray[np.float64]
DURATION_S = 5
TIME_S = np.arange(DURATION_S * SAMPLE_RATE) / SAMPLE_RATE
HIGHEST_HZ = 7_800
BAR_MODES = (1, 2.76, 5.4, 8.93)  # of a struck metal bar with free ends
CHIMES = ((0, -4), (0, -4), (0, -3), (0, -5), (0, -4, 0, -4), (0, -4, -7), (0, -4, -2, -9))


def generated_sounds(count: int) -> Iterator[Sound]:
    """`count` of each kind, always the same ones."""
    rng = np.random.default_rng(0)
    for number in range(count):
        for label, make in ("smoke_alarm", _smoke_alarm), ("doorbell", _doorbell), ("", _beep):
            wave = make(rng)
            audio = (wave / (2 * np.abs(wave).max())).astype(np.float16)[:, None]
            yield Sound(Row(f"generated/{label}{number}", "train", label, DURATION_S), audio)


def _smoke_alarm(rng: np.random.Generator) -> Wave:
    """A sounder near 3 kHz, mostly in ISO 8201's three pulses and a pause."""
    pulse_s = rng.uniform(0.08, 0.4)
    three = [rng.uniform(0.45, 0.62), rng.uniform(0.2, 0.52)] * 3 + [0, 1]
    rhythms = [
        three,
        three,
        three,
        [0.1, 0.1] * 4 + [0, 1.5],
        [pulse_s, pulse_s * rng.uniform(0.3, 1)],
    ]
    switch = _switch(rhythms[rng.integers(len(rhythms))])
    hz = np.full_like(TIME_S, rng.triangular(2_450, 3_200, 3_750))
    kind = rng.choice(["pure", "rough", "horn", "sweep", "low"], p=[0.35, 0.3, 0.18, 0.1, 0.07])
    if kind == "low":  # the square wave that wakes the hard of hearing
        odd = np.arange(1, 15, 2)[:, None]
        square: Wave = (np.sin(2 * np.pi * 520 * odd * TIME_S) / odd).sum(axis=0)
        return square * _switch(three)
    if kind == "horn":  # a buzz, through the sounder's resonance
        partials = np.arange(1, 31) * rng.uniform(200, 560)
        partials = partials[partials < HIGHEST_HZ]
        levels = rng.uniform(0.3, 1, len(partials))
        levels /= 1 + ((partials - hz[0]) / rng.uniform(150, 900)) ** 2
        phases = 2 * np.pi * (np.outer(partials, TIME_S) + rng.random((len(partials), 1)))
        horn: Wave = levels @ np.sin(phases)
        return horn * _switch(three)
    if kind == "sweep":
        hz *= 1 - rng.uniform(0.08, 0.25) * (1 - TIME_S * rng.uniform(2, 8) % 1)
        return _harmonics(rng, hz, slope=rng.uniform(1.5, 5))
    flutter = TIME_S * rng.uniform(25, 130) % 1
    hz *= 1 + rng.uniform(0, 0.12 if kind == "rough" else 0.008) * (flutter - 0.5)
    if kind == "rough":
        switch *= 1 - rng.random() * flutter
    return _harmonics(rng, hz, slope=rng.uniform(1.5, 6)) * switch


def _doorbell(rng: np.random.Generator) -> Wave:
    """Falling notes, from struck bars or from a chip."""
    modes = (BAR_MODES, BAR_MODES, (1, 3, 5, 7), (1, 2, 3, 4))[rng.integers(4)]
    levels = [1, *rng.random(3) ** 2]
    first_hz, beat_s, ring_s = rng.uniform([520, 0.25, 0.25], [1_100, 0.9, 1.2])
    wave = np.zeros_like(TIME_S)
    for beat, semitones in enumerate(CHIMES[rng.integers(len(CHIMES))]):
        note = wave[round(beat * beat_s * SAMPLE_RATE) :]
        time_s = TIME_S[: len(note)]
        note += rng.normal(0, rng.uniform(0, 0.3), len(note)) * np.exp(-120 * time_s)
        for mode, level in zip(modes, levels, strict=True):
            if (hz := first_hz * mode * 2 ** (semitones / 12)) < HIGHEST_HZ:
                decay = np.exp(-time_s / ring_s * mode ** rng.uniform(0, 0.8))
                note += level * decay * np.sin(2 * np.pi * hz * time_s)
    return wave


def _beep(rng: np.random.Generator) -> Wave:
    """An appliance: a blip as high as an alarm, or a lower tone that pulses or drones."""
    if rng.random() < 0.3:
        hz = rng.uniform(2_400, 4_500)
        rhythm = [rng.uniform(0.03, 0.15), 0.1] * int(rng.integers(1, 3)) + [0, DURATION_S]
    else:
        hz = 50 * 48 ** rng.random()
        rhythm = [rng.uniform(0.04, 0.7), rng.uniform(0.1, 0.8)] * int(rng.integers(1, 4)) + [0, 3]
        rhythm = rhythm if rng.random() < 0.6 else [DURATION_S, 0]
    return _harmonics(rng, np.full_like(TIME_S, hz), slope=rng.uniform(0.8, 4)) * _switch(rhythm)


def _harmonics(rng: np.random.Generator, hz: Wave, *, slope: float) -> Wave:
    phase = np.cumsum(hz) * (2 * np.pi / SAMPLE_RATE)
    orders = np.arange(1, min(HIGHEST_HZ // hz.max(), 24) + 1)
    levels = rng.uniform(0.2, 1, len(orders)) * orders**-slope
    wave: Wave = levels @ np.sin(np.outer(orders, phase))
    return wave


def _switch(rhythm_s: Sequence[float]) -> Wave:
    """Repeats durations that are on and off by turns, with edges of 3 ms."""
    ends_s = np.cumsum(rhythm_s)
    on = ends_s.searchsorted(TIME_S % ends_s[-1], "right") % 2 == 0
    return np.convolve(on, np.full(48, 1 / 48), "same")
