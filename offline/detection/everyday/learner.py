"""The network with all that trains beside it, and its loss on endless scenes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from offline.data.scenes.clips import PAUSE
from offline.detection.everyday.batches import Batch, Batches
from offline.detection.everyday.distillation import WINDOW_STEPS, Distillation
from offline.detection.everyday.muon import Muon
from offline.detection.everyday.settings import STEP_LENGTH, Recipe
from offline.detection.everyday.teacher import Teacher
from offline.detection.network import ConvLstm
from offline.training.loop import best_device
from offline.training.schedule import Schedule

WINDOW_LENGTH = WINDOW_STEPS * STEP_LENGTH
TEACHER_LEVEL = 0.1
FRESH_STATE_CHANCE = 0.2


class Learner(nn.Module):
    """`hardness` is each clip's recent false alert score; hard clips are drawn more often."""

    hardness: Tensor

    def __init__(self, recipe: Recipe, batches: Batches, teacher: Teacher | None) -> None:
        super().__init__()
        self.network = ConvLstm(len(recipe.labels))
        nn.init.constant_(self.network.head.bias, -4.5)
        for kernel in self.network.convs.parameters():
            if kernel.ndim == 4:
                kernel.data = kernel.data.to(memory_format=torch.channels_last)
        self.distillation: Distillation | None = None
        if teacher:
            self.distillation = Distillation(
                recipe.outputs(teacher.column),
                student_size=self.network.head.in_features,
                tag_count=teacher.tag_count,
                teacher_size=teacher(np.zeros((1, WINDOW_LENGTH), np.float32))[1].shape[1],
            )
        self.register_buffer("hardness", torch.zeros(len(batches.clips)))
        self._batches, self._teacher, self._settings = batches, teacher, recipe.settings
        self._alerts = [recipe.labels.index(label) for label in recipe.settings.alerts]
        self._numbers = {clip: number for number, clip in enumerate(batches.clips)}
        # Where a processor only emulates bfloat16, it is ten times slower than float32.
        self._bfloat16 = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()

    def optimiser(self, network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
        inner = (self.network.convs[1:], self.network.project, self.network.lstm)
        hidden = [weight for part in inner for weight in part.parameters() if weight.ndim > 1]
        precision = torch.bfloat16 if self._bfloat16 else torch.float32
        return Muon(network, schedule, hidden=hidden, precision=precision)

    def losses(self, rng: np.random.Generator) -> Iterator[Tensor]:
        device = best_device()
        self._batches.favour(1 + self._settings.mining * self.hardness.cpu().numpy())
        state = torch.zeros(self._settings.batch_size, self.network.state_size, device=device)
        while True:
            batch = self._batches.draw(rng)
            features, targets, weights = (torch.from_numpy(each).to(device) for each in batch[1:])
            with torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16):
                logits, embedding, state = self.network(features, state)
            # Most scenes go on from the last one's state, so that a long stream is nothing new.
            state = state.detach() * (torch.rand(len(state), 1, device=device) > FRESH_STATE_CHANCE)
            logits, loss = logits.float(), torch.zeros((), device=device)
            if self._teacher and self.distillation:
                heard = self._hear(self._teacher, batch).to(device)
                loss, opinion = self.distillation(heard, logits, embedding, targets, weights)
                # A clip's label covers neither all that is in it nor every loud moment of it.
                weights = weights * torch.where(
                    targets > 0, (5 * opinion).clamp(0.2, 1), opinion < 0.4
                )
            self._note_false_alerts(batch, logits.detach().sigmoid() * weights * (1 - targets))
            errors = binary_cross_entropy_with_logits(
                logits, 0.98 * targets, weights * (1 + targets), reduction="none"
            )
            yield loss + errors.sum(dim=2).mean()

    def _hear(self, teacher: Teacher, batch: Batch) -> Tensor:
        """The teacher gets the scenes before the room and the microphone have spoiled them."""
        windows = [scene.dry.reshape(-1, WINDOW_LENGTH) for scene in batch.scenes]
        heard = [np.concatenate(teacher(each * TEACHER_LEVEL), axis=1) for each in windows]
        return torch.from_numpy(np.concatenate(heard))

    def _note_false_alerts(self, batch: Batch, false_scores: Tensor) -> None:
        worst = false_scores[..., self._alerts].cpu().numpy().max(axis=2, initial=0)
        for scene, scores, weights in zip(batch.scenes, worst, batch.weights, strict=True):
            for clip, activity in scene.placements if weights.any() else ():
                number, score = self._numbers[clip], scores[activity != PAUSE].max(initial=0)
                self.hardness[number] += 0.3 * (float(score) - self.hardness[number])
