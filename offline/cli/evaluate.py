"""`streamsed evaluate`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.progress import Progress

from offline.cli.data_options import with_data_options
from offline.data.labels import LabelMap
from offline.data.opening import open_dataset
from offline.data.options import DataOptions
from offline.data.splits import part_to_score
from offline.detection.evaluation.report import score_system
from offline.detection.evaluation.score_tables import ScoreTables
from offline.detection.evaluation.systems import DeployedModel, System
from offline.detection.evaluation.text import as_text
from streamsed.errors import StreamsedError
from streamsed.model import Model
from streamsed.options import DetectionOptions


def by_label(values: list[str] | None) -> dict[str, str]:
    return {(v.rpartition("=")[0] or "*"): v.rpartition("=")[2] for v in values or ()}


@with_data_options
def evaluate(
    data: Annotated[Path, typer.Argument(help="A folder of labelled recordings.")],
    *,
    model: Annotated[
        Path | None, typer.Option(help="A model file, in place of the bundled one.", metavar="FILE")
    ] = None,
    scores: Annotated[
        Path | None,
        typer.Option(help="Score another system: a table of scores per recording.", metavar="DIR"),
    ] = None,
    labels: Annotated[
        str | None,
        typer.Option(help="Score these labels, also if the data never has them.", metavar="A,B"),
    ] = None,
    threshold: Annotated[
        list[str] | None, typer.Option(help="As in live and replay.", metavar="[LABEL=]P")
    ] = None,
    hold: Annotated[
        list[str] | None, typer.Option(help="As in live and replay.", metavar="[LABEL=]S")
    ] = None,
    channels: Annotated[
        str | None, typer.Option(help="As in live and replay.", metavar="1,2")
    ] = None,
    subset: Annotated[
        Literal["train", "validation", "test", "all"] | None,
        typer.Option(help="The part to score. By default the test part if there is one, or all."),
    ] = None,
    fold: Annotated[int | None, typer.Option(help="Score only this official fold.")] = None,
    segment: Annotated[float, typer.Option(help="The length of a segment.", metavar="S")] = 1.0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    data_options: DataOptions,
) -> None:
    """Score a model on labelled recordings, exactly as live and replay run it."""
    if scores is not None and (model is not None or channels is not None):
        raise StreamsedError("--scores takes the place of --model and --channels; give only one")
    options = DetectionOptions.checked(
        {"labels": labels, "channels": channels}
        | {"threshold": by_label(threshold), "hold": by_label(hold)}
    )
    system: System | None = None if scores else DeployedModel(Model.load(model), options)
    dataset = open_dataset(data, data_options, need_audio=scores is None)
    if subset is None and data_options.validation is not None:
        subset = "validation"
    dataset = part_to_score(dataset, subset=subset, fold=fold)
    if scores is not None:
        system = ScoreTables(scores, dataset.recordings, options)
    assert system is not None
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("scoring", total=len(dataset.recordings))
        report = score_system(
            system,
            dataset,
            label_map=LabelMap.read(data_options.label_map),
            segment_s=segment,
            all_classes=labels is not None,
            on_recording=lambda: progress.advance(task),
        )
    typer.echo(json.dumps(asdict(report), indent=2) if as_json else as_text(report))
