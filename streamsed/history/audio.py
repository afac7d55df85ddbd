"""A history's audio files, which only their owner can read."""

import io
import os
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from streamsed.audio.samples import Samples
from streamsed.system.errors import StreamsedError
from streamsed.system.files import PRIVATE_FOLDER, atomic_path

MAX_CHANNELS = 8  # FLAC's


def audio_path(folder: Path, event_id: int) -> Path:
    """Made of a number, so no text in the database can lead out of `folder`."""
    return folder / "audio" / f"{event_id // 1000:04d}" / f"{event_id:07d}.flac"


def encoded(samples: NDArray[np.int16], sample_rate: int) -> bytes:
    content = io.BytesIO()
    # FLAC's headers hold a rate over 65535 Hz only in tens.
    rate = sample_rate if sample_rate < 1 << 16 else round(sample_rate, -1)
    soundfile.write(content, samples[:, :MAX_CHANNELS], rate, "PCM_16", format="FLAC")
    return content.getvalue()


def read_audio(path: Path) -> tuple[Samples, int]:
    try:
        samples, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError:
        raise StreamsedError(f"{path}: missing or damaged") from None
    return samples, sample_rate


def write_private(path: Path, content: bytes) -> None:
    """Whole and on the disk when this returns."""
    path.parent.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
    with atomic_path(path, private=True) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
