"""Appending events to a file of JSON lines."""

import os
from pathlib import Path

from streamsed.events import Message, to_json


class EventLog:
    """Opens the file for each event, so that it can be rotated at any time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()

    def send(self, message: Message) -> None:
        if message["type"] != "event":
            return
        with self._path.open("a+b") as file:
            size = os.fstat(file.fileno()).st_size
            # A full disk or a power cut can leave half a line, which must not spoil this one.
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" * bool(is_torn) + to_json(message).encode() + b"\n")
