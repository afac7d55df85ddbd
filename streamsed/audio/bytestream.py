"""Bytes that come in order, and can be looked at before they are taken."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self

from streamsed.system.errors import StreamsedError

BLOCK_BYTES = 1 << 16


class ByteStream:
    """A file that FFmpeg can read but not seek in. A read gives what has come, without waiting
    for more.

    A failure ends it and is kept in `error`, so that what came before it is still decoded.
    """

    def __init__(self, blocks: Iterable[bytes], *, name: str = "") -> None:
        self.name = name  # FFmpeg tells formats without a header by their suffix
        self.error: Exception | None = None
        self._blocks = filter(None, blocks)
        self._held = bytearray()

    @classmethod
    def reading(cls, read: Callable[[int], bytes], *, name: str = "") -> Self:
        return cls(iter(partial(read, BLOCK_BYTES), b""), name=name)

    def peek(self, size: int, offset: int = 0) -> bytes:
        """As `os.pread`, from the present place. Short only at the end."""
        while len(self._held) < offset + size and (block := self._next()):
            self._held += block
        return bytes(self._held[offset : offset + size])

    def read(self, size: int = BLOCK_BYTES) -> bytes:
        if not self._held:
            if len(block := self._next()) <= size:
                return block
            self._held += block
        block = bytes(self._held[:size])
        del self._held[:size]
        return block

    def unread(self, data: bytes) -> None:
        self._held[:0] = data

    def take(self, size: int = 1 << 62) -> Iterator[bytes]:
        """The next `size` bytes, or all that are left, in blocks."""
        while size > 0 and (block := self.read(min(size, BLOCK_BYTES))):
            size -= len(block)
            yield block

    def skip(self, size: int = 1 << 62) -> None:
        for _ in self.take(size):
            pass

    def _next(self) -> bytes:
        try:
            return next(self._blocks, b"")
        except (OSError, StreamsedError) as error:
            self.error, self._blocks = error, filter(None, ())
            return b""
