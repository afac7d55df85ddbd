"""Recordings that each have a label file of their own name, and tables of many recordings."""

from pathlib import Path

from offline.data.label_files import LabelFile
from offline.data.layouts.entries import Entry, FileIndex, is_raven_table, recording_stem
from offline.data.layouts.folder import Folder, Layout
from streamsed.system.errors import StreamsedError


def _read_side_files(folder: Folder) -> list[Entry]:
    found, index = folder.survey, folder.index
    if len(index.paths) == 1 and len(found.orphans) == 1 and not found.beside:
        return _read_table(folder, found.orphans[0])
    entries: dict[str, Entry] = {}
    for audio, paths in found.beside.items():
        if len(paths) > 1 and not all(map(is_raven_table, paths)):
            raise StreamsedError(f"{paths[0]} and {paths[1]} both label {audio.name}; keep one")
        own = Entry(name=index.name(audio), audio=audio, place=str(paths[0]))
        for path in paths:
            _add(entries, folder.label_file(path), index, own)
    for path in found.orphans:
        name = Path(path.parent.name, recording_stem(path)).as_posix()
        own = Entry(name=name, audio=None, place=str(path))
        _add(entries, folder.label_file(path), index, own)
    return list(entries.values())


def _read_table(folder: Folder, path: Path | None = None) -> list[Entry]:
    """A table of many recordings, or of the one that has its name or is alone in the folder."""
    path = path or folder.table
    assert path is not None
    label_file, index, own = folder.label_file(path), folder.index, None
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


TABLE = Layout("table", lambda folder: folder.table is not None, _read_table)
LABEL_FILES = Layout(
    "label files", lambda each: bool(each.survey.beside or each.survey.orphans), _read_side_files
)
