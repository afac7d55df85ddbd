"""Opens a folder of labelled recordings."""

from pathlib import Path

from offline.data.dataset import Dataset
from offline.data.options import DataOptions


def open_dataset(
    folder: Path, options: DataOptions | None = None, *, need_audio: bool = True
) -> Dataset:
    """Recognises the layout, reads the labels and checks them against the audio.

    With `need_audio=False`, a recording whose audio is absent stays in, with `audio=None`.
    """
    raise NotImplementedError
