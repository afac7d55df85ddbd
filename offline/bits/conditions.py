"""Test audio as it might reach a trained model: quieter, or through MP3."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import av
import numpy as np

from streamsed.audio.decoder import Decoder
from streamsed.audio.samples import to_int16
from streamsed.bits.inputs import Pcm
from streamsed.bits.settings import FULL_SCALE

Condition = Literal["clean", "-6 dB", "-20 dB", "MP3"]

MP3_BIT_RATE = 32_000
MP3_RATES = (8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)


def degraded(pcm: Pcm, condition: Condition, *, sample_rate: int) -> Pcm:
    """(windows, samples) -> the same windows under `condition`, again in 16 bits."""
    if condition == "clean":
        return pcm
    if condition == "MP3":
        return _through_mp3(pcm, sample_rate)
    gain = np.float32(10 ** (float(condition.removesuffix(" dB")) / 20) / FULL_SCALE)
    return np.stack([to_int16(window * gain) for window in pcm])


def _through_mp3(pcm: Pcm, sample_rate: int) -> Pcm:
    """The windows go through as one file, whose header lets the decoder undo the codec's delay."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "windows.mp3")
        with av.open(path, "w") as container:
            stream = container.add_stream("mp3", rate=sample_rate)
            assert isinstance(stream, av.AudioStream)
            stream.layout, stream.bit_rate = "mono", MP3_BIT_RATE
            for number, window in enumerate(pcm):
                frame = av.AudioFrame.from_ndarray(window[None].copy(), "s16", "mono")
                frame.sample_rate, frame.pts = sample_rate, number * len(window)
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        with Decoder(path) as decoder:
            samples = np.concatenate([to_int16(block[:, 0]) for block in decoder.blocks()])
    return samples[: pcm.size].reshape(pcm.shape)
