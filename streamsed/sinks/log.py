"""Appending events to a file of JSON lines."""

import os
from pathlib import Path

from streamsed.events import to_json
from streamsed.sinks.background import InBackground
from streamsed.sinks.sink import Setup, Sink, Update


def open_sink(setup: Setup) -> Sink:
    assert setup.config.log is not None
    sink = EventLog(setup.config.log)
    return InBackground(sink, name=f"the log {setup.config.log}") if setup.live else sink


class EventLog(Sink):
    """Opens the file for each event, so that it can be rotated at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()

    def send(self, update: Update) -> None:
        lines = "".join(f"{to_json(m)}\n" for m in update.messages if m["type"] == "event")
        if not lines:
            return
        with self._path.open("a+b") as file:
            size = os.fstat(file.fileno()).st_size
            # A full disk or a power cut can leave half a line, which must not spoil this one.
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * bool(is_torn) + lines.encode())
