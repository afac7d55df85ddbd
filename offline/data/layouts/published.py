"""Public sets with layouts of their own: TUT Sound Events, ESC-50 and UrbanSound8K."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from offline.data.label_files import LabelFile, Mark, read_fold
from offline.data.labels import clean_label
from offline.data.layouts.entries import Entry, FileIndex
from offline.data.tables import Table, column_key
from streamsed.system.errors import suggestion


@dataclass(frozen=True)
class ClipTable:
    """The columns of a table of clips that were cut from Freesound recordings."""

    layout: str
    file: str
    label: str
    source: str


# UrbanSound8K's `start` and `end` are times in the source, not in the clip, and are not read.
_CLIP_TABLES = (
    ClipTable("ESC-50", file="filename", label="category", source="src file"),
    ClipTable("UrbanSound8K", file="slice file name", label="class", source="fsid"),
)
CLIP_TABLE_NAMES = ("esc50.csv", "urbansound8k.csv")


def read_clip_table(
    path: Path, index: FileIndex, label_column: str | None
) -> tuple[str, list[Entry]] | None:
    """The layout's name and its entries, or None if the table is of neither set."""
    table = Table(path)
    for kind in _CLIP_TABLES:
        found = table.find_header([kind.file, kind.source, "fold"])
        if found is None:
            continue
        separator, header = found
        columns = {key: column for column, key in enumerate(header.keys)}
        wanted = label_column or kind.label
        if column_key(wanted) not in columns:
            raise header.error(f"no column is named {wanted!r}{suggestion(wanted, header.cells)}")
        entries: dict[str, Entry] = {}
        for row in table.below(header, separator):
            name, label = row[columns[kind.file]], row[columns[column_key(wanted)]]
            if not name or not label:
                raise row.error("the file name or the label is empty")
            entry = index.entry(name, row.place)
            entry = entries.setdefault(entry.name, entry)
            entry.marks.append(Mark(place=row.place, label=clean_label(label, row.place)))
            entry.fold = read_fold(row, columns["fold"])
            entry.source = row[columns[kind.source]] and f"freesound {row[columns[kind.source]]}"
        return kind.layout, list(entries.values())
    return None


def is_tut(folder: Path) -> bool:
    return any(folder.glob("meta/*/[!.]*.ann"))


def read_tut(folder: Path, index: FileIndex) -> list[Entry]:
    """`audio/<context>/`, `meta/<context>/*.ann` and the fold lists in `evaluation_setup/`."""
    entries = {}
    for path in sorted(folder.glob("meta/*/[!.]*.ann")):
        context = path.parent.name
        entry = index.entry(f"{context}/{path.stem}.wav", str(path))
        entry.marks, entry.context = LabelFile(path).marks(), context
        entries[context, path.stem] = entry
    for path in sorted(folder.glob("evaluation_setup/[!.]*.txt")):
        match = re.fullmatch(r"(.+)_fold(\d+)_(?:test|evaluate)", path.stem)
        if match is None:
            continue
        context, fold = match[1], int(match[2])
        for row in Table(path).rows("\t"):
            listed = entries.get((context, PurePosixPath(row[0]).stem))
            if listed is None:
                raise row.error(f"{row[0]} has no .ann file in meta/{context}")
            if listed.fold not in (None, fold):
                raise row.error(f"{row[0]} is also tested in fold {listed.fold}")
            listed.fold = fold
    return list(entries.values())
