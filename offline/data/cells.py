"""A cell that holds a list: Label Studio's regions and choices, or labels as pandas writes them."""

import json
import math
import re
from ast import literal_eval
from typing import Any

from offline.data.tables import Row

Listed = tuple[str, tuple[float, float] | None]


def is_structured(cell: str) -> bool:
    """`[owl]` is a label, and `["owl"]` a list."""
    return re.match(r"""\[\s*[\]{"']|\{\s*["']""", cell) is not None


def listed_labels(row: Row, column: int | None) -> list[Listed]:
    """Each label in the cell, with its times if it has them."""
    for parse in (json.loads, literal_eval):
        try:
            return _labels(parse(row[column]))
        except (KeyError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            continue
    raise row.error(
        f"{row[column][:40]!r} is neither a list of labels nor one of regions with start, end "
        "and labels; give one label a row, or another column with --label-column"
    )


def _labels(value: Any) -> list[Listed]:
    if isinstance(value, str):
        return [(value, None)]
    if isinstance(value, list):
        return [listed for each in value for listed in _labels(each)]
    if "start" not in value:
        return _labels(value["choices"])
    times_s = float(value["start"]), float(value["end"])
    if not all(map(math.isfinite, times_s)):
        raise ValueError(times_s)
    return [(label, times_s) for label, _ in _labels(value.get("labels") or "")]
