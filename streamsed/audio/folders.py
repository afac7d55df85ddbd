"""Finding recordings in folders."""

import os
from pathlib import Path

_SOUND = """aac ac3 aif aifc aiff amr ape au awb bwf caf flac m4a m4b mka mp2 mp3 oga ogg opus rf64
            w64 wav wave weba wma wv"""
_VIDEO = "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts webm wmv"
SUFFIXES = frozenset(f".{suffix}" for suffix in f"{_SOUND} {_VIDEO}".split())


def is_audio(path: Path) -> bool:
    """Whether the name is that of a recording or a video, and not hidden."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def find_audio(folder: Path) -> list[Path]:
    """The recordings below `folder`, sorted. Links are followed, except around a loop."""
    return sorted(_walk(folder, frozenset()))


def _walk(folder: Path, above: frozenset[Path]) -> list[Path]:
    if (real := folder.resolve()) in above:
        return []
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry.path)
            if not entry.is_dir():
                found += [path] if is_audio(path) else []
            elif not entry.name.startswith("."):
                found += _walk(path, above | {real})
    return found
