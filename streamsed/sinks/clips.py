"""Saving each event's audio in class folders, where `streamsed train` can read it."""

import io
import os
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from streamsed.audio.samples import to_int16
from streamsed.detection.detector import MAX_BRIDGED_GAP_S
from streamsed.events import Event
from streamsed.sinks.background import Background
from streamsed.sinks.sink import Heard, Setup, Sink, Update
from streamsed.sinks.tables import audacity_line
from streamsed.system.files import PRIVATE_FOLDER, atomic_path, remove_partials
from streamsed.system.receipts import Receipts
from streamsed.system.text import file_name, slug

PRE_ROLL_S, POST_ROLL_S, MAX_EVENT_S = 3.0, 1.0, 20.0
MAX_WAITING_CLIPS = 32


class Clip(NamedTuple):
    stem: str
    label: str
    samples: NDArray[np.int16]
    sample_rate: int
    onset_s: float
    offset_s: float


def open_sink(setup: Setup) -> Sink:
    assert setup.config.clips is not None
    folder = ClipFolder(setup.config.clips, max_bytes=setup.config.clips_max_mb * 1e6)
    return Clips(folder, live=setup.live)


class Clips(Sink):
    name = "clips"
    wants_audio = True

    def __init__(self, folder: "ClipFolder", *, live: bool) -> None:
        self._slow = Background(folder.send, name="clips", capacity=MAX_WAITING_CLIPS)
        self._save, self._live = self._slow.send if live else folder.send, live
        self._cutters: dict[str, ClipCutter] = {}

    def send(self, update: Update) -> None:
        if update.heard:
            if update.source not in self._cutters:
                self._cutters[update.source] = ClipCutter(update.source, self._save, self._live)
            self._cutters[update.source].take(update.heard, update.events)
        elif update.status and update.status["state"] in ("source_lost", "stopped"):
            self._cutters.pop(update.source, None)

    def is_failing(self, source: str) -> bool:
        return bool(self._slow.trouble)

    def reload(self, setup: Setup) -> None:
        self._cutters.clear()  # the channels may change

    def close(self) -> None:
        self._slow.close()


class ClipFolder:
    """Stays under `max_bytes` by deleting its oldest clips, if nobody has moved or changed them."""

    def __init__(self, folder: Path, *, max_bytes: float) -> None:
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        remove_partials(folder, below=True)
        self._folder, self._max_bytes = folder, max_bytes
        self._receipts = Receipts(folder)
        self._receipts.make_private()
        found, sounds = [], set(self._receipts.paths(".wav"))
        for path in self._receipts.paths(".txt"):
            sound = path.with_suffix(".wav")
            if sound not in sounds and not sound.exists() and self._receipts.recipe_of(path) == "":
                path.unlink()  # its writer was killed before the audio
                self._forget(path)
        for path in sounds:
            if path.exists():
                found.append((path.stat().st_mtime_ns, str(path), _size(path)))
            else:
                self._forget(path)
        self._kept = deque((path, size) for _, path, size in sorted(found))
        self._bytes = sum(size for _, size in self._kept)

    def send(self, clip: Clip) -> None:
        sound = io.BytesIO()
        soundfile.write(sound, clip.samples, clip.sample_rate, "PCM_16", format="WAV")
        labels = audacity_line(clip.onset_s, clip.offset_s, clip.label).encode()
        size = sound.tell() + len(labels)
        if size > self._max_bytes:
            raise OSError(f"a clip of {size / 1e6:.1f} MB is over the folder's limit")
        while self._bytes + size > self._max_bytes:
            self._drop_oldest()
        path = self._folder / file_name(clip.label) / f"{clip.stem}.wav"
        try:
            self._write(path.with_suffix(".txt"), labels)
            self._write(path, sound.getbuffer())
        except OSError:
            path.with_suffix(".txt").unlink(missing_ok=True)
            self._forget(path)
            raise
        self._kept.append((str(path), size))
        self._bytes += size

    def _write(self, path: Path, content: bytes | memoryview) -> None:
        with atomic_path(path, private=True) as partial:
            partial.write_bytes(content)
            self._receipts.write(path, content=partial)

    def _drop_oldest(self) -> None:
        name, size = self._kept.popleft()
        self._bytes -= size
        pair = [Path(name), Path(name).with_suffix(".txt")]
        if all(self._receipts.recipe_of(each) is not None for each in pair if each.exists()):
            for each in pair:
                each.unlink(missing_ok=True)
        self._forget(pair[0])

    def _forget(self, path: Path) -> None:
        self._receipts.forget(path)
        self._receipts.forget(path.with_suffix(".txt"))


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in (path, path.with_suffix(".txt")) if each.exists())


class ClipCutter:
    """Keeps one stream's last seconds, and cuts a clip when an event ends or has gone on long."""

    def __init__(self, source: str, save: Callable[[Clip], None], live: bool) -> None:
        self._source, self._save, self._live = slug(source), save, live
        self._blocks: deque[NDArray[np.int16]] = deque()
        self._held = self._end = 0
        self._open: dict[int, Event] = {}

    def take(self, heard: Heard, events: Sequence[Event]) -> None:
        if len(heard.audio):
            self._keep(heard)
        for event in events:
            if event.state == "on":
                self._open[event.id] = event
            elif on := self._open.pop(event.id, None):
                self._cut(heard, on, event.time)
        for on in [each for each in self._open.values() if heard.time - each.time > MAX_EVENT_S]:
            self._cut(heard, self._open.pop(on.id), heard.time)
        limit = (PRE_ROLL_S + MAX_EVENT_S) * heard.sample_rate
        while self._blocks and self._held - len(self._blocks[0]) >= limit:
            self._held -= len(self._blocks.popleft())

    def _keep(self, heard: Heard) -> None:
        end = round(heard.time * heard.sample_rate)
        missing = end - len(heard.audio) - self._end
        if not self._blocks or missing > MAX_BRIDGED_GAP_S * heard.sample_rate:
            self._blocks.clear()
            self._held = missing = 0
        scaled = to_int16(heard.audio)
        self._blocks.append(np.pad(scaled, ((missing, 0), (0, 0))) if missing else scaled)
        self._held += len(self._blocks[-1])
        self._end = end

    def _cut(self, heard: Heard, on: Event, offset_s: float) -> None:
        rate, first = heard.sample_rate, self._end - self._held
        start = max(first, round((on.time - PRE_ROLL_S) * rate))
        stop = min(self._end, round((offset_s + POST_ROLL_S) * rate))
        span = (max(0, on.time - start / rate), min(offset_s, stop / rate) - start / rate)
        if span[1] <= span[0]:
            return
        pieces = []
        for block in self._blocks:
            pieces.append(block[max(0, start - first) : max(0, stop - first)])
            first += len(block)
        samples = np.concatenate(pieces)
        if self._live:
            began = datetime.now(UTC) - timedelta(seconds=heard.time - on.time)
            stem = f"{began:%Y%m%dT%H%M%SZ}_{self._source}"
        else:
            stem = f"{self._source}_{on.time:09.2f}s"
        # The random end keeps it from replacing another clip, also when a user moves it.
        self._save(Clip(f"{stem}_{os.urandom(3).hex()}", on.label, samples, rate, *span))
