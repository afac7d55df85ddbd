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
from offline.detection.paper.inputs import AudioFrames
from offline.detection.paper.lstm import train_lstm
from offline.detection.paper.settings import LstmSettings
from offline.training.configs import config_kind, find_config
from offline.training.tables import markdown_table
from streamsed.errors import StreamsedError

DEFAULT_CONFIG = "paper"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The command line, for the trainer of the config's kind."""

    config: Path
    data: Path
    data_options: DataOptions
    out: Path
    seed: int


def _train_lstm(request: Request) -> None:
    settings = LstmSettings.read(request.config)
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
        f"{counts.error_rate:.2f} and F {100 * counts.f_score:.1f}% on the held-out recordings "
        f"that chose it. Wrote {request.out}"
    )


_TRAINERS: dict[str, Callable[[Request], None]] = {
    "lstm": _train_lstm,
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
    data_options: DataOptions,
) -> None:
    """Train a model on your recordings. Run it again to go on after an interruption."""
    path = find_config(config)
    trainer = _TRAINERS[config_kind(path, among=_TRAINERS)]
    if out.is_dir():
        raise StreamsedError(f"{out}: a folder; --out names the model file, such as my.onnx")
    trainer(Request(config=path, data=data, data_options=data_options, out=out, seed=seed))
