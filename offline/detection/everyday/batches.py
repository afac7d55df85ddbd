"""Batches of scenes for the recipe, and how often each clip is drawn into them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline.data.scenes import Clip, Scene, SceneMixer, prepare_clip
from offline.data.scenes.clips import ON
from offline.detection.everyday.corpus import Sound
from offline.detection.everyday.settings import FEATURES, STEP_LENGTH, Recipe
from streamsed.arrays import Floats
from streamsed.features.frontend import FrontEnd

WARPED_OCTAVES = 0.8
LEAST_BACKGROUND_STEPS = 90


class Batch(NamedTuple):
    scenes: list[Scene]
    features: Floats
    targets: Floats
    weights: Floats


class Batches:
    """Warped scenes change speed too much for their labels to hold, and have no weight."""

    def __init__(self, sounds: Sequence[Sound], recipe: Recipe, *, warped_share: float) -> None:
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
        self._warped_share, self._size = warped_share, recipe.settings.batch_size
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

    def draw(self, rng: np.random.Generator) -> Batch:
        warped = rng.random(self._size) < self._warped_share
        scenes = [self._mixers[int(each)].scene(rng) for each in warped]
        features = []
        for scene in scenes:
            self._front_end.reset()
            features.append(self._front_end.process(scene.audio))
        targets = np.stack([scene.targets for scene in scenes])
        weights = np.stack([scene.weights for scene in scenes])
        targets[warped] = weights[warped] = 0
        return Batch(scenes, np.stack(features), targets, weights)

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
