"""How labels are spelled, and which ones a user means."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from streamsed.system.errors import StreamsedError, suggestion

EVERY_LABEL = "*"


@lru_cache(maxsize=4096)
def spelled(label: str) -> str:
    """The same, `door_slam`, for `Door slam`, `door_slam` and `door slam.`."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    return "_".join(re.findall(r"[^\s_]+", folded)).rstrip(".") or folded


def find_label(word: str, labels: Sequence[str]) -> int:
    """The place in `labels` of the one that `word` is a spelling of."""
    for matches in (word.__eq__, lambda label: spelled(label) == spelled(word)):
        for place, label in enumerate(labels):
            if matches(label):
                return place
    hint = suggestion(word, labels) or "; `streamsed info` lists the labels"
    raise StreamsedError(f"unknown label {word!r}{hint}")
