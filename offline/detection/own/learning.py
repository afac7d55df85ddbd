"""From a data set to a model file that also knows its labels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from offline.data.dataset import Dataset
from offline.data.layouts.entries import counted
from offline.detection.own.bank import Bank
from offline.detection.own.embedding import Embedder
from offline.detection.own.folds import Folds
from offline.detection.own.graft import graft
from offline.detection.own.heads import train_heads
from offline.detection.own.lessons import Lessons, packed_lessons, scene_count
from offline.detection.own.locating import located
from offline.detection.own.lookalikes import unlike_scenes
from offline.detection.own.results import LabelResult, count_held_out
from offline.detection.own.settings import OwnSettings
from offline.detection.own.takes import ON, read_takes
from offline.detection.own.thresholds import HeldOutPeaks
from offline.training.cache import cached_array, checkpoint_path, fingerprint
from offline.training.output import check_out
from streamsed.labels import spelled
from streamsed.model import ClassInfo, Model
from streamsed.system.errors import StreamsedError

MAX_LABELS = 200
OFF_BELOW = 0.7  # logits under the threshold at which an event ends


def learn(
    dataset: Dataset,
    out: Path,
    *,
    settings: OwnSettings | None = None,
    base: Model | None = None,
    only_new: bool = False,
    seed: int = 0,
    on_progress: Callable[[float], None] = lambda _: None,
) -> list[LabelResult]:
    """Writes `base`, or the bundled model, with the data set's labels added.

    `on_progress` is given the share of the work that is done.
    """
    settings, base = settings or OwnSettings(), base or Model.load()
    check_out(out)
    bank = Bank.of(base)
    _check(dataset, base, only_new=only_new)
    on_progress(0)
    embedder = Embedder(base, settings.features(base.info.features))
    folds = Folds.of(dataset, seed=seed)
    usable = dataset.select(r for r in dataset.recordings if r.name in folds.of_name)
    takes = read_takes(usable, embedder, bank, seed=seed)
    takes = list(folds.dealt(located(takes, bank, base.info), base.info)) if takes else []
    taught = [t for t in takes if t.recording.subset != "validation"]
    if unheard := [
        label
        for column, label in enumerate(dataset.labels)
        if not any((take.marks[:, column] == ON).any() for take in taught)
    ]:
        raise StreamsedError(
            f"{dataset.root}: the training audio has no sound of {counted(unheard, 'label')}"
        )

    labels = len(dataset.labels)
    shares = iter(np.linspace(0.1, 0.7, scene_count(settings, labels) + folds.count + 1))
    recordings = [replace(recording, audio=None) for recording in usable.recordings]
    key = fingerprint(settings, embedder.features, bank, recordings, dataset.labels, seed)
    cached = cached_array(
        key,
        lambda: packed_lessons(
            takes,
            embedder=embedder,
            bank=bank,
            settings=settings,
            seed=seed,
            on_scene=lambda: on_progress(next(shares)),
        ),
    )
    lessons = Lessons.unpacked(np.load(cached), size=len(bank.mean), labels=labels)
    unlike, checkpoint = unlike_scenes(taught, bank), checkpoint_path(key)
    heads = train_heads(
        lessons,
        bank,
        folds,
        unlike=unlike,
        schedule=settings.schedule,
        seed=seed,
        checkpoint=checkpoint,
        on_epoch=lambda history: on_progress(0.7 + 0.3 * history.epochs / settings.schedule.epochs),
    )

    peaks = HeldOutPeaks.of_labels(heads, lessons, bank, folds, unlike)
    results = [
        LabelResult(info=_class(label, each.threshold(), settings))
        for label, each in zip(dataset.labels, peaks, strict=True)
    ]
    count_held_out(results, takes, heads, folds, base.info.step_s)
    classes = (*(() if only_new else base.info.classes), *(result.info for result in results))
    patterns = base.info.alarm_patterns and not only_new  # a smoke_alarm of one's own is left alone
    info = base.info.model_copy(
        update={"features": embedder.features, "classes": classes, "alarm_patterns": patterns}
    )
    graft(base, heads, bank, info, out)
    # They serve only to go on after an interruption, and can be hundreds of megabytes.
    cached.unlink(missing_ok=True)
    checkpoint.unlink(missing_ok=True)
    return results


def _class(label: str, logit: float, settings: OwnSettings) -> ClassInfo:
    return ClassInfo(
        label=label,
        threshold=float(f"{expit(logit):.4g}"),
        off_threshold=float(f"{expit(logit - OFF_BELOW):.4g}"),
        hold_s=settings.hold_s,
        note="learned by `streamsed train`",
    )


def _check(dataset: Dataset, base: Model, *, only_new: bool) -> None:
    if not dataset.labels:
        raise StreamsedError(f"{dataset.root}: only background audio, and no sound to learn")
    if len(dataset.labels) > MAX_LABELS:
        raise StreamsedError(
            f"{dataset.root}: {len(dataset.labels)} labels, but at most {MAX_LABELS} can be "
            "learned at once; --label-map joins labels"
        )
    known = {spelled(label) for label in base.info.labels}
    taken = [label for label in dataset.labels if spelled(label) in known]
    if taken and not only_new:
        raise StreamsedError(
            f"{base.path.name} already has {counted(taken, 'label')}; give yours another name, "
            f"such as {'my_' + taken[0]!r}, or keep only your labels with --only-new"
        )
