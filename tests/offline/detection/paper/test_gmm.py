import librosa
import numpy as np

from offline.detection.paper.gmm import mfcc_with_deltas


def test_the_baselines_features_equal_librosas():
    log_mel = np.random.default_rng(0).normal(-8, 3, (30, 40)).astype(np.float32)
    static = librosa.feature.mfcc(S=log_mel.T, n_mfcc=21)[1:]
    deltas = [librosa.feature.delta(static, order=order, mode="nearest") for order in (1, 2)]
    np.testing.assert_allclose(mfcc_with_deltas(log_mel).T, np.vstack([static, *deltas]), atol=1e-4)
