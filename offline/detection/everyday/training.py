"""Runs a recipe, and keeps weights that a later run can go on from."""

from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError

import numpy as np
import torch
from torch import Tensor

from offline.detection.everyday.batches import Batches
from offline.detection.everyday.calibration import SPLITS, as_heard, calibrate
from offline.detection.everyday.corpus import Sound, load_sounds, read_rows
from offline.detection.everyday.learner import Learner
from offline.detection.everyday.scoring import clip_scores
from offline.detection.everyday.settings import FEATURES, STEP_S, WINDOW_STEPS, Recipe
from offline.detection.everyday.teacher import open_teacher
from offline.detection.everyday.tones import generated_sounds
from offline.detection.export import save
from offline.detection.integers import integer_graph
from offline.detection.network import ConvLstm
from offline.training.cache import checkpoint_path
from offline.training.checkpoint import History
from offline.training.loop import fit
from streamsed.model import ClassInfo, Model, ModelInfo
from streamsed.system.errors import StreamsedError
from streamsed.system.files import atomic_path

SCALING_BATCHES = 8


def train_network(
    recipe: Recipe,
    data: Path,
    *,
    teachers: Sequence[Path] = (),
    start: Path | None = None,
    seed: int = 0,
    on_epoch: Callable[[History], None] | None = None,
) -> Learner:
    """Trains on the `train` rows, from the weights in `start` or from none."""
    settings = recipe.settings
    if teachers and round(settings.scenes.duration_s / STEP_S) % WINDOW_STEPS:
        raise StreamsedError("with a teacher, scenes.duration_s must be a multiple of 2")
    taggers = [open_teacher(path) for path in teachers]
    rows = read_rows(recipe.clips, ["train"])
    # Read now, so that a missing validation clip does not wait for the end of a long run.
    load_sounds(read_rows(recipe.clips, SPLITS), data)
    checkpoint = checkpoint_path(
        settings.model_dump_json(), recipe.classes, rows, teachers, start, seed
    )
    batches = Batches(_training_sounds(recipe, data), recipe, taggers)
    torch.manual_seed(seed)
    learner = Learner(recipe, batches, taggers)
    if start:
        load_weights(learner, start)
    fit(
        learner,
        learner.losses,
        schedule=settings.schedule,
        steps_per_epoch=settings.steps_per_epoch,
        seed=seed,
        checkpoint=checkpoint,
        on_epoch=on_epoch,
        make_optimiser=learner.optimiser,
    )
    return learner


def write_model(network: ConvLstm, recipe: Recipe, data: Path, out: Path) -> ModelInfo:
    """Exports the network in 8 bits, with scales set on training scenes, and thresholds on what
    the exported file scores in validation."""
    batches = Batches(_training_sounds(recipe, data), recipe).endless(np.random.default_rng(0))
    features = [batch.features for batch in islice(batches, SCALING_BATCHES)]
    graph = integer_graph(network, np.concatenate(features))
    sounds = load_sounds(read_rows(recipe.clips, SPLITS), data)
    info = ModelInfo(
        description=recipe.settings.description,
        features=FEATURES,
        frames_per_step=network.frames_per_step,
        classes=tuple(ClassInfo(label=label) for label in recipe.labels),
    )
    with atomic_path(out) as partial:
        save(graph, info, partial)
        model = Model.load(partial)
        tables = [clip_scores(model, as_heard(sound)) for sound in sounds]
        classes = calibrate(recipe, [sound.row for sound in sounds], tables)
        info = info.model_copy(update={"classes": classes})
        save(graph, info, partial)
    return info


def _training_sounds(recipe: Recipe, data: Path) -> list[Sound]:
    recorded = load_sounds(read_rows(recipe.clips, ["train"]), data)
    return [*recorded, *generated_sounds(recipe.settings.tones)]


def save_weights(learner: Learner, path: Path) -> None:
    """The network and the heads that train it, in half precision where the range allows."""
    weights = {
        name: value.half() if value.ndim > 1 else value
        for name, value in learner.state_dict().items()
        if name != "hardness"
    }
    with atomic_path(path) as partial, partial.open("wb") as file:
        torch.save(weights, file)


def load_weights(learner: Learner, path: Path) -> None:
    """The file must hold the network; the heads start afresh if they had other teachers."""
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        learner.network.load_state_dict(_part(weights, "network."))
    except (AttributeError, EOFError, KeyError, RuntimeError, UnpicklingError):
        raise StreamsedError(f"{path}: not the weights of a network with these classes") from None
    if learner.distillation:
        heads, own = _part(weights, "distillation."), learner.distillation.state_dict()
        if all(name in heads and heads[name].shape == own[name].shape for name in own):
            learner.distillation.load_state_dict(heads)


def _part(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): value for k, value in weights.items() if k.startswith(prefix)}
