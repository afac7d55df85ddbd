"""Recording examples from a microphone."""

import threading
from collections.abc import Callable
from datetime import datetime
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np
import soundfile

from streamsed.arrays import Samples
from streamsed.audio.feed import Ended, Feed, Item
from streamsed.audio.microphone import OPEN_TIMEOUT_S
from streamsed.audio.source import STALL_S, Chunk, Format, Source
from streamsed.errors import StreamsedError
from streamsed.files import atomic_path


def record(
    source: Source, *, seconds: float, stop: threading.Event, on_block: Callable[[Samples], None]
) -> tuple[Samples, int]:
    """Audio and its rate. There is less than `seconds` if `stop` is set or the source is lost."""
    inbox: SimpleQueue[tuple[Feed, Item]] = SimpleQueue()
    feed = Feed(source, inbox, wait=False)
    feed.start()
    blocks: list[Samples] = []
    rate = held = 0
    try:
        while not stop.is_set() and held < max(1, seconds * rate):
            item = inbox.get(timeout=STALL_S if rate else OPEN_TIMEOUT_S + 1)[1]
            feed.taken(1)
            if isinstance(item, Format):
                rate = item.sample_rate
            elif isinstance(item, Chunk):
                blocks.append(item.samples)
                held += len(item.samples)
                on_block(item.samples)
            elif isinstance(item, Ended) and item.error:
                raise item.error
            else:
                break
    except Empty:
        pass
    finally:
        feed.close()
    if not blocks:
        raise StreamsedError(f"{source.name} gave no audio")
    return np.concatenate(blocks)[: max(1, round(seconds * rate))], rate


def save_example(folder: Path, samples: Samples, sample_rate: int) -> Path:
    """Writes a new file into a class folder, and never over one."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}"
    names = (folder / f"{stem}{f'-{n}' * (n > 1)}.wav" for n in count(1))
    path = next(each for each in names if not each.exists())
    with atomic_path(path) as partial, partial.open("wb") as file:
        soundfile.write(file, samples, sample_rate, "PCM_24", format="WAV")
    return path
