"""Finds the sound in clips that have a label but no times.

Such a clip may also hold the room, a key press or a word. It is cut into bursts and the lulls
between them, and the sound is in the parts that are like the label's other clips.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from offline.data.layouts.entries import counted
from offline.data.scenes.clips import SILENCE_DBFS
from offline.detection.own.bank import Bank
from offline.detection.own.takes import OFF, ON, UNSURE, Take, runs, spread, with_fading
from streamsed.arrays import Floats
from streamsed.features.frontend import FrontEnd
from streamsed.features.settings import FeatureSettings
from streamsed.model import ModelInfo

logger = logging.getLogger(__name__)

RISE_DB, DEPTH_DB = 10, 35  # a burst is this far over a band's floor, and this near the clip's top
ROOM_DB = 15  # between bursts, what is this far below the top is the room
JOINED_S = 0.24
# Likeness as a share of the clip's best part. A lull must do better, as it has the room in common.
BURST_ON, LULL_ON, LULL_OFF = 0.55, 0.85, 0.6


class _Part(NamedTuple):
    take: int
    steps: slice
    is_burst: bool
    depth_db: float  # how far it lies below the clip's top; infinite if silent


def located(takes: Sequence[Take], bank: Bank, info: ModelInfo) -> list[Take]:
    """The same takes, with the marks of those without times narrowed to their sound."""
    marks = [take.marks.copy() for take in takes]
    untimed = [n for n, take in enumerate(takes) if not take.recording.timed]
    parts = [part for n in untimed for part in _parts(n, takes[n], info)]
    everyday = unit(bank.scenes[:, 0])
    for label in range(marks[0].shape[1]):
        own = [part for part in parts if takes[part.take].marks[0, label] == ON]
        for part in own:
            marks[part.take][part.steps, label] = OFF
        if heard := [part for part in own if part.depth_db < DEPTH_DB]:
            for part, mark in zip(heard, _judged(heard, takes, everyday), strict=True):
                marks[part.take][part.steps, label] = mark
    found = {takes[n].recording.name for n in untimed if (marks[n] == ON).any()}
    labelled = {takes[n].recording.name for n in untimed if takes[n].recording.labels}
    if lost := sorted(labelled - found):
        logger.warning("left out, as no sound stands out in them: %s", counted(lost, "clip"))
    return [
        replace(take, marks=with_fading(new, step_s=info.step_s))
        for take, new in zip(takes, marks, strict=True)
    ]


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
    return scaled


def _parts(number: int, take: Take, info: ModelInfo) -> list[_Part]:
    audio = take.audio.astype(np.float32)
    # In wide bands, so that rumble does not hide a faint beep.
    bands = FeatureSettings(sample_rate=info.features.sample_rate, mel_bands=8)
    energies = np.exp(FrontEnd(bands, channels=audio.shape[1]).process(audio))
    decibels = 10 * np.log10(energies.reshape(len(take.marks), -1, bands.size).mean(axis=1))
    strongest = decibels.max(axis=1)
    if audio.std() < 10 ** (SILENCE_DBFS / 20):
        return [_Part(number, slice(None), False, np.inf)]
    depths_db = strongest.max() - strongest
    floor = np.maximum(np.quantile(decibels, 0.15, axis=0), strongest.max() - DEPTH_DB - RISE_DB)
    loud = (decibels > floor + RISE_DB).any(axis=1) & (depths_db < DEPTH_DB)
    gap = round(JOINED_S / info.step_s)
    bursts = ~spread(~spread(loud, after=gap), before=gap)
    return [
        *(_Part(number, steps, True, 0) for steps in runs(bursts)),
        *(
            _Part(number, steps, False, float(np.median(depths_db[steps])))
            for steps in runs(~bursts)
        ),
    ]


def _judged(parts: Sequence[_Part], takes: Sequence[Take], everyday: Floats) -> list[int]:
    """A mark for each part of one label's clips."""
    means = [takes[part.take].embedding[part.steps].mean(0, np.float32) for part in parts]
    vectors = unit(np.stack(means))
    _, clip_of = np.unique([takes[part.take].recording.name for part in parts], return_inverse=True)
    clips = clip_of == np.arange(clip_of.max() + 1)[:, None]
    is_burst = np.array([part.is_burst for part in parts])
    has_burst = (clips & is_burst).any(axis=1)
    is_steady = has_burst.mean() <= 0.5
    # A steady sound is its clips' lull. Among clips with bursts, one without any missed the sound.
    usual = ~is_burst if is_steady else is_burst

    similarities = np.clip(vectors @ vectors.T, 1e-3, 1) * usual
    nearest = np.stack([similarities[:, clip].max(axis=1) for clip in clips])
    likeness = (nearest * ~clips if len(clips) > 1 else nearest).mean(axis=0) + 1e-9
    # Talk or clatter can be in every clip too, but is no news to the bank.
    likeness *= 1 - np.clip((vectors @ everyday.T).max(axis=1), 0, 0.9)
    best = np.where(clips & (is_burst | is_steady), likeness, 0).max(axis=1)[clip_of]

    on = (best > 0) & (likeness >= best * np.where(is_burst | is_steady, BURST_ON, LULL_ON))
    off = ~is_burst & (likeness < best * LULL_OFF)
    is_room = np.array([part.depth_db > ROOM_DB for part in parts]) & (not is_steady)
    marks: list[int] = np.select([is_room, on, off], [OFF, ON, OFF], UNSURE).tolist()
    return marks
