import numpy as np
import pytest
import torch

from offline.detection.everyday.batches import draw_weights
from offline.detection.everyday.muon import orthogonalised
from offline.detection.everyday.tones import generated_sounds


@pytest.mark.parametrize("shape", [(20, 60), (60, 20)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix) @ right.T
    assert (sizes - torch.eye(20)).abs().max() < 0.35


def test_a_big_source_counts_for_the_root_of_its_size_and_a_share_is_kept():
    labels, sources = ["dog"] * 104 + [""], ["big"] * 100 + ["small"] * 5
    weights = draw_weights(labels, sources, [10] * 105, shares={"": 7})
    assert weights[:100].sum() / weights[100:104].sum() == pytest.approx(5)
    assert weights[-1] == pytest.approx(7)


def test_generated_smoke_alarms_peak_where_real_ones_do():
    sounds = list(generated_sounds(6))
    assert all(np.abs(each.audio).max() == 0.5 for each in sounds)
    for each in (each for each in sounds if each.row.label == "smoke_alarm"):
        hz = np.abs(np.fft.rfft(each.audio[:, 0].astype(float))).argmax() / each.row.seconds
        assert hz == 520 or 1_800 < hz < 4_200
