"""Sets each class's threshold, least duration and hold by tracking validation clips."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from offline.detection.everyday.corpus import Row, Sound
from offline.detection.everyday.scoring import clip_events
from offline.detection.everyday.settings import STEP_S, Costs, Recipe
from streamsed.audio.samples import Floats
from streamsed.model import ClassInfo

SPLITS = ("valid", "held-out", "valid-background", "quiet-room")
# From 0.5: an hour of validation audio cannot show that a lower one is safe to leave on.
THRESHOLDS = special.expit(np.arange(0, 3.1, 0.25)).round(2)
QUIET_ROOM_DBFS = -55
MIN_DURATIONS_S = (0.04, 0.08, 0.16, 0.32)
HOLDS_S = (0.8, 1.2, 2.0)
MAX_EVENTS_PER_CLIP = 1.2
MAX_WAIT_S = 1.0
LEAST_CLIPS = 5
# A class leans on its group's costs as if they came from this many clips of its own.
GROUP_CLIPS = 15
# What training puts there: a frame's half, and the steps for which a target outlasts its sound.
ONSET_LAG_S, OFFSET_LAG_S = 0.02, 0.16


def as_heard(sound: Sound) -> NDArray[np.floating]:
    """Published recordings of quiet rooms have often been turned up; this turns them down."""
    if sound.row.split != "quiet-room":
        return sound.audio
    audio = sound.audio.astype(np.float32)
    return audio * np.float32(min(1, 10 ** (QUIET_ROOM_DBFS / 20) / (audio.std() + 1e-9)))


def calibrate(
    recipe: Recipe, rows: Sequence[Row], tables: Sequence[Floats]
) -> tuple[ClassInfo, ...]:
    """`tables` holds each row's scores. Alerts form one group and the other classes another.

    A background's label names a sound somewhere in it, which is neither due nor false there.
    """
    settings, classes = recipe.settings, {}
    others = [label for label in recipe.labels if label not in settings.alerts]
    for group, costs in (settings.alerts, settings.alert_costs), (others, settings.other_costs):
        columns = {label: [t[:, recipe.labels.index(label)] for t in tables] for label in group}
        surfaces = {label: _costs(label, rows, columns[label], costs) for label in group}
        clips = {label: sum(_is_clip_of(label, row) for row in rows) for label in group}
        counted = [k for k in group if clips[k] >= LEAST_CLIPS and k not in settings.ubiquitous]
        measured = [surfaces[label] for label in counted]
        for label in group:
            note = "" if clips[label] >= LEAST_CLIPS else "too little real audio to be measured"
            if not measured:
                classes[label] = _candidate(label, 0.5, 0.08).model_copy(update={"note": note})
                continue
            own = clips[label] / (clips[label] + GROUP_CLIPS) if label in counted else 0
            surface = own * surfaces[label] + (1 - own) * np.mean(measured, axis=0)
            # A handful of clips make a jagged curve, whose deepest notch is luck.
            surface = ndimage.gaussian_filter1d(surface, 1, axis=0, mode="nearest")
            threshold, duration = np.unravel_index(surface.argmin(), surface.shape)
            chosen = _candidate(label, THRESHOLDS[threshold], MIN_DURATIONS_S[duration])
            positives = [
                s for s, row in zip(columns[label], rows, strict=True) if _is_clip_of(label, row)
            ]
            hold_s = max(_hold_s(chosen, positives), settings.least_hold_s.get(label, 0))
            classes[label] = chosen.model_copy(update={"hold_s": hold_s, "note": note})
    return tuple(classes[label] for label in recipe.labels)


def _is_clip_of(label: str, row: Row) -> bool:
    return row.label == label and row.split != "valid-background"


def _candidate(label: str, threshold: float, min_duration_s: float) -> ClassInfo:
    return ClassInfo(
        label=label,
        threshold=threshold,
        off_threshold=round(threshold / 2, 2),
        min_duration_s=min_duration_s,
        hold_s=HOLDS_S[-1],
        onset_lag_s=ONSET_LAG_S,
        offset_lag_s=OFFSET_LAG_S,
    )


def _costs(
    label: str, rows: Sequence[Row], scores: Sequence[Floats], costs: Costs
) -> NDArray[np.float64]:
    """(thresholds, least durations): the share of clips missed, plus the other costs."""
    candidates = [_candidate(label, *pair) for pair in product(THRESHOLDS, MIN_DURATIONS_S)]
    counts, decided_s = _track(scores, candidates)
    seconds = np.array([row.seconds for row in rows])
    present = np.array([_is_clip_of(label, row) for row in rows], bool)
    splits = np.array([row.split if row.label != label else "" for row in rows])
    total = (counts[present] == 0).sum(axis=0) / max(present.sum(), 1)
    for absent, cost in (
        (splits == "valid-background", costs.background),
        (splits == "quiet-room", costs.quiet),
        (np.isin(splits, ["valid", "held-out"]), costs.confusion),
    ):
        total += cost * counts[absent].sum(axis=0) * 3600 / max(seconds[absent].sum(), 1)
    # A clip waits from when the most eager candidate announces it; one that is missed has paid.
    waits_s = np.nan_to_num(decided_s[present] - decided_s[present, :1]).clip(max=MAX_WAIT_S)
    total += costs.delay * waits_s.sum(axis=0) / max(present.sum(), 1)
    return np.reshape(total, (len(THRESHOLDS), -1))


def _hold_s(chosen: ClassInfo, positives: Sequence[Floats]) -> float:
    """The shortest hold at which a clip of the sound is, nearly always, one event."""
    counts = _track(positives, [chosen.model_copy(update={"hold_s": s}) for s in HOLDS_S])[0]
    fits = counts.sum(axis=0) <= MAX_EVENTS_PER_CLIP * counts.any(axis=1).sum()
    return HOLDS_S[fits.argmax()] if fits.any() else HOLDS_S[-1]


def _track(
    scores: Sequence[Floats], candidates: Sequence[ClassInfo]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Two (clips, candidates): how many events one class's scores give under each candidate's
    settings, and when the first is decided."""
    counts = np.zeros((len(scores), len(candidates)), np.int64)
    decided_s = np.full(counts.shape, np.nan)
    for number, each in enumerate(scores):
        if each.max() >= THRESHOLDS[0]:
            table = np.tile(each[:, None], len(candidates))
            for change in reversed(clip_events(table, candidates, step_s=STEP_S)):
                counts[number, change.column] += change.is_on
                decided_s[number, change.column] = change.decided * STEP_S
    return counts, decided_s
