"""The options of the commands that train a grid of models."""

from pathlib import Path
from typing import Annotated

import typer

Results = Annotated[
    Path | None,
    typer.Option(help="Where results go.", metavar="DIR", show_default="results/CONFIG"),
]
Jobs = Annotated[int, typer.Option(min=1, help="How many models to train at once.")]
Scheduler = Annotated[
    str | None, typer.Option(help="Train on this Dask cluster instead.", metavar="ADDRESS")
]
