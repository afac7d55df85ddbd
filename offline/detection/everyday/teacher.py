"""An AudioSet tagger that describes training scenes: an EfficientAT network, as an ONNX file.

Schmid, Koutini and Widmer, "Efficient Large-scale Audio Tagging via Transformer-to-CNN Knowledge
Distillation", 2023. The graph maps (batch, 1, 128, frames) to 527 logits and an embedding.
"""

from pathlib import Path

import numpy as np
import torch

from offline.detection.everyday.corpus import SAMPLE_RATE
from streamsed.arrays import Floats
from streamsed.errors import StreamsedError
from streamsed.runtime import open_session

AUDIOSET_CLASSES = 527
BANDS, FFT_LENGTH, FRAME_LENGTH, HOP_LENGTH = 128, 512, 400, 160


class Teacher:
    def __init__(self, path: Path) -> None:
        graph = path.read_bytes()
        self._window = torch.hann_window(FRAME_LENGTH, periodic=False)
        self._filters = torch.from_numpy(_filters())
        try:
            self._session = open_session(graph)
            self._input = self._session.get_inputs()[0].name
            logits, embedding = self(np.zeros((1, SAMPLE_RATE), np.float32))
        except Exception:  # onnxruntime's errors share no narrower base
            logits = embedding = np.empty((0, 0), np.float32)
        if logits.shape != (1, AUDIOSET_CLASSES):
            raise StreamsedError(f"{path}: not an EfficientAT network in one ONNX file")
        self.embedding_size = embedding.shape[1]

    def __call__(self, audio: Floats) -> tuple[Floats, Floats]:
        """(windows, samples) at 16 kHz -> AudioSet logits and an embedding for each window."""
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


def _filters() -> Floats:
    """The network's front end for 32 kHz audio, applied to the lower half of its spectrum.

    That is pre-emphasis, and Kaldi's mel bands up to 15 kHz, on frames of twice the samples.
    """
    hz = np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE)
    emphasis = np.abs(1 - 0.97 * np.exp(-2j * np.pi * hz / 32_000)) ** 2
    place = np.log1p(hz / 700) / np.log1p(15_000 / 700) * (BANDS + 1)
    triangles = np.maximum(0, 1 - np.abs(place - np.arange(1, BANDS + 1)[:, None]))
    filters: Floats = (4 * triangles * emphasis).astype(np.float32)
    return filters
