"""The buffer between the audio callback and the thread that drains it."""

from queue import SimpleQueue
from typing import NamedTuple


class Block(NamedTuple):
    data: bytes
    arrived: float  # on the monotonic clock
    lost: int  # samples missing just before it


class RingBuffer:
    """Preallocated slots of one block each, for one writer, which never waits, and one reader."""

    def __init__(self, *, slots: int, block_length: int, block_bytes: int, sample_rate: int):
        self._slots = [memoryview(bytearray(block_bytes)) for _ in range(slots)]
        self._block_length, self._sample_rate = block_length, sample_rate
        self._stamps: SimpleQueue[tuple[float, int] | None] = SimpleQueue()
        self._written = self._read = self._lost = 0
        self._last_arrival: float | None = None

    def write(self, data: bytes, arrived: float, *, overflowed: bool = False) -> None:
        """`overflowed` says that the driver lost audio before this block, but not how much."""
        if overflowed and self._last_arrival is not None:
            elapsed = round((arrived - self._last_arrival) * self._sample_rate)
            self._lost += max(0, elapsed - self._block_length)
        self._last_arrival = arrived
        if self._written - self._read == len(self._slots):
            self._lost += self._block_length
            return
        self._slots[self._written % len(self._slots)][:] = data
        self._written += 1
        self._stamps.put((arrived, self._lost))
        self._lost = 0

    def read(self) -> Block | None:
        """Waits for the next block; None once the writer has closed."""
        if (stamp := self._stamps.get()) is None:
            return None
        data = bytes(self._slots[self._read % len(self._slots)])
        self._read += 1
        return Block(data, *stamp)

    def close(self) -> None:
        self._stamps.put(None)
