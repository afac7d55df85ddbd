import zlib

import numpy as np
import pytest
import soundfile


@pytest.fixture
def make(tmp_path):
    """Writes 6 s of noise, different for each name, and text files; returns the folder."""

    def write(*recordings, texts=None):
        for name in (*recordings, *(texts or {})):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        for name in recordings:
            noise = np.random.default_rng(zlib.crc32(name.encode())).uniform(-0.1, 0.1, 48000)
            soundfile.write(tmp_path / name, noise, 8000)
        for name, text in (texts or {}).items():
            (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path

    return write
