"""Holds each recording's labels against its audio."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import soundfile

from offline.data.dataset import Annotation, Recording
from offline.data.label_files import Mark
from offline.data.labels import is_background
from offline.data.layouts.entries import Entry
from streamsed.audio.decoder import Decoder
from streamsed.system.errors import StreamsedError

# Labels are rounded, and codecs pad or trim a frame or two. So much is cut off without a word.
OVERHANG_S = 0.1


def checked_recording(entry: Entry, rename: Callable[[str], str]) -> Recording:
    """Raises if the audio is unreadable or a label does not fit it."""
    if entry.audio is None:
        duration_s = max((mark.times_s[1] for mark in entry.marks if mark.times_s), default=0.0)
        digest = ""
    else:
        duration_s = _duration_s(entry.audio)
        with entry.audio.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    sounds = [mark for mark in entry.marks if not is_background(rename(mark.label))]
    marks = [mark for mark in sounds if not is_point(mark)]
    if sounds and not marks:  # it would pass for audio without the sound
        raise StreamsedError(f"{sounds[0].place}: only point labels; give each a start and an end")
    if misfits := [f"{m.place}: {m.label!r} {c}" for m in marks if (c := _misfit(m, duration_s))]:
        raise StreamsedError(first_few(misfits))
    spans_s = [mark.times_s or (0.0, duration_s) for mark in marks]
    return Recording(
        name=entry.name,
        audio=entry.audio,
        duration_s=duration_s,
        annotations=merge_overlaps(
            Annotation(onset_s, min(offset_s, duration_s), rename(mark.label))
            for mark, (onset_s, offset_s) in zip(marks, spans_s, strict=True)
        ),
        group=entry.source,
        timed=all(mark.times_s for mark in marks),
        fold=entry.fold,
        subset=entry.subset,
        context=entry.context,
        digest=digest,
    )


def is_point(mark: Mark) -> bool:
    """A click in Audacity makes one, and TUT 2017 has one too."""
    return mark.times_s is not None and mark.times_s[0] == mark.times_s[1]


def first_few(causes: list[str]) -> str:
    return "; ".join(causes[:3]) + (f"; and {len(causes) - 3} more" if len(causes) > 3 else "")


def _duration_s(audio: Path) -> float:
    # Opening a decoder takes milliseconds, which adds up over 100,000 clips. Only a WAV's
    # header is trusted, as that of a compressed file may guess the length from the bit rate.
    if audio.suffix.lower() == ".wav":
        with audio.open("rb") as file, suppress(soundfile.SoundFileError):
            info = soundfile.info(file)
            if info.frames and info.format.startswith("WAV") and "MPEG" not in info.subtype:
                return float(info.duration)
    with Decoder(audio) as decoder:
        samples = sum(len(block) for block in decoder.blocks(block_s=10))
        if not samples:
            raise StreamsedError(f"{audio}: the recording is empty")
        return samples / decoder.sample_rate


def _misfit(mark: Mark, duration_s: float) -> str:
    if mark.times_s is None:
        return ""
    onset_s, offset_s = mark.times_s
    if offset_s < onset_s:
        return f"ends at {offset_s:g} s, before its start at {onset_s:g} s"
    if onset_s < 0:
        return f"starts at {onset_s:g} s, before the recording"
    if onset_s >= duration_s or offset_s > duration_s + OVERHANG_S:
        return f"ends at {offset_s:g} s, past the end of its audio at {duration_s:g} s"
    return ""


def merge_overlaps(annotations: Iterable[Annotation]) -> tuple[Annotation, ...]:
    """Joins those of one label that overlap or touch, as a detector has one switch per label."""
    merged: list[Annotation] = []
    for new in sorted(annotations, key=lambda annotation: (annotation.label, annotation.onset_s)):
        if merged and (last := merged[-1]).label == new.label and new.onset_s <= last.offset_s:
            merged[-1] = Annotation(last.onset_s, max(last.offset_s, new.offset_s), new.label)
        else:
            merged.append(new)
    return tuple(sorted(merged))
