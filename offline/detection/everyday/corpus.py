"""The recordings that a recipe lists, decoded once and then read from the cache."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from offline.training.cache import cached_array, fingerprint
from streamsed.audio.decoder import load_audio
from streamsed.system.errors import StreamsedError

SAMPLE_RATE = 16_000
MAX_CLIP_S = 3600


class Row(NamedTuple):
    """A line of a clip table. An empty label is a sound outside the classes, or an unknown one."""

    path: str
    split: str
    label: str
    seconds: float

    @property
    def source(self) -> str:
        return self.path.partition("/")[0]

    @property
    def length(self) -> int:
        return round(self.seconds * SAMPLE_RATE)


@dataclass(frozen=True, eq=False)
class Sound:
    row: Row
    audio: NDArray[np.float16]  # (samples, 1), mapped from the disk


def read_table(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """Those columns of a tab-separated table with a header."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise StreamsedError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    table = csv.DictReader(lines, delimiter="\t", restval="")
    if absent := [name for name in columns if name not in (table.fieldnames or ())]:
        raise StreamsedError(f"{path}: no column {absent[0]!r}")
    return [[row[name].strip() for name in columns] for row in table]


def read_rows(path: Path, splits: Collection[str]) -> list[Row]:
    rows = []
    for name, split, label, seconds in read_table(path, Row._fields):
        if split in splits:
            if (
                not re.fullmatch(r"\d+(\.\d+)?", seconds)
                or not 0.01 <= float(seconds) <= MAX_CLIP_S
            ):
                raise StreamsedError(
                    f"{path}: {name} lasts {seconds!r}, not 0.01 to {MAX_CLIP_S} s"
                )
            rows.append(Row(name, split, label, float(seconds)))
    return rows


def load_sounds(rows: Sequence[Row], folder: Path) -> list[Sound]:
    """The rows' audio, by source. Each source has its own cache, so adding one decodes only it."""
    if absent := [row.path for row in rows if not (folder / row.path).is_file()]:
        raise StreamsedError(f"{folder}: {len(absent)} recordings are missing, first {absent[0]}")
    groups = defaultdict(list)
    for row in rows:
        groups[row.source, row.split].append(row)
    return [sound for group in groups.values() for sound in _load_group(group, folder)]


def _load_group(rows: Sequence[Row], folder: Path) -> list[Sound]:
    ends = np.cumsum([row.length for row in rows])

    def decode() -> NDArray[np.float16]:
        joined = np.zeros((ends[-1], 1), np.float16)
        for row, place in zip(rows, np.split(joined, ends[:-1]), strict=True):
            audio = load_audio(folder / row.path, SAMPLE_RATE)[0][: row.length]
            place[: len(audio), 0] = audio.mean(axis=1)
        return joined

    key = fingerprint([(folder / row.path, row.length) for row in rows])
    joined = np.asarray(np.load(cached_array(key, decode), mmap_mode="r"))
    return [Sound(*pair) for pair in zip(rows, np.split(joined, ends[:-1]), strict=True)]
