"""What the heads learn from: the takes as they were recorded, and scenes mixed from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from offline.data.scenes import Clip, Scene, SceneMixer, prepare_clip
from offline.detection.own.bank import Bank
from offline.detection.own.decoys import decoys, fixed_pitches
from offline.detection.own.embedding import Embedder
from offline.detection.own.settings import OwnSettings
from offline.detection.own.takes import FADING_S, OFF, ON, UNSURE, Marks, Take, runs, spread
from streamsed.audio.samples import Floats
from streamsed.model import ModelInfo

MAX_MIXED_S = 9000
SHORTEST_NEGATIVE_S = 0.5
FIXED_PITCH_OCTAVES = 0.04


@dataclass(frozen=True, kw_only=True, eq=False)
class Lessons:
    """Rows of equal length: (rows, steps, ...) as in `Take`, and each row's fold."""

    embedding: NDArray[np.float16]
    extras: Floats
    marks: Marks
    folds: NDArray[np.int64]

    @classmethod
    def unpacked(cls, packed: NDArray[np.float16], *, size: int, labels: int) -> Self:
        return cls(
            embedding=packed[..., :size],
            extras=packed[..., size : -labels - 1].astype(np.float32),
            marks=packed[..., -labels - 1 : -1].astype(np.int8),
            folds=packed[:, 0, -1].astype(np.int64),
        )


def scene_count(settings: OwnSettings, labels: int) -> int:
    """A lone label gets a share for the negatives too, and a few labels get more each."""
    wanted = settings.scenes_per_label * max(labels, 3)
    return min(wanted, round(MAX_MIXED_S / settings.scenes.duration_s))


def packed_lessons(
    takes: Sequence[Take],
    *,
    embedder: Embedder,
    bank: Bank,
    settings: OwnSettings,
    seed: int,
    on_scene: Callable[[], None],
) -> NDArray[np.float16]:
    """One array, for the cache. A scene holds sounds of one fold only."""
    info, rng = embedder.model.info, np.random.default_rng(seed)
    steps = round(settings.scenes.duration_s / info.step_s)
    clips: dict[int, list[Clip]] = {}
    rows = []
    for take in takes:
        rows += _rows(take.embedding, take.extras, take.marks, fold=take.fold, steps=steps)
        if cut := list(_clips(take, info)):
            clips.setdefault(take.fold, []).extend(cut)

    labels = takes[0].marks.shape[1]
    everything = [clip for group in clips.values() for clip in group]
    fixed = fixed_pitches(everything, sample_rate=info.features.sample_rate)
    for fold, group in sorted(clips.items()):
        scenes = _scenes(group, fixed, labels=labels, settings=settings, info=info, rng=rng)
        for _ in range(-(-scene_count(settings, labels) // len(clips))):
            scene = next(scenes)
            marks = np.where(scene.weights > 0, scene.targets, UNSURE).astype(np.int8)
            # Most scenes go on from the last, as a stream's state is seldom a fresh one.
            if rng.random() < 0.3:
                embedder.reset()
            else:
                start = marks[: round(FADING_S / info.step_s)]
                start[start == OFF] = UNSURE
            embedding, extras = embedder.process(scene.audio)
            rows += _rows(bank.whiten(embedding), extras, marks, fold=fold, steps=steps)
            on_scene()
        embedder.reset()
    return np.stack(rows)


def _rows(
    embedding: NDArray[np.floating], extras: Floats, marks: Marks, *, fold: int, steps: int
) -> list[NDArray[np.float16]]:
    rest = ((0, -len(marks) % steps), (0, 0))
    columns = (
        np.pad(embedding, rest),
        np.pad(extras, rest, mode="edge") if extras.size else np.pad(extras, rest),
        np.pad(marks, rest, constant_values=UNSURE),
        np.full((len(marks) + rest[0][1], 1), fold),
    )
    joined = np.concatenate(columns, axis=1, dtype=np.float16, casting="unsafe")
    return list(joined.reshape(-1, steps, joined.shape[1]))


def _clips(take: Take, info: ModelInfo) -> Iterator[Clip]:
    """Each label's sounds, where no other is on, and the stretches that have none of them."""
    on = take.marks == ON
    stretches: list[tuple[slice, int | None]] = [
        (steps, None)
        for steps in runs((take.marks == OFF).all(axis=1))
        if (steps.stop - steps.start) * info.step_s >= SHORTEST_NEGATIVE_S
    ]
    for label in np.flatnonzero(on.any(axis=0)).tolist():
        around = spread(on[:, label], before=2, after=round(FADING_S / info.step_s) // 2)
        alone = around & (on.sum(axis=1) == on[:, label])
        stretches += [(steps, label) for steps in runs(alone) if on[steps, label].any()]
    for steps, column in stretches:
        audio = take.audio[steps.start * info.step_length : steps.stop * info.step_length]
        if clip := prepare_clip(audio, column, step_length=info.step_length):
            yield clip


def _scenes(
    clips: list[Clip],
    fixed: dict[int, Floats],
    *,
    labels: int,
    settings: OwnSettings,
    info: ModelInfo,
    rng: np.random.Generator,
) -> Iterator[Scene]:
    """Sounds of a fixed pitch keep it, and so do the negatives that they are set against."""
    backgrounds = [clip for clip in clips if clip.label is None]
    steady = [clip for clip in clips if clip.label in fixed]
    free = [clip for clip in clips if clip.label is not None and clip.label not in fixed]
    (steady if fixed else free).extend([*backgrounds, *decoys(clips, fixed, info)])
    octaves = min(settings.scenes.speed_octaves, FIXED_PITCH_OCTAVES)
    steady_scenes = settings.scenes.model_copy(update={"speed_octaves": octaves})
    mixers = []
    for group, scenes in (steady, steady_scenes), (free, settings.scenes):
        if group:
            mixer = SceneMixer(
                group,
                classes=labels,
                settings=scenes,
                backgrounds=backgrounds,
                sample_rate=info.features.sample_rate,
                step_length=info.step_length,
            )
            mixers += [mixer] * len({clip.label for clip in group})
    while True:
        yield mixers[rng.integers(len(mixers))].scene(rng)
