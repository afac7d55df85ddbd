"""What the network learns from the teacher, one window of a scene at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

WINDOW_STEPS = 50
# A target outlasts its sound by this much, so these steps still speak of the window before.
SPILL_STEPS = 5
EMBEDDING_WEIGHT = 10
OPINION_WEIGHT = 1.5


class Lesson(NamedTuple):
    loss: Tensor
    opinion: Tensor  # (scenes, steps, classes): how likely the teacher finds each class there


class Distillation(nn.Module):
    """Two heads that serve only in training.

    The probe learns to read our classes off the teacher, which knows AudioSet's. It generalises
    from a few clips as the small network cannot, so its opinion becomes a soft target. The mimic
    makes the network's embedding predict all that the teacher says.
    """

    outputs: Tensor

    def __init__(
        self, outputs: Sequence[list[int]], *, student_size: int, tag_count: int, teacher_size: int
    ) -> None:
        super().__init__()
        widest = max(map(len, outputs))
        padded = torch.tensor([(each * widest)[:widest] for each in outputs])
        self.register_buffer("outputs", padded, persistent=False)
        self._tag_count, size = tag_count, tag_count + teacher_size
        self.standardise = nn.BatchNorm1d(size, affine=False, momentum=0.01)
        self.probe = nn.Linear(size, len(outputs))
        self.mimic = nn.Sequential(
            nn.Linear(2 * student_size, 640), nn.ReLU(), nn.Linear(640, size)
        )
        nn.init.zeros_(self.probe.weight)

    def forward(
        self, heard: Tensor, logits: Tensor, embedding: Tensor, targets: Tensor, weights: Tensor
    ) -> Lesson:
        """`heard` is the teacher's logits and embedding for each window of each scene; the rest is
        (scenes, steps, ...)."""
        tags = heard[:, : self._tag_count]
        standard = self.standardise(heard)
        named = tags[:, self.outputs].amax(dim=2)
        # Scaled down, as hundreds of correlated inputs would swing the sum at every update.
        probed = named + 0.1 * self.probe(standard) + 0.9 * self.probe.bias
        present = _windows(targets).amax(dim=1)
        # Labels are not exhaustive: what the teacher plainly hears is no negative.
        known = torch.maximum(present, _windows(weights).amin(dim=1) * (named < -1))
        probe_loss = _cross_entropy(probed, present, known)

        opinion = probed.detach().sigmoid()
        ours = _windows(logits)
        peak = (ours * ours.detach().softmax(dim=1)).sum(dim=1)
        opinion_loss = _cross_entropy(peak, opinion, None)

        steps = _windows(embedding)
        copy = self.mimic(torch.cat([steps.mean(dim=1), steps.amax(dim=1)], dim=1))
        # The offset starts the mimic where nearly every tag is.
        tag_loss = _cross_entropy(copy[:, : self._tag_count] - 7, tags.sigmoid(), None)
        embedding_loss = mse_loss(copy[:, self._tag_count :], standard[:, self._tag_count :])

        loss = probe_loss + OPINION_WEIGHT * opinion_loss + tag_loss
        loss = loss + EMBEDDING_WEIGHT * embedding_loss
        return Lesson(loss, opinion.repeat_interleave(WINDOW_STEPS, dim=0).view_as(logits))


def _windows(steps: Tensor) -> Tensor:
    return steps.reshape(-1, WINDOW_STEPS, steps.shape[2])[:, SPILL_STEPS:]


def _cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / len(logits)
