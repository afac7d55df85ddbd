"""Names for the arrays that pass between stages."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Samples = NDArray[np.float32]  # (samples, channels), full scale at ±1
Spectra = NDArray[np.complex64]  # (frames, channels, bins)
