"""Finds the recordings that must stay on one side of every split."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from scipy.cluster.hierarchy import DisjointSet

from offline.data.dataset import Recording
from offline.data.layouts.entries import counted

logger = logging.getLogger(__name__)

# Clips of public sets keep their names when people sort them into folders of their own.
_SOURCE_IN_NAME = (
    ("speaker", re.compile(r"([0-9a-f]{8})_nohash_\d+")),  # Speech Commands
    ("freesound", re.compile(r"[1-5]-(\d+)-[A-Z](?:-\d+)?")),  # ESC-50 and ESC-10
    ("freesound", re.compile(r"(\d{3,})-\d-\d+-\d+")),  # UrbanSound8K
    ("youtube", re.compile(r"Y?([\w-]{11})_\d+\.\d{3}_\d+\.\d{3}")),  # AudioSet and DESED
)


def with_groups(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """Joins those that share a source, their bytes, or all of their name but the format."""
    sets = DisjointSet(range(len(recordings)))
    first_with: dict[tuple[str, str], int] = {}
    contradictions = []
    for number, recording in enumerate(recordings):
        path = PurePosixPath(recording.name)
        ties = {
            "source": recording.group or _source_in_name(path.stem),
            "name": f"{path.parent}/{path.stem}",
            "bytes": recording.digest,
        }
        for kind, value in ties.items():
            other = first_with.setdefault((kind, value), number) if value else number
            sets.merge(other, number)
            if kind == "bytes" and recordings[other].labels != recording.labels:
                contradictions.append(f"{recordings[other].name} = {recording.name}")
    if contradictions:
        logger.warning("identical files have different labels: %s", counted(contradictions, "pair"))
    names: dict[int, str] = {}
    return tuple(
        replace(recording, group=names.setdefault(sets[number], recording.name))
        for number, recording in enumerate(recordings)
    )


def _source_in_name(stem: str) -> str:
    for kind, pattern in _SOURCE_IN_NAME:
        if match := pattern.fullmatch(stem):
            return f"{kind} {match[1]}"
    return ""
