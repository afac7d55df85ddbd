"""Cuts a file into the windows that a classifier reads, however long the file is."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from offline.bits.inputs import Pcm, quantise
from offline.bits.settings import InputSettings
from offline.data.audio import read_blocks
from streamsed.audio.samples import Floats, Samples
from streamsed.system.errors import StreamsedError

logger = logging.getLogger(__name__)

# Lossy codecs overshoot full scale a little, which is not worth a warning.
_LOUDEST_OVERSHOOT = 2


@dataclass(frozen=True)
class Window:
    """`fresh_length` counts the samples that are neither padding nor in the window before."""

    pcm: Pcm
    fresh_length: int
    padded: bool = False


def read_windows(path: Path, settings: InputSettings) -> Iterator[Window]:
    """A short file is padded. A longer one's last window ends where the file does."""
    length = settings.window_length
    previous, held, warned = None, None, False
    for block in read_blocks(path, settings.sample_rate):
        if not warned and (warned := np.abs(block).max(initial=0) > _LOUDEST_OVERSHOOT):
            logger.warning("%s: samples far past full scale are clipped to 16 bits", path)
        held = block if held is None else np.concatenate([held, block])
        while len(held) >= length:
            previous, held = held[:length], held[length:]
            yield Window(quantise(mono(previous)), length)
    if held is None or not len(held):
        if previous is None:
            raise StreamsedError(f"{path}: the recording is empty")
    elif previous is None:
        yield Window(_padded(quantise(mono(held)), settings), len(held), padded=True)
    else:
        yield Window(quantise(mono(np.concatenate([previous, held])[-length:])), len(held))


def mono(samples: Samples) -> Floats:
    """The mean of the channels, or the loudest one where the mean would lose most of it.

    That is so beside a dead channel, and for channels in opposite phase.
    """
    if samples.shape[1] == 1:
        return samples[:, 0]
    mean: Floats = samples.mean(axis=1)
    powers = samples.var(axis=0)
    return mean if 3 * mean.var() >= powers.max() else samples[:, powers.argmax()]


def _padded(pcm: Pcm, settings: InputSettings) -> Pcm:
    """An utterance gets the paper's zeros. Music and speech repeat, as silence sounds like a pause.

    With zeros, the CNN-BiGRU is at chance on the first 3 s of files that it otherwise gets right.
    """
    if settings.network == "cnn-lstm":
        return np.pad(pcm, (0, settings.window_length - len(pcm)))
    return np.resize(pcm, settings.window_length)
