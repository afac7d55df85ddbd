"""Where sounds are compared: a network's embedding, whitened, with examples of real alerts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from streamsed.audio.samples import Floats
from streamsed.detection.detector import Detector
from streamsed.model import BUNDLED_MODEL, Model
from streamsed.system.files import atomic_path
from streamsed.system.receipts import file_hash

# One for each network that was ever bundled, since users' models are built on them.
SPACES = BUNDLED_MODEL.with_name("spaces")
RATE, PROBE_SOUNDS, STAND_IN_SOUNDS = 16_000, 2, 150
SAME_PROBE = 0.99  # two kinds of processor round an embedding differently
SHRINKAGE, MAX_WIDTH = 0.3, 256
QUANTUM = 1 / 32  # of a stored example's values, which are near 1 / 16
# The network has no output for these, and hears them as the beeps that they are.
STAND_INS = {"co_alarm": "smoke_alarm", "low_battery": "smoke_alarm"}


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-9))
    return scaled


@dataclass(frozen=True, kw_only=True, eq=False)
class Space:
    """Attributes:
    network: Names the space. Prints of different ones can't be compared.
    probe: What the network makes of a fixed signal, by which a model finds its space.
    mean, whitening: `(embedding - mean) @ whitening` spreads everyday sound evenly.
    alerts: By label, (steps, width) of real ones: whitened, and of length 1.
    """

    network: str
    probe: Floats
    mean: Floats
    whitening: Floats
    alerts: Mapping[str, Floats] = field(default_factory=dict)
    _centred: dict[str, tuple[Floats, Floats]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for label, steps in self.alerts.items():
            self._centred[label] = (centre := steps.mean(axis=0)), unit(steps - centre)

    def whiten(self, embedding: Floats) -> Floats:
        return (embedding - self.mean) @ self.whitening

    def centre(self, label: str) -> Floats | None:
        """What real alerts of this label have in common."""
        return self._centred.get(STAND_INS.get(label, label), (None,))[0]

    def references(self, label: str) -> Floats | None:
        """Prints of real alerts of this label."""
        return self._centred.get(STAND_INS.get(label, label), (None, None))[1]

    def prints(self, label: str, whitened: Floats) -> Floats:
        """Vectors of length 1 that leave out what all sounds of the label share."""
        centre = self.centre(label)
        return unit(whitened) if centre is None else unit(unit(whitened) - centre)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            codes, labels = stored["codes"].astype(np.float32), stored["labels"]
            return cls(
                network=path.stem,
                probe=stored["probe"],
                mean=stored["mean"],
                whitening=stored["whitening"].astype(np.float32),
                alerts={label: unit(codes[labels == label]) for label in set(labels.tolist())},
            )

    def save(self, folder: Path) -> Path:
        steps = np.concatenate(list(self.alerts.values()))
        with atomic_path(path := folder / f"{self.network}.npz") as partial:
            np.savez_compressed(
                partial,
                probe=self.probe,
                mean=self.mean,
                whitening=self.whitening.astype(np.float16),
                codes=np.rint(steps / QUANTUM).astype(np.int8),
                labels=[label for label, own in self.alerts.items() for _ in own],
            )
        return path


@lru_cache(maxsize=2)
def space_of(model: Model) -> Space:
    """The one that ships for the model's network, or else one measured on generated sounds."""
    probe = probe_of(model)
    for path in sorted(SPACES.glob("*.npz")):
        with np.load(path) as stored:
            if stored["probe"].shape == probe.shape and stored["probe"] @ probe > SAME_PROBE:
                return Space.load(path)
    steps = _embedded(model, STAND_IN_SOUNDS)
    variances, directions = np.linalg.eigh(np.cov(steps.T).reshape(steps.shape[1], -1))
    whitening = directions / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-12)
    return Space(
        network=file_hash(model.path)[:24],
        probe=probe,
        mean=steps.mean(axis=0),
        whitening=whitening.astype(np.float32),
    )


def probe_of(model: Model) -> Floats:
    return unit(_embedded(model, PROBE_SOUNDS)[::4].ravel())


def _embedded(model: Model, sounds: int) -> Floats:
    """Steps of short tones and bands of noise, of any pitch and level, over a noise floor."""
    draw, length = np.random.RandomState(0), RATE // 4  # the generator whose stream never changes
    time, octaves = np.arange(length) / RATE, np.log2(np.fft.rfftfreq(length, 1 / RATE) + 20)
    waves = []
    for number in range(sounds):
        octave, width, fading = draw.uniform((7, 0.1, 0), (12.5, 2, 20))
        band = np.exp(-np.square((octaves - octave) / width))
        wave = np.fft.irfft(np.fft.rfft(draw.normal(size=length)) * band)
        if number % 2:
            wave = np.tanh(4 * width * np.sin(2 * np.pi * 2**octave * time))
        level, floor = 10 ** draw.uniform((-3, -5), (-1, -3))
        waves.append(level * wave / wave.std() * np.exp(-fading * time))
        waves[-1] += draw.normal(0, floor, length)
    audio = np.concatenate(waves)
    detector = Detector(model, sample_rate=RATE, channels=2)
    detector.process(np.stack([audio, audio], axis=1))
    return detector.embedding
