"""A user's verdicts, and the corrections that follow from them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from streamsed.audio.samples import Floats
from streamsed.detection.corrections.corrector import ALARM_PAUSES_S, alarm_limit_s
from streamsed.detection.corrections.prints import covering, telling_steps
from streamsed.detection.corrections.rules import MAX_PRINTS, TOO_LIKE, Correction, realness
from streamsed.detection.corrections.space import space_of
from streamsed.history.audio import read_audio
from streamsed.history.entries import RIGHT, WRONG, Entry
from streamsed.history.models import model_of
from streamsed.history.store import History
from streamsed.labels import spelled
from streamsed.model import Model
from streamsed.system.errors import StreamsedError
from streamsed.system.text import printable

MAX_LABEL_LENGTH, MAX_KEYS = 64, 5000


class Marked(NamedTuple):
    verdict: str | None
    warnings: list[str]


def mark(history: History, keys: Sequence[str], verdict: str | None) -> Marked:
    """Gives all the events "right", "wrong", a label, or None to undo; or, on an error, none."""
    if len(keys) > MAX_KEYS:
        raise StreamsedError(f"at most {MAX_KEYS} events can be marked at once, not {len(keys)}")
    if verdict not in (None, RIGHT, WRONG):
        verdict = checked_label(history, verdict)
    history.query("PRAGMA synchronous = FULL")
    with history.transaction():
        labels = {history.entry(key).label for key in keys}
        for key in keys:
            history.query(
                "UPDATE events SET verdict = iif(label = ?, ?, ?) WHERE key = ?",
                *(verdict, RIGHT, verdict, key),
            )
            if verdict is None:
                history.query("DELETE FROM prints WHERE key = ?", key)
    if verdict is None:
        return Marked(None, [])
    model = model_of(history)
    doubts = Counter(_doubt(history, history.entry(key), model) for key in dict.fromkeys(keys))
    warnings = [
        f"{n} of the events: {doubt}" if len(keys) > 1 else doubt
        for doubt, n in doubts.items()
        if doubt
    ]
    return Marked(RIGHT if labels == {verdict} else verdict, warnings)


def checked_label(history: History, name: str) -> str:
    """A known label in any spelling, or a new one in the usual spelling."""
    label = spelled(name)
    if not label.strip() or len(label) > MAX_LABEL_LENGTH or printable(label) != label:
        raise StreamsedError(
            f"a label has 1 to {MAX_LABEL_LENGTH} printable characters, unlike {name[:80]!r}"
        )
    if label in (RIGHT, WRONG):
        raise StreamsedError(f"{name!r} is a verdict, and can't be a label")
    return next((each for each in model_of(history).info.labels if spelled(each) == label), label)


def corrections(history: History, model: Model) -> list[Correction]:
    return [
        Correction(each.key, each.source, each.heard, each.meant, _duration_s(each), prints)
        for each in history.marked()
        if each.heard and len(prints := _prints(history, each, model))
    ]


def _duration_s(entry: Entry) -> float:
    return float(entry.message.get("duration") or entry.span_s[1] - entry.span_s[0])


def _prints(history: History, entry: Entry, model: Model) -> Floats:
    """Taken from the audio once for each network. Without audio, the embedding has to do."""
    assert entry.heard is not None
    space = space_of(model)
    none = space.whitening[:0]
    cached = "SELECT prints FROM prints WHERE key = ? AND network = ?"
    for (content,) in history.query(cached, entry.key, space.network):
        return np.frombuffer(content, "<f2").astype(np.float32).reshape(-1, none.shape[1])
    try:
        if entry.clip is None:
            raise StreamsedError("no audio")
        steps = telling_steps(model, space, entry.heard, *read_audio(entry.clip), entry.span_s)
    except StreamsedError:  # also from a model without this label
        is_usable = entry.embedding is not None and entry.network == space.network
        return np.asarray(entry.embedding)[None] if is_usable else none
    prints = space.prints(entry.heard, steps)
    rounded = prints[covering(prints, MAX_PRINTS)].astype("<f2")
    with suppress(OSError):  # a full disk must not stop a correction
        history.query(
            "REPLACE INTO prints VALUES (?, ?, ?)", entry.key, space.network, rounded.tobytes()
        )
    return rounded.astype(np.float32)


def _doubt(history: History, entry: Entry, model: Model) -> str | None:
    """What the user should know of this mark's effect."""
    if entry.heard in (None, entry.meant):
        return None
    assert entry.heard is not None
    prints = _prints(history, entry, model)
    if not len(prints):
        return None if entry.is_open else "no audio is kept that this model could compare with"
    real, name = realness(space_of(model), entry.heard, prints), entry.heard
    if real is None and name not in ALARM_PAUSES_S:
        return None
    if real is None:
        doubt = f"this model has no reference alerts, so a real {name} may be taken for it"
    elif real >= TOO_LIKE:
        doubt = f"it is too like a real {name}, so only close repeats are corrected"
    else:
        return None
    if name in ALARM_PAUSES_S:
        limit_s = alarm_limit_s(_duration_s(entry))
        return f"{doubt}; an alarm that goes on for {limit_s:.0f} s is announced in any case"
    return f"{doubt}; a real one that is just the same would be missed"
