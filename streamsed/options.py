"""A user's choices about detection, and how they change a model's own settings."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from streamsed.audio.limits import MAX_CHANNELS
from streamsed.direction.microphones import MAX_SPACING_M, Microphones, parse_array
from streamsed.direction.zones import parse_zone
from streamsed.labels import EVERY_LABEL, find_label
from streamsed.model import MAX_HOLD_S, ClassInfo, ModelInfo
from streamsed.system.errors import StreamsedError
from streamsed.system.settings import Settings

MAX_FOLLOW_HZ = 25


def _one_for_all(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {} if value is None else {EVERY_LABEL: value}


T = TypeVar("T")
ByLabel = Annotated[dict[str, T], BeforeValidator(_one_for_all)]


class DetectionOptions(Settings):
    """Each field is also a config key and a keyword of `Detector`."""

    labels: tuple[str, ...] | None = Field(None, min_length=1)
    threshold: ByLabel[Annotated[float, Field(gt=0, le=1)]] = Field(default_factory=dict)
    hold: ByLabel[Annotated[float, Field(ge=0, le=MAX_HOLD_S)]] = Field(default_factory=dict)
    channels: tuple[Annotated[int, Field(ge=1, le=MAX_CHANNELS)], ...] | None = Field(
        None, min_length=1
    )
    spacing: float | None = Field(None, gt=0, le=MAX_SPACING_M)
    array: str | tuple[tuple[float, ...], ...] | None = None
    ignore: tuple[str, ...] = ()
    follow: float | None = Field(None, gt=0, le=MAX_FOLLOW_HZ)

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

    @field_validator("array", mode="before")
    @classmethod
    def _is_an_array(cls, value: Any) -> Any:
        if value is None:
            return None
        microphones = parse_array(value)
        return value if isinstance(value, str) else microphones.positions

    @field_validator("ignore", mode="before")
    @classmethod
    def _are_zones(cls, value: Any) -> Any:
        words = value if isinstance(value, list | tuple) else [] if value is None else [value]
        zones = [zone for word in words for zone in str(word).split(",")]
        for zone in zones:
            parse_zone(zone)
        return zones

    def microphones(self) -> Microphones | None:
        """Those that were described. Raises if the options about direction do not agree."""
        if self.array is not None and self.spacing:
            raise StreamsedError("give --array or --spacing, not both")
        if self.array is None and not self.spacing:
            if self.ignore or self.follow:
                option = "--ignore" if self.ignore else "--follow"
                raise StreamsedError(f"{option} needs --array, or --spacing for a pair")
            return None
        found = Microphones.pair(self.spacing) if self.array is None else parse_array(self.array)
        if self.array is not None and self.channels and len(self.channels) != found.count:
            raise StreamsedError(
                f"{found.name} needs {found.count} channels, "
                f"but --channels names {len(self.channels)}"
            )
        for zone in self.ignore:
            parse_zone(zone).check_reach(found)
        return found

    def classes(self, info: ModelInfo) -> dict[int, ClassInfo]:
        """The chosen classes with their settings, by their column in the model's scores."""
        labels = info.labels
        chosen = [find_label(word, labels) for word in self.labels or labels]
        thresholds, holds = _by_column(self.threshold, labels), _by_column(self.hold, labels)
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


def _by_column(values: Mapping[str, T], labels: Sequence[str]) -> dict[int, T]:
    every = dict.fromkeys(range(len(labels)), values[EVERY_LABEL]) if EVERY_LABEL in values else {}
    return every | {find_label(w, labels): value for w, value in values.items() if w != EVERY_LABEL}
