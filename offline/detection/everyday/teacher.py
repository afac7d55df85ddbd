"""AudioSet taggers that describe training scenes. Each is a file that the user brings."""

from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from offline.detection.everyday.corpus import SAMPLE_RATE
from streamsed.audio.samples import Floats
from streamsed.system.errors import StreamsedError
from streamsed.system.runtime import open_session

BANDS, FFT_LENGTH, FRAME_LENGTH, HOP_LENGTH = 128, 512, 400, 160


class Teacher(Protocol):
    column: str  # of the class table, which lists the tags of each of our labels
    tag_count: int

    def __call__(self, audio: Floats) -> tuple[Floats, Floats]:
        """(windows, samples) at 16 kHz -> the tags' logits and an embedding for each window."""


def open_teacher(path: Path) -> Teacher:
    graph = path.read_bytes()
    try:
        teacher: Teacher = Yamnet(graph) if path.suffix == ".tflite" else EfficientAt(graph)
        fits = teacher(np.zeros((1, SAMPLE_RATE), np.float32))[0].shape == (1, teacher.tag_count)
    except ImportError:
        raise StreamsedError("YAMNet as a teacher needs `pip install ai-edge-litert`") from None
    except Exception:  # neither runtime's errors share a narrower base
        fits = False
    if not fits:
        raise StreamsedError(f"{path}: neither EfficientAT in one ONNX file nor YAMNet in TFLite")
    return teacher


class EfficientAt:
    """Schmid, Koutini and Widmer's MobileNets (2023), as a graph that maps
    (batch, 1, 128, frames) to logits and an embedding."""

    column, tag_count = "audioset_outputs", 527

    def __init__(self, graph: bytes) -> None:
        self._window = torch.hann_window(FRAME_LENGTH, periodic=False)
        self._filters = torch.from_numpy(_filters())
        self._session = open_session(graph)
        self._input = self._session.get_inputs()[0].name

    def __call__(self, audio: Floats) -> tuple[Floats, Floats]:
        spectra = torch.stft(
            torch.from_numpy(audio),
            FFT_LENGTH,
            HOP_LENGTH,
            FRAME_LENGTH,
            self._window,
            return_complex=True,
        )
        energies = self._filters @ (spectra.real.square() + spectra.imag.square())
        features = ((energies + 1e-5).log() + 4.5) / 5
        logits, embedding = self._session.run(None, {self._input: features[:, None].numpy()})
        return logits, embedding


class Yamnet:
    """It hears 0.975 s, so it takes the first and the last part of each window."""

    column, tag_count = "yamnet_outputs", 521

    def __init__(self, graph: bytes) -> None:
        from offline.yamnet import WINDOW, OpenedYamnet

        self._network, self._parts = OpenedYamnet(graph), (slice(WINDOW), slice(-WINDOW, None))

    def __call__(self, audio: Floats) -> tuple[Floats, Floats]:
        heard = [self._network.describe(window[part]) for window in audio for part in self._parts]
        logits, embedding = (np.reshape(x, (len(audio), 2, -1)) for x in zip(*heard, strict=True))
        # Its logits run down to -79, where they no longer say how unlikely a tag is.
        return logits.max(axis=1).clip(-12), embedding.mean(axis=1)


def _filters() -> Floats:
    """EfficientAT's front end for 32 kHz audio, applied to the lower half of its spectrum.

    That is pre-emphasis, and Kaldi's mel bands up to 15 kHz, on frames of twice the samples.
    """
    hz = np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE)
    emphasis = np.abs(1 - 0.97 * np.exp(-2j * np.pi * hz / 32_000)) ** 2
    place = np.log1p(hz / 700) / np.log1p(15_000 / 700) * (BANDS + 1)
    triangles = np.maximum(0, 1 - np.abs(place - np.arange(1, BANDS + 1)[:, None]))
    filters: Floats = (4 * triangles * emphasis).astype(np.float32)
    return filters
