"""Linear scorers of the new labels, one for each fold and one that ships, trained side by side."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import softplus

from offline.detection.own.bank import Bank
from offline.detection.own.folds import Folds
from offline.detection.own.lessons import Lessons
from offline.detection.own.takes import OFF, ON
from offline.training.checkpoint import History
from offline.training.loop import best_device, fit
from offline.training.schedule import Schedule
from streamsed.audio.samples import Floats

STEPS_PER_EPOCH, LEAST_ROWS, BANK_SCENES = 32, 16, 256
POSITIVE_WEIGHT, BANK_WEIGHT = 0.05, 2.0
# A sound's first steps are like many others'. Most of a row's loss goes to its best steps.
FOCUS, EVEN_SHARE = 2.0, 0.1
# Under one weight decay, a few bumps must be this high to have a say beside the embedding.
BUMPS, BUMP_HEIGHT = 12, 12


class Heads(nn.Module):
    """An extra feature is read as bumps over its range, so a middle value can count as well."""

    centres: Tensor
    widths: Tensor

    def __init__(self, lessons: Lessons, *, heads: int) -> None:
        super().__init__()
        self.shape = (heads, lessons.marks.shape[2])
        heard = lessons.extras[(lessons.marks == ON).any(axis=2)]
        low, high = np.quantile(heard, (0.02, 0.98), axis=0) if heard.size else np.zeros((2, 0))
        margin = np.maximum(high - low, 8) / 4  # at least two samples of delay either side
        centres = np.linspace(low - margin, high + margin, BUMPS, axis=1, dtype=np.float32)
        self.register_buffer("centres", torch.from_numpy(centres))
        self.register_buffer("widths", torch.from_numpy(centres[:, 1:2] - centres[:, :1]))
        inputs = lessons.embedding.shape[2] + centres.size
        self.weight = nn.Parameter(torch.zeros(inputs, self.shape[0] * self.shape[1]))
        self.bias = nn.Parameter(torch.full((self.weight.shape[1],), -4.0))

    def forward(self, embedding: Tensor, extras: Tensor) -> Tensor:
        """(..., size), whitened, and (..., extras) -> logits (..., heads, labels)."""
        inputs = (
            torch.cat([embedding, self.bumps(extras)], -1) if self.centres.numel() else embedding
        )
        return (inputs @ self.weight + self.bias).reshape(*inputs.shape[:-1], *self.shape)

    def bumps(self, extras: Tensor) -> Tensor:
        """(batch, steps, extras) -> (batch, steps, extras * BUMPS)."""
        distances = (extras[..., None] - self.centres) / self.widths
        return BUMP_HEIGHT * torch.exp(-distances.square()).flatten(2)

    def logits(self, embedding: NDArray[np.floating], extras: Floats, head: int) -> Floats:
        """(rows, steps, ...) -> one head's (rows, steps, labels)."""
        with torch.no_grad():
            pieces = [
                self(*(_tensor(a[at : at + 256], "cpu") for a in (embedding, extras)))[:, :, head]
                for at in range(0, max(1, len(embedding)), 256)
            ]
        logits: Floats = torch.cat(pieces).numpy()
        return logits


def borrowed_extras(lessons: Lessons, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Extra features for the bank, which has none: the new sounds', so that place is not enough."""
    heard = lessons.extras[(lessons.marks == ON).any(axis=2)]
    borrowed: Floats = heard[rng.integers(len(heard), size=shape)]
    return borrowed


def train_heads(
    lessons: Lessons,
    bank: Bank,
    folds: Folds,
    *,
    unlike: NDArray[np.bool],
    schedule: Schedule,
    seed: int,
    checkpoint: Path,
    on_epoch: Callable[[History], None] | None,
) -> Heads:
    """`unlike` is (bank scenes, labels): false where the bank holds the label's own sound."""
    heads, device = Heads(lessons, heads=folds.count + 1), best_device()
    learners = folds.learners(lessons.folds)
    pool = np.flatnonzero(learners.any(axis=1))
    bank_learners = folds.of_bank(len(unlike))[:, None] != np.arange(folds.count + 1)
    # A label counts the same however seldom it is heard.
    rows_with = learners.T.astype(np.float32) @ (lessons.marks == ON).any(axis=1)
    rarity = _tensor(len(pool) / np.maximum(rows_with, 1), device)
    batch_size = max(LEAST_ROWS, len(pool) // STEPS_PER_EPOCH)

    def losses(rng: np.random.Generator) -> Iterator[Tensor]:
        bank_extras = borrowed_extras(lessons, bank.scenes.shape[:2], rng)
        while True:
            rows, drawn = rng.choice(pool, batch_size), rng.integers(len(unlike), size=BANK_SCENES)
            logits = heads(*(_tensor(a[rows], device) for a in (lessons.embedding, lessons.extras)))
            marks, learns = lessons.marks[rows][:, :, None], learners[rows][:, None, :, None]
            on, off = (_tensor((marks == mark) & learns, device) for mark in (ON, OFF))
            best = (FOCUS * logits.detach() - 1e4 * (1 - on)).softmax(dim=1) * on
            shares = torch.lerp(best, on / on.sum(dim=1, keepdim=True).clamp(min=1), EVEN_SHARE)
            misses = (softplus(-logits) * shares).sum(dim=1).mean(dim=0) * rarity
            false = (softplus(logits) * off).mean(dim=(0, 1))

            logits = heads(*(_tensor(a[drawn], device) for a in (bank.scenes, bank_extras)))
            counts = _tensor(bank_learners[drawn][:, :, None] & unlike[drawn][:, None], device)
            everyday = (softplus(logits).mean(dim=1) * counts).mean(dim=0)
            yield (POSITIVE_WEIGHT * misses + false + BANK_WEIGHT * everyday).mean()

    fit(
        heads,
        losses,
        schedule=schedule,
        steps_per_epoch=STEPS_PER_EPOCH,
        seed=seed,
        checkpoint=checkpoint,
        on_epoch=on_epoch,
    )
    return heads


def _tensor(values: NDArray[np.generic], device: torch.device | str) -> Tensor:
    return torch.tensor(values, device=device).float()
