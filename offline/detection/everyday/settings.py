"""A recipe for a model of everyday sounds: a config of kind "everyday"."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from offline.data.scenes import SceneSettings
from offline.detection.everyday.corpus import read_table
from offline.training.schedule import Schedule
from streamsed.features.settings import FeatureSettings
from streamsed.system.errors import StreamsedError
from streamsed.system.settings import Settings

FEATURES = FeatureSettings(mel_bands=64)
STEP_LENGTH = 640
STEP_S = STEP_LENGTH / FEATURES.sample_rate
WINDOW_STEPS = 50  # the teachers describe a scene in windows of this length
WINDOW_LENGTH = WINDOW_STEPS * STEP_LENGTH


class Costs(Settings):
    """What thresholds are chosen to avoid, where missing every clip of a class costs 1.

    `background` is for one false event an hour in background audio, `quiet` in a quiet room and
    `confusion` in clips of other sounds, and `delay` for announcing every clip a second later.
    """

    background: NonNegativeFloat = 0
    quiet: NonNegativeFloat = 0
    confusion: NonNegativeFloat = 0.01
    delay: NonNegativeFloat = 0.3


class RecipeSettings(Settings):
    """configs/everyday.toml explains each field."""

    kind: Literal["everyday"] = "everyday"
    description: str = ""
    classes: Path
    clips: Path
    alerts: tuple[str, ...] = ()
    ubiquitous: tuple[str, ...] = ()
    shares: dict[str, PositiveFloat] = Field(default_factory=dict)
    tones: int = Field(0, ge=0, le=10_000)
    batch_size: PositiveInt = 16
    steps_per_epoch: PositiveInt = 100
    warped_share: float = Field(0, ge=0, le=1)
    mining: NonNegativeFloat = 0
    onset_weight: PositiveFloat = 1
    scenes: SceneSettings = SceneSettings()
    schedule: Schedule
    alert_costs: Costs = Costs()
    other_costs: Costs = Costs()
    least_hold_s: dict[str, Annotated[float, Field(ge=0, le=60)]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """The settings with their tables found, beside the config."""

    settings: RecipeSettings
    clips: Path
    classes: Path
    labels: tuple[str, ...]

    @classmethod
    def read(cls, config: Path) -> Self:
        settings = RecipeSettings.read(config)
        classes = config.parent / settings.classes
        labels = tuple(label for (label,) in read_table(classes, ["label"]))
        if not labels or not all(labels) or len(set(labels)) < len(labels):
            raise StreamsedError(f"{classes}: it needs labels, none empty and none twice")
        named = {
            *settings.alerts,
            *settings.shares,
            *settings.least_hold_s,
            *settings.ubiquitous,
        }
        if unknown := named - {*labels, ""}:
            raise StreamsedError(f"{config}: {min(unknown)!r} is not a label of {classes.name}")
        return cls(settings, config.parent / settings.clips, classes, labels)

    def outputs(self, column: str) -> list[list[int]]:
        """For each label, the outputs of another model that a column of the class table names."""
        try:
            return [
                list(map(int, text.split(","))) for (text,) in read_table(self.classes, [column])
            ]
        except ValueError:
            raise StreamsedError(f"{self.classes}: {column} takes numbers, such as 69,70") from None

    def column(self, label: str) -> int | None:
        if label and label not in self.labels:
            raise StreamsedError(f"{self.clips}: {label!r} is not a label of {self.classes.name}")
        return self.labels.index(label) if label else None
