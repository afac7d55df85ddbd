"""The arrays that pass between stages."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Samples = NDArray[np.float32]  # (samples, channels), full scale at ±1
Spectra = NDArray[np.complex64]  # (frames, channels, bins)


def to_int16(samples: Samples) -> NDArray[np.int16]:
    scaled: NDArray[np.int16] = np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
    return scaled
