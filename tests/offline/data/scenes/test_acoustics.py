import numpy as np
from scipy import signal

from offline.data.scenes import acoustics


def test_filtering_in_blocks_equals_plain_convolution():
    rng = np.random.default_rng(0)
    audio = rng.standard_normal((40_001, 2), np.float32)
    microphone = acoustics.microphone_response(rng, 16_000)
    room = acoustics.room_response(rng, 2, 16_000)
    plain = signal.fftconvolve(signal.fftconvolve(audio, microphone, axes=0), room, axes=0)
    assert np.allclose(acoustics.filtered(audio, [microphone, room]), plain[:40_001], atol=1e-4)


def test_a_microphone_delays_an_onset_by_under_two_milliseconds():
    rng = np.random.default_rng(0)
    for _ in range(30):
        assert np.abs(acoustics.microphone_response(rng, 16_000)).argmax() < 32
