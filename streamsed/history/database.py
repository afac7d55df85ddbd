"""The SQLite file of a history: its tables, its version, and opening it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamsed.system.errors import StreamsedError
from streamsed.system.files import PRIVATE_FILE, PRIVATE_FOLDER

FORMAT_VERSION = 1
FILE_NAME = "history.sqlite"
BUSY_S = 10

# Moments are seconds since 1970. docs/history.md explains the columns.
_TABLES = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    run TEXT,
    at REAL NOT NULL,
    time REAL NOT NULL,
    source TEXT NOT NULL,
    label TEXT NOT NULL,
    heard TEXT,
    is_open INTEGER NOT NULL,
    verdict TEXT,
    silenced_by TEXT,
    renamed_by TEXT,
    audio_bytes INTEGER,
    onset_s REAL,
    offset_s REAL,
    message TEXT NOT NULL,
    space TEXT,
    embedding BLOB
);
CREATE INDEX IF NOT EXISTS by_time ON events (at, time, label, source, verdict, silenced_by);
CREATE INDEX IF NOT EXISTS open ON events (source) WHERE is_open;
CREATE INDEX IF NOT EXISTS marked ON events (label, verdict) WHERE verdict IS NOT NULL;
CREATE INDEX IF NOT EXISTS silenced ON events (silenced_by, at) WHERE silenced_by IS NOT NULL;
CREATE INDEX IF NOT EXISTS renamed ON events (renamed_by, at) WHERE renamed_by IS NOT NULL;
CREATE INDEX IF NOT EXISTS droppable ON events (id) WHERE audio_bytes AND verdict IS NULL;
CREATE TABLE IF NOT EXISTS kinds (source TEXT, label TEXT, PRIMARY KEY (source, label));
CREATE TABLE IF NOT EXISTS outages (source TEXT, state TEXT, began REAL, ended REAL);
CREATE INDEX IF NOT EXISTS outages_by_end ON outages (ended);
CREATE TABLE IF NOT EXISTS sources (name TEXT PRIMARY KEY, seen REAL, due REAL, status TEXT);
CREATE TABLE IF NOT EXISTS prints (key TEXT PRIMARY KEY, space TEXT, prints BLOB);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
INSERT OR IGNORE INTO facts VALUES ('audio_bytes', 0), ('marks', 0);

CREATE TRIGGER IF NOT EXISTS note_kind AFTER INSERT ON events BEGIN
    INSERT INTO kinds SELECT new.source, new.label WHERE NOT EXISTS
        (SELECT 1 FROM kinds WHERE source = new.source AND label = new.label);
END;
CREATE TRIGGER IF NOT EXISTS count_audio AFTER UPDATE OF audio_bytes ON events BEGIN
    UPDATE facts SET value = value + ifnull(new.audio_bytes, 0) - ifnull(old.audio_bytes, 0)
    WHERE name = 'audio_bytes';
END;
CREATE TRIGGER IF NOT EXISTS count_marks AFTER UPDATE ON events
WHEN new.verdict IS NOT NULL OR old.verdict IS NOT NULL BEGIN
    UPDATE facts SET value = value + 1 WHERE name = 'marks';
END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def connect(folder: Path, *, create: bool) -> tuple[sqlite3.Connection, bool]:
    """A connection that starts no transaction by itself, and whether it can write.

    SQLite needs files of its own even to read. On a full or read-only disk it can do without
    them, as long as its log holds nothing.
    """
    path = folder / FILE_NAME
    if folder.is_file():
        raise StreamsedError(f"{folder}: a file; a history is a folder")
    if create:
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        if not path.exists():  # closing a file would give up this process's locks on it
            path.touch(PRIVATE_FILE)  # SQLite gives its other files the same mode
    elif not path.is_file():
        raise StreamsedError(f"{folder}: no history here; `live --history DIR` keeps one")
    with as_os_errors(path):
        try:
            return _open(path, ""), True
        except sqlite3.OperationalError as error:
            log = path.with_name(f"{FILE_NAME}-wal")
            is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
            if is_busy or not path.stat().st_size or (log.exists() and log.stat().st_size):
                raise
            return _open(path, "?immutable=1"), False


def _open(path: Path, options: str) -> sqlite3.Connection:
    address = path.absolute().as_uri() + options
    database = sqlite3.connect(
        address, timeout=BUSY_S, isolation_level=None, check_same_thread=False, uri=True
    )
    database.row_factory = sqlite3.Row
    try:
        _prepare(database, path.parent)
    except BaseException:
        database.close()
        raise
    return database


def _prepare(database: sqlite3.Connection, folder: Path) -> None:
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StreamsedError(
            f"{folder}: history format {version} is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade streamsed"
        )
    if not version:
        database.executescript(_TABLES)
    # The log counts towards the history's size, so it is kept short. It is synced only now and
    # then: a power cut can take the last events, but a kill can't, and neither does any damage.
    database.executescript(
        "PRAGMA wal_autocheckpoint = 32; PRAGMA journal_size_limit = 0; PRAGMA synchronous = NORMAL"
    )


@contextmanager
def as_os_errors(path: Path) -> Iterator[None]:
    """A full disk or a damaged file is then reported like that of any other file."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        is_frozen = getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY"
        cause = "can't be written: the disk is full or read-only" if is_frozen else str(error)
        raise OSError(0, cause, str(path)) from None
