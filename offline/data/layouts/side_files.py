"""Recordings that each have a label file of their own name, and tables of many recordings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from offline.data.label_files import LabelFile, NotALabelFileError
from offline.data.layouts.entries import (
    Entry,
    FileIndex,
    is_raven_table,
    recording_stem,
)
from streamsed.system.errors import StreamsedError

_LABEL_FOLDERS = ("annotations", "labels", "meta", "metadata")


@dataclass
class Survey:
    """A folder's text files, sorted by what they are."""

    beside: dict[Path, list[Path]] = field(default_factory=lambda: defaultdict(list))
    orphans: list[Path] = field(default_factory=list)  # of one recording, which is not there
    tables: list[Path] = field(default_factory=list)
    unread: list[StreamsedError] = field(default_factory=list)  # why the others are neither


def survey(
    text_files: Iterable[Path], folder: Path, index: FileIndex, label_column: str | None
) -> Survey:
    found = Survey()
    for path in text_files:
        audio = _recording_of(path, folder, index)
        if audio is not None:
            found.beside[audio].append(path)
            continue
        try:
            label_file = LabelFile(path, label_column=label_column)
        except StreamsedError as error:
            if not isinstance(error, NotALabelFileError) and path.suffix.lower() != ".txt":
                raise
            found.unread.append(error)
            continue
        if any(Path(name).stem != recording_stem(path) for name in label_file.filenames()):
            found.tables.append(path)
            continue
        try:
            label_file.check_label_column()
            found.orphans.append(path)
        except StreamsedError as error:  # such as a table of scores
            found.unread.append(error)
    return found


def _recording_of(label_file: Path, folder: Path, index: FileIndex) -> Path | None:
    folders = label_file.parent.relative_to(folder).parts
    folders = tuple(name for name in folders if name.lower() not in _LABEL_FOLDERS)
    # The ending keeps a dot in the stem from being taken for one.
    name = f"{recording_stem(label_file)}.wav"
    audio = index.find((label_file.parent.relative_to(folder) / name).as_posix(), str(label_file))
    audio = audio or index.find("/".join([*folders, name]), str(label_file))
    # `results/a.txt` is some run's output, and not the truth about `a.wav`.
    return audio if audio and index.name(audio).count("/") >= len(folders) else None


def read_side_files(found: Survey, index: FileIndex, label_column: str | None) -> list[Entry]:
    if len(index.paths) == 1 and len(found.orphans) == 1 and not found.beside:
        return read_table(found.orphans[0], index, label_column)
    entries: dict[str, Entry] = {}
    for audio, paths in found.beside.items():
        if len(paths) > 1 and not all(map(is_raven_table, paths)):
            raise StreamsedError(f"{paths[0]} and {paths[1]} both label {audio.name}; keep one")
        own = Entry(name=index.name(audio), audio=audio, place=str(paths[0]))
        for path in paths:
            _add(entries, LabelFile(path, label_column=label_column), index, own)
    for path in found.orphans:
        name = Path(path.parent.name, recording_stem(path)).as_posix()
        own = Entry(name=name, audio=None, place=str(path))
        _add(entries, LabelFile(path, label_column=label_column), index, own)
    return list(entries.values())


def read_table(path: Path, index: FileIndex, label_column: str | None) -> list[Entry]:
    """A table of many recordings, or of the one that has its name or is alone in the folder."""
    label_file = LabelFile(path, label_column=label_column)
    own = None
    if not label_file.lists_files:
        name = index.name(index.paths[0]) if len(index.paths) == 1 else recording_stem(path)
        own = index.entry(name, str(path))
        if own.audio is None:
            raise StreamsedError(f"{path}: it has no filename column, and no recording its name")
    entries: dict[str, Entry] = {}
    _add(entries, label_file, index, own)
    return list(entries.values())


def _add(entries: dict[str, Entry], file: LabelFile, index: FileIndex, own: Entry | None) -> None:
    """`own` is the recording that the file is named for."""
    marks = file.marks()
    listed: dict[str, Entry] = {}
    for mark in marks:
        if mark.filename and mark.filename not in listed:
            listed[mark.filename] = index.entry(mark.filename, mark.place, near=file.path.parent)
    if own is not None:
        own = entries.setdefault(own.name, own)
        if len(listed) <= 1 and not any(entry.audio for entry in listed.values()):
            own.marks += marks  # also if both files were renamed, and the column was not
            return
    _refuse_namesakes(listed)
    for mark in marks:
        entry = entries.setdefault(listed[mark.filename].name, listed[mark.filename])
        if entry.marks and entry.fold != mark.fold:
            raise StreamsedError(f"{mark.place}: {entry.name} is already in fold {entry.fold}")
        if entry.marks and entry.subset != mark.subset:
            raise StreamsedError(f"{mark.place}: {entry.name} is already in another split")
        entry.marks.append(mark)
        entry.fold, entry.subset, entry.context = mark.fold, mark.subset, mark.context


def _refuse_namesakes(listed: dict[str, Entry]) -> None:
    """`a/x.wav` and `b/x.wav` must not both land on the one `x.wav` that is there."""
    first: dict[str, str] = {}
    for written, entry in listed.items():
        other = first.setdefault(entry.name, written)
        if Path(other).parent != Path(written).parent:
            raise StreamsedError(f"{entry.place}: {other!r} and {written!r} both fit {entry.audio}")
