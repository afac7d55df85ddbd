"""Batches of scenes for the recipe, and how often each clip is drawn into them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline.data.scenes import Clip, Scene, SceneMixer, prepare_clip
from offline.data.scenes.clips import ON
from offline.detection.everyday.corpus import Sound
from offline.detection.everyday.settings import FEATURES, STEP_LENGTH, WINDOW_LENGTH, Recipe
from offline.detection.everyday.teacher import Teacher
from streamsed.audio.samples import Floats
from streamsed.features.frontend import FrontEnd

WARPED_OCTAVES = 0.8
LEAST_BACKGROUND_STEPS = 90
WAITING_BATCHES = 12  # scenes wait among this many batches' worth for their second use
TEACHER_LEVEL = 0.1


class Batch(NamedTuple):
    scenes: list[Scene]
    features: Floats
    targets: Floats
    weights: Floats
    heard: Floats  # the teachers' voices side by side, for each window of each scene


class Batches:
    """Warped scenes are too fast or slow for their labels, so only teachers describe them."""

    def __init__(
        self, sounds: Sequence[Sound], recipe: Recipe, teachers: Sequence[Teacher] = ()
    ) -> None:
        prepared = [
            (prepare_clip(s.audio, recipe.column(s.row.label), step_length=STEP_LENGTH), s.row)
            for s in sounds
        ]
        kept = [(clip, row) for clip, row in prepared if clip]
        self.clips = [clip for clip, _ in kept]
        self._weights = draw_weights(
            [row.label for _, row in kept],
            [row.source for _, row in kept],
            [int((clip.activity == ON).sum()) for clip in self.clips],
            shares=recipe.settings.shares,
        )
        self._teachers, self._size = teachers, recipe.settings.batch_size
        self._warped_share = recipe.settings.warped_share if teachers else 0
        plain = recipe.settings.scenes
        warped = plain.model_copy(update={"speed_chance": 1, "speed_octaves": WARPED_OCTAVES})
        backgrounds = self._backgrounds({recipe.column(each) for each in recipe.settings.alerts})
        self._mixers = [
            SceneMixer(
                self.clips,
                classes=len(recipe.labels),
                settings=settings,
                weights=self._weights,
                backgrounds=backgrounds,
                step_length=STEP_LENGTH,
            )
            for settings in (plain, warped)
        ]
        self._front_end = FrontEnd(FEATURES, channels=1)

    def favour(self, factors: Floats) -> None:
        """From now on, draws each clip this many times as often as at first."""
        self._mixers[0].set_weights(self._weights * factors)

    def endless(self, rng: np.random.Generator) -> Iterator[Batch]:
        """The teachers cost as much as the network, so what they have heard serves twice."""
        waiting: list[tuple[Scene, Floats]] = []
        while True:
            repeats = self._size // 2 if len(waiting) >= WAITING_BATCHES * self._size else 0
            old = [waiting.pop(rng.integers(len(waiting))) for _ in range(repeats)]
            scenes = [self._scene(rng) for _ in range(self._size - repeats)]
            heard = self._hear(scenes)
            waiting += zip(scenes, heard, strict=True) if self._teachers else ()
            scenes += [self._mixers[0].recorded_again(rng, scene) for scene, _ in old]
            yield Batch(
                scenes,
                np.stack([self._features(scene) for scene in scenes]),
                np.stack([scene.targets for scene in scenes]),
                np.stack([scene.weights for scene in scenes]),
                np.concatenate([*heard, *(each for _, each in old)]),
            )

    def _scene(self, rng: np.random.Generator) -> Scene:
        is_warped = rng.random() < self._warped_share
        scene = self._mixers[is_warped].scene(rng)
        if is_warped:
            scene.targets[:] = scene.weights[:] = 0
        return scene

    def _features(self, scene: Scene) -> Floats:
        self._front_end.reset()
        return self._front_end.process(scene.audio)

    def _hear(self, scenes: Sequence[Scene]) -> list[Floats]:
        """The teachers get the scenes before the room and the microphone have spoiled them."""
        if not self._teachers:
            return [np.zeros((0, 0), np.float32)] * len(scenes)
        windows = [scene.dry.reshape(-1, WINDOW_LENGTH) * TEACHER_LEVEL for scene in scenes]
        # One teacher at a time, so that its weights stay in the processor's cache.
        voices = [[np.hstack(teacher(each)) for each in windows] for teacher in self._teachers]
        return [np.hstack(parts) for parts in zip(*voices, strict=True)]

    def _backgrounds(self, alerts: set[int | None]) -> list[Clip]:
        """Long steady clips, repeated in proportion to their weight."""
        steady = [
            clip.label not in alerts
            and len(clip.activity) >= LEAST_BACKGROUND_STEPS
            and (clip.activity == ON).mean() > 0.7
            for clip in self.clips
        ]
        if not any(steady):
            return []
        chances = self._weights * steady
        drawn = np.random.default_rng(0).choice(len(chances), 20_000, p=chances / chances.sum())
        return [self.clips[index] for index in drawn]


def draw_weights(
    labels: Sequence[str], sources: Sequence[str], steps: Sequence[int], *, shares: dict[str, float]
) -> NDArray[np.float64]:
    """Variety counts for more than bulk: a source weighs as the root of its number of clips, a clip
    as the root of its length, and a label without a share as the fourth root of its clips."""
    sizes = Counter(zip(labels, sources, strict=True))
    weights = np.sqrt(np.divide(steps, [sizes[key] for key in zip(labels, sources, strict=True)]))
    names = np.array(labels)
    for label, count in Counter(labels).items():
        members = names == label
        weights[members] *= shares.get(label, (count / 32) ** 0.25) / weights[members].sum()
    return np.asarray(weights)
