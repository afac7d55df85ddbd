"""Which labels a model offers, how they are spelled, and which ones a user means."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache

from streamsed.model import ClassInfo, ModelInfo
from streamsed.system.errors import StreamsedError, suggestion

EVERY_LABEL = "*"

# Each hold outlasts the longest pause of its alarm.
ALARMS = {
    label: ClassInfo(label=label, hold_s=hold_s, has_sensor=label == "smoke_alarm", note=note)
    for label, hold_s, note in (
        ("smoke_alarm", 2.2, "by its pattern, together with the network"),
        ("co_alarm", 7.6, "by its pattern: four short pulses, twice"),
        ("low_battery", 80, "by its pattern: three evenly spaced chirps"),
    )
}
# The network has no output for these, and hears them as the beeps that they are.
STAND_INS = {"co_alarm": "smoke_alarm", "low_battery": "smoke_alarm"}
LOUD = ClassInfo(
    label="loud",
    off_threshold=0.425,  # 3 dB lower
    hold_s=1,
    offset_lag_s=0.08,
    is_default=False,
    has_sensor=False,
    note="any sound --loud-db above the usual level",
)


@lru_cache(maxsize=4096)
def spelled(label: str) -> str:
    """The same, `door_slam`, for `Door slam`, `door_slam` and `door slam.`."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return "_".join(re.findall(r"[^\s_]+", folded)).rstrip(".") or folded


def offered(info: ModelInfo) -> tuple[ClassInfo, ...]:
    """What a model can report: its network's classes in their columns, then those without one.

    A label of the model's own wins over an added one of the same name.
    """
    classes, labels, added = list(info.classes), info.labels, [LOUD]
    if info.alarm_patterns:
        column = labels.index("smoke_alarm")
        own = classes[column]
        smoke, *others = (
            each.model_copy(update={"groups": own.groups}) for each in ALARMS.values()
        )
        classes[column], added = smoke, [*others, LOUD]
    taken = set(map(spelled, labels))
    return (*classes, *(each for each in added if each.label not in taken))


def groups_of(classes: Sequence[ClassInfo]) -> dict[str, list[int]]:
    """Each group's places in `classes`."""
    names = sorted({name for each in classes for name in each.groups})
    return {name: [at for at, c in enumerate(classes) if name in c.groups] for name in names}


def find_label(word: str, labels: Sequence[str]) -> int:
    """The place in `labels` of the one that `word` is a spelling of."""
    for matches in (word.__eq__, lambda label: spelled(label) == spelled(word)):
        for place, label in enumerate(labels):
            if matches(label):
                return place
    hint = suggestion(word, labels) or "; `streamsed info` lists the labels"
    raise StreamsedError(f"unknown label {word!r}{hint}")


def find_labels(word: str, classes: Sequence[ClassInfo]) -> list[int]:
    """The places of the label that `word` names, or else of its group. `*` is all but `loud`."""
    if word == EVERY_LABEL:
        return [place for place, each in enumerate(classes) if each is not LOUD]
    if word in (labels := [each.label for each in classes]):
        return [labels.index(word)]
    taken = set(map(spelled, labels))
    groups = {name: at for name, at in groups_of(classes).items() if spelled(name) not in taken}
    place = find_label(word, [*labels, *groups])
    return [place] if place < len(labels) else list(groups.values())[place - len(labels)]


def find_listed(text: str, classes: Sequence[ClassInfo]) -> list[int]:
    """Those of each word in a list with commas. A label that has commas itself comes first."""
    parts, places = text.split(","), []
    most = 1 + max(each.label.count(",") for each in classes) if "," in text else 1
    while parts:
        for count in range(min(most, len(parts)), 0, -1):
            word = ",".join(parts[:count]).strip()
            with suppress(StreamsedError) if count > 1 else nullcontext():
                places += find_labels(word, classes) if word else []
                break
        del parts[:count]
    return places or find_labels(text, classes)  # which refuses it
