"""What a user says about a data folder where it can't be told from the files."""

from pathlib import Path
from typing import Literal

from streamsed.system.settings import Settings


class DataOptions(Settings):
    table: Path | None = None
    audio: Path | None = None
    label_column: str | None = None
    labels_from: Literal["folders", "files"] | None = None
    label_map: Path | None = None
    validation: Path | None = None
    skip_missing: bool = False
