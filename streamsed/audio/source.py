"""What every live source gives."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from streamsed.audio.samples import Samples

STALL_S = 2.0  # a source that is silent on the wire for this long is lost


class Format(NamedTuple):
    sample_rate: int
    channels: int


class Chunk(NamedTuple):
    samples: Samples
    arrived: float  # when its last sample came, on the monotonic clock
    lost: int = 0  # samples missing just before it


class Source(Protocol):
    name: str  # safe to show: it has no password
    comes_back: bool

    def connect(self) -> Iterator[Format | Chunk]:
        """The format, then chunks until the connection ends.

        Raises `Unavailable` if there is no connection to be had now.
        """

    def hang_up(self) -> None:
        """Ends the current connection, from another thread."""
