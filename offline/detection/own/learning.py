"""From a data set to a model file that knows its sounds, and no longer gives its false alerts."""

from collections.abc import Sequence
from dataclasses import replace as changed
from pathlib import Path

from offline.data.dataset import Dataset
from offline.data.layouts.entries import counted
from offline.detection.own.bandwidth import too_high
from offline.detection.own.bank import Bank
from offline.detection.own.choosing import first_columns, improve, only
from offline.detection.own.embedding import Embedder
from offline.detection.own.folds import Folds
from offline.detection.own.goals import Goals, false_label
from offline.detection.own.graft import Graft
from offline.detection.own.held_out import HeldOut
from offline.detection.own.locating import located
from offline.detection.own.results import LabelResult
from offline.detection.own.scorers import Progress, Scorer, Teaching, fit_sounds
from offline.detection.own.settings import OwnSettings
from offline.detection.own.takes import ON, Take, read_takes
from offline.detection.own.vetoes import fit_veto
from offline.training.output import check_out
from streamsed.model import Model
from streamsed.system.errors import StreamsedError

LIKE_AN_ALARM = "also fires on smoke alarms of its pitch, which it is too like"


def learn(
    dataset: Dataset,
    out: Path,
    *,
    settings: OwnSettings | None = None,
    base: Model | None = None,
    only_new: bool = False,
    replace: bool = False,
    seed: int = 0,
    on_progress: Progress = lambda _: None,
) -> list[LabelResult]:
    """Writes `base`, or the bundled model, with the data set's labels added or improved.

    A label of the base is changed only where that does better on held-out recordings, or with
    `replace`, which learns it anew. If no label is changed, nothing is written. `only_new` drops
    the labels that the data does not name. `on_progress` is given the share that is done.
    """
    settings, base = settings or OwnSettings(), base or Model.load()
    check_out(out)
    bank = Bank.of(base)
    on_progress(0)
    goals = Goals.of(dataset, base, anew=replace)
    embedder = Embedder(base, settings.features(base.info.features))
    folds = Folds.of(goals.dataset, seed=seed)
    teaching = Teaching(embedder, bank, folds, settings, seed)
    takes = _takes(goals, teaching)
    sounds, vetoes = _fit(goals, takes, teaching, on_progress)

    named = list(dict.fromkeys([*goals.sounds, *goals.denied]))
    anew = {k: sound for k, sound in sounds.items() if replace or k not in base.info.labels}
    columns = first_columns(base.info, anew, hold_s=settings.hold_s)
    columns = only(columns, named, base.info) if only_new else columns
    graft = Graft(base, bank, base.info.model_copy(update={"features": embedder.features}))
    held_out = HeldOut(graft, takes, goals.dataset.labels, folds)
    results = improve(columns, named, sounds, vetoes, held_out)
    for result in results:
        if result.advice != "good":
            rate = base.info.features.sample_rate
            result.cause = too_high(goals.dataset.recordings, result.info.label, rate)
        if (sound := columns[result.info.label].sound) and sound.hears_alarms:
            result.cause = result.cause or LIKE_AN_ALARM
    if any(result.is_changed for result in results):
        graft.write([*columns.values()], out)
    on_progress(1)
    return results


def _takes(goals: Goals, teaching: Teaching) -> list[Take]:
    embedder, bank, folds = teaching.embedder, teaching.bank, teaching.folds
    dataset, info = goals.dataset, embedder.model.info
    usable = dataset.select(r for r in dataset.recordings if r.name in folds.of_name)
    takes = read_takes(usable, embedder, bank, seed=teaching.seed)
    takes = list(folds.dealt(located(takes, bank, info), info)) if takes else []
    taught = [take for take in takes if take.recording.subset != "validation"]
    if unheard := [
        label
        for column, label in enumerate(goals.sounds)
        if not any((take.marks[:, column] == ON).any() for take in taught)
    ]:
        cause = too_high(usable.recordings, unheard[0], info.features.sample_rate)
        raise StreamsedError(
            f"{dataset.root}: the training audio has no sound of {counted(unheard, 'label')}"
            + (cause and f"; {cause}")
        )
    return takes


def _fit(
    goals: Goals, takes: Sequence[Take], teaching: Teaching, on_progress: Progress
) -> tuple[dict[str, Scorer], dict[str, Scorer]]:
    """The scorers of the sounds, fitted together, and the vetoes, each on its own."""
    labels, base = goals.dataset.labels, teaching.embedder.model
    share = 0.9 / (bool(goals.sounds) + len(goals.denied))

    def marked_for(names: Sequence[str]) -> list[Take]:
        columns = [labels.index(name) for name in names if name in labels]
        return [changed(take, marks=take.marks[:, columns]) for take in takes]

    sounds, vetoes = {}, {}
    if goals.sounds:
        sounds = fit_sounds(
            marked_for(goals.sounds), goals.sounds, teaching, lambda done: on_progress(share * done)
        )
    for number, label in enumerate(goals.denied, bool(goals.sounds)):
        own, column = marked_for([false_label(label), label]), base.info.labels.index(label)
        if any((t.marks[:, 0] == ON).any() for t in own if t.recording.subset != "validation"):
            vetoes[label] = fit_veto(own, column, teaching)
        on_progress(share * (number + 1))
    return sounds, vetoes
