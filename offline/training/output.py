"""What a finished run may write over."""

from pathlib import Path
from tempfile import TemporaryFile

from streamsed.errors import StreamsedError
from streamsed.model import BUNDLED_MODEL, Model


def check_out(out: Path) -> None:
    """The folder can be written, and only a detector of the user's own is ever replaced."""
    folder = next(parent for parent in out.absolute().parents if parent.exists())
    try:
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise StreamsedError(f"{out}: can't write in {folder}: {error.strerror}") from None
    if not out.exists():
        return
    if out.samefile(BUNDLED_MODEL):
        raise StreamsedError(f"{out}: the bundled model is not overwritten; choose another --out")
    try:
        Model.load(out)
    except StreamsedError:
        raise StreamsedError(
            f"{out}: exists and is not a streamsed detector, so it is not overwritten"
        ) from None
