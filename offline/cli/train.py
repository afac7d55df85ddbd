"""`streamsed train`"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from offline.cli.data_options import with_data_options
from offline.cli.progress import epoch_bar
from offline.data.opening import open_dataset
from offline.data.options import DataOptions
from offline.data.splits import hold_out
from offline.detection.everyday.settings import Recipe
from offline.detection.everyday.training import Run
from offline.detection.everyday.weights import save_weights
from offline.detection.own.learning import learn
from offline.detection.own.results import results_table
from offline.detection.own.settings import OwnSettings
from offline.detection.paper.inputs import AudioFrames
from offline.detection.paper.lstm import train_lstm
from offline.detection.paper.settings import LstmSettings
from offline.training.configs import config_kind, find_config
from offline.training.output import check_out
from offline.training.tables import markdown_table
from streamsed.cli.progress import progress_bar
from streamsed.model import Model
from streamsed.system.errors import StreamsedError
from streamsed.system.text import printable

DEFAULT_CONFIG = "own"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command line, for the trainer of the config's kind."""

    config: Path
    data: Path
    data_options: DataOptions
    out: Path
    seed: int
    base: Path | None
    only_new: bool
    teachers: list[Path]
    start: Path | None


def _train_own(request: Request) -> None:
    settings, base = OwnSettings.read(request.config), Model.load(request.base)
    dataset = open_dataset(request.data, request.data_options)
    with progress_bar(1) as show:
        results = learn(
            dataset,
            request.out,
            settings=settings,
            base=base,
            only_new=request.only_new,
            seed=request.seed,
            on_progress=lambda share: show(share, "learning"),
        )
    typer.echo(results_table(results))
    kept = "" if request.only_new else f" and the {len(base.info.classes)} of {base.path.name}"
    typer.echo(printable(f"Wrote {request.out}, with the labels above{kept}."))


def _train_lstm(request: Request) -> None:
    settings = LstmSettings.read(request.config)
    check_out(request.out)
    dataset = open_dataset(request.data, request.data_options)
    training, validation = hold_out(dataset, seed=request.seed)
    frames = AudioFrames(settings.features)
    with epoch_bar(settings.schedule.epochs) as on_epoch:
        trained = train_lstm(
            training, validation, frames, settings, seed=request.seed, on_epoch=on_epoch
        )
    trained.save(request.out)

    counts = trained.validation
    per_class = zip(trained.labels, counts.hits + counts.misses, counts.class_f_scores, strict=True)
    rows = [[label, str(n), f"{100 * f:.1f}" if n else "not measured"] for label, n, f in per_class]
    typer.echo(markdown_table(["label", "held-out seconds", "segment F %"], rows))
    typer.echo(
        f"Kept epoch {trained.history.best_epoch} of {trained.history.epochs}: segment error rate "
        f"{counts.error_rate:.2f} and F {100 * counts.f_score:.1f}% on the validation recordings."
    )
    typer.echo(printable(f"Wrote {request.out}."))


def _train_everyday(request: Request) -> None:
    check_out(request.out)
    recipe, weights = Recipe.read(request.config), request.out.with_suffix(".weights.pt")
    with progress_bar(1) as show:
        run = Run(
            recipe,
            request.data,
            teachers=request.teachers,
            start=request.start,
            seed=request.seed,
            on_progress=lambda share: show(share, "the teachers listen"),
        )
    with epoch_bar(recipe.settings.schedule.epochs) as on_epoch:
        run.train(on_epoch)
    save_weights(run.learner, weights)
    typer.echo(f"{len(run.write_model(request.out).classes)} of {len(recipe.classes)} labels ship.")
    typer.echo(printable(f"Wrote {request.out}, and {weights} for a later --start."))


_TRAINERS: dict[str, Callable[[Request], None]] = {
    "own": _train_own,
    "lstm": _train_lstm,
    "everyday": _train_everyday,
}


@with_data_options
def train(
    data: Annotated[Path, typer.Argument(help="A folder of labelled recordings.")],
    *,
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")],
    config: Annotated[
        str, typer.Option(help="A config's name, or its file.", metavar="NAME|FILE")
    ] = DEFAULT_CONFIG,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds every random draw.")] = 0,
    model: Annotated[
        Path | None,
        typer.Option(help="Add to this model of yours, not to the bundled one.", metavar="BASE"),
    ] = None,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Leave out the labels that the model already has.")
    ] = False,
    teacher: Annotated[
        list[Path] | None,
        typer.Option(help="For `everyday`: EfficientAT or YAMNet; repeatable.", metavar="FILE"),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(help="For `everyday`: weights to go on from.", metavar="FILE")
    ] = None,
    data_options: DataOptions,
) -> None:
    """Train a model on your recordings. Run it again to go on after an interruption."""
    path = find_config(config)
    trainer = _TRAINERS[config_kind(path, among=_TRAINERS)]
    if out.is_dir():
        raise StreamsedError(f"{out}: a folder; --out names the model file, such as my.onnx")
    if model is not None and trainer is not _train_own:
        raise StreamsedError(f"--model needs a config of kind 'own', and {config!r} is not one")
    if (teacher or start) and trainer is not _train_everyday:
        raise StreamsedError(f"--teacher and --start need --config everyday, not {config!r}")
    trainer(
        Request(
            config=path,
            data=data,
            data_options=data_options,
            out=out,
            seed=seed,
            base=model,
            only_new=only_new,
            teachers=teacher or [],
            start=start,
        )
    )
