"""`streamsed experiment`"""

from concurrent.futures import Executor
from pathlib import Path
from typing import Annotated

import typer

from offline.cli import bits
from offline.cli.data_options import with_data_options
from offline.cli.grid_options import Jobs, Results, Scheduler
from offline.cli.progress import counting
from offline.data.options import DataOptions
from offline.detection.experiment.settings import Experiment
from offline.detection.experiment.trials import (
    Trial,
    keep_chosen,
    open_data,
    plan_trials,
    pool_folds,
)
from offline.training.configs import config_kind, find_config
from offline.training.jobs import Result, local_executor, run_jobs
from streamsed.running.executors import open_executor
from streamsed.system.extras import needs_extra
from streamsed.system.files import atomic_path


@with_data_options
def experiment(
    config: Annotated[str, typer.Argument(help="A config's name, such as table2, or its file.")],
    data: Annotated[Path, typer.Argument(help="A folder of labelled recordings.")],
    *,
    out: Results = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    tuning: Annotated[
        bool, typer.Option("--tuning", help="Score on validation recordings, not the test folds.")
    ] = False,
    data_options: DataOptions,
) -> None:
    """Compare systems by cross-validation. Run it again to go on after an interruption."""
    with needs_extra("plot", "`streamsed experiment`"):
        from offline.detection.experiment import report

    path = find_config(config)
    if config_kind(path, among=["experiment", "bits-sweep"]) == "bits-sweep":
        options = {"scheduler": scheduler, **dict(data_options)}
        bits.sweep(data, config=config, out=out, jobs=jobs, tuning=tuning, **options)
        return
    settings = Experiment.read(path)
    systems = settings.systems(path.parent)
    dataset = open_data(settings, data, data_options)
    trials = plan_trials(settings, systems, dataset, tuning=tuning)
    out = out or Path("results", path.stem)
    workers = open_executor(jobs, scheduler) if scheduler else local_executor(jobs)
    with workers as executor:
        if settings.choose_per_fold and not tuning:
            candidates = plan_trials(settings, systems, dataset, tuning=True)
            trials = keep_chosen(trials, candidates, _run(candidates, out, executor))
        results = _run(trials, out, executor)

    columns = report.summarise(settings, pool_folds(trials, results))
    rows = list(dict.fromkeys(trial.row for trial in trials))
    table, stem = report.table(rows, columns), "tuning" if tuning else "table"
    typer.echo(table, nl=False)
    with atomic_path(out / f"{stem}.md") as partial:
        partial.write_text(table, encoding="utf-8")
    report.plot(rows, columns, out / f"{stem}.png")
    typer.echo(f"Wrote {out / stem}.md and .png", err=True)


def _run(trials: list[Trial], out: Path, executor: Executor) -> list[Result]:
    with counting("models", len(trials)) as on_done:
        work = [trial.job for trial in trials]
        return run_jobs(work, out / "trials", executor=executor, on_done=on_done)
