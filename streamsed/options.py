"""A user's choices about detection, and how they change a model's own settings."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, field_validator

from streamsed.audio.limits import MAX_CHANNELS
from streamsed.model import MAX_HOLD_S, ClassInfo, ModelInfo
from streamsed.system.errors import StreamsedError, suggestion
from streamsed.system.settings import Settings

EVERY_LABEL = "*"
MAX_SPACING_M = 3


class DetectionOptions(Settings):
    labels: tuple[str, ...] | None = Field(None, min_length=1)
    threshold: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    hold: dict[str, Annotated[float, Field(ge=0, le=MAX_HOLD_S)]] = Field(default_factory=dict)
    channels: tuple[Annotated[int, Field(ge=1, le=MAX_CHANNELS)], ...] | None = Field(
        None, min_length=1
    )
    spacing: float | None = Field(None, gt=0, le=MAX_SPACING_M)

    @field_validator("labels", "channels", mode="before")
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        if isinstance(value, str | int):
            return [word.strip() for word in str(value).split(",") if word.strip()]
        return value

    @field_validator("channels")
    @classmethod
    def _each_once(cls, channels: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if channels and len(set(channels)) < len(channels):
            raise ValueError(f"a channel is named twice in {list(channels)}")
        return channels

    @field_validator("threshold", "hold", mode="before")
    @classmethod
    def _one_for_all(cls, value: Any) -> Any:
        if value is None:
            return {}
        return value if isinstance(value, Mapping) else {EVERY_LABEL: value}

    def classes(self, info: ModelInfo) -> dict[int, ClassInfo]:
        """The chosen classes with their settings, by their column in the model's scores."""
        chosen = _columns(self.labels or info.labels, info)
        thresholds, holds = _by_column(self.threshold, info), _by_column(self.hold, info)
        classes = {}
        for column in sorted(set(chosen)):
            own = info.classes[column]
            threshold = thresholds.get(column, own.threshold)
            classes[column] = own.model_copy(
                update={
                    "threshold": threshold,
                    "off_threshold": own.off_threshold * min(1, threshold / own.threshold),
                    "hold_s": holds.get(column, own.hold_s),
                }
            )
        return classes


def _columns(labels: Iterable[str], info: ModelInfo) -> list[int]:
    known = {_plain(label): column for column, label in enumerate(info.labels)}
    known |= {label: column for column, label in enumerate(info.labels)}
    columns = []
    for label in labels:
        if (column := known.get(label, known.get(_plain(label)))) is None:
            hint = suggestion(label, info.labels) or "; `streamsed info` lists the labels"
            raise StreamsedError(f"unknown label {label!r}{hint}")
        columns.append(column)
    return columns


def _by_column(values: Mapping[str, float], info: ModelInfo) -> dict[int, float]:
    named = {label: value for label, value in values.items() if label != EVERY_LABEL}
    every = [values[EVERY_LABEL]] * len(info.classes) if EVERY_LABEL in values else []
    return dict([*enumerate(every), *zip(_columns(named, info), named.values(), strict=True)])


def _plain(label: str) -> str:
    return label.strip().casefold().replace(" ", "_")
