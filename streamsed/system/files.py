"""Writing a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

_unfinished: set[Path] = set()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a hidden path beside `path`, which replaces `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial{path.suffix}")
    _unfinished.add(partial)
    try:
        yield partial
        partial.replace(path)
    finally:
        _unfinished.remove(partial)
        partial.unlink(missing_ok=True)


def exit_at_once(status: int) -> NoReturn:
    """Ends the process without waiting for anything, and leaves no half-written file."""
    for partial in list(_unfinished):
        with suppress(OSError):
            partial.unlink()
    os._exit(status)
