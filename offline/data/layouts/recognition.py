"""Tells a folder's layout from the files in it."""

from pathlib import Path

from offline.data.labels import is_background
from offline.data.layouts.class_folders import (
    folders_name_classes,
    read_class_folders,
    refuse_wrapped,
)
from offline.data.layouts.entries import Entry, FileIndex, counted, find_text_files
from offline.data.layouts.published import CLIP_TABLE_NAMES, is_tut, read_clip_table, read_tut
from offline.data.layouts.side_files import Survey, read_side_files, read_table, survey
from offline.data.options import DataOptions
from offline.data.subsets import subset_of_path
from streamsed.system.errors import StreamsedError


def read_layout(folder: Path, index: FileIndex, options: DataOptions) -> tuple[str, list[Entry]]:
    """The name of the layout, and its recordings."""
    layout, entries = _recognise(folder, index, options)
    if layout != "class folders" and entries:
        _add_background(entries, index)
        by_folder = [subset_of_path(entry.name) for entry in entries]
        if len(set(by_folder) - {None}) > 1 and not any(e.subset or e.fold for e in entries):
            for entry, subset in zip(entries, by_folder, strict=True):
                entry.subset = subset or "train"
    # `dev` beside `eval` alone is what there is to train on.
    if {"validation", "test"} == {e.subset for e in entries if not _is_in_background(e.name)}:
        for entry in entries:
            entry.subset = "test" if entry.subset == "test" else "train"
    return layout, entries


def _add_background(entries: list[Entry], index: FileIndex) -> None:
    listed = {entry.audio for entry in entries}
    for audio in index.paths:
        if audio not in listed and _is_in_background(name := index.name(audio)):
            entries.append(Entry(name=name, audio=audio, place=str(audio)))


def _is_in_background(name: str) -> bool:
    return any(map(is_background, name.split("/")[:-1]))


def _recognise(folder: Path, index: FileIndex, options: DataOptions) -> tuple[str, list[Entry]]:
    column = options.label_column
    if options.table is not None:
        return read_any_table(options.table, index, column)
    if is_tut(folder):
        return "TUT", read_tut(folder, index)

    spoken_for = [path.resolve() for path in (options.validation, options.label_map) if path]
    text_files = [
        path
        for path in find_text_files(folder)
        if not any(path.resolve().is_relative_to(other) for other in spoken_for)
    ]
    published = [path for path in text_files if path.name.lower() in CLIP_TABLE_NAMES]
    if len(published) == 1 and options.labels_from != "folders":
        return read_any_table(published[0], index, column)

    found = survey(text_files, folder, index, column)
    if options.labels_from == "folders":
        return "class folders", read_class_folders(found, index, column)
    if len(found.tables) == 1 and not found.beside:
        return read_any_table(found.tables[0], index, column)
    if found.tables:
        names = [str(path.relative_to(folder)) for path in found.tables]
        others = " as well as label files of single recordings" if found.beside else ""
        raise StreamsedError(
            f"{folder}: found {counted(names, 'table')}{others}; choose one with --table"
        )
    if options.labels_from is None and folders_name_classes(found, index, column):
        refuse_wrapped(index)
        return "class folders", read_class_folders(found, index, column)
    if not found.beside and not found.orphans:
        raise _no_labels(folder, found, index)
    return "label files", read_side_files(found, index, column)


def read_any_table(path: Path, index: FileIndex, column: str | None) -> tuple[str, list[Entry]]:
    return read_clip_table(path, index, column) or ("table", read_table(path, index, column))


def _no_labels(folder: Path, found: Survey, index: FileIndex) -> StreamsedError:
    if not index.paths:
        return StreamsedError(f"{index.folder}: no recordings in this folder")
    nearest = f" ({found.unread[0]})" if found.unread else ""
    return StreamsedError(
        f"{folder}: no labels found; give the folder that holds one folder of clips for each "
        f"class, or put a label file beside each recording, or give --table{nearest}"
    )
