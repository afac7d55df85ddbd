"""`streamsed replay`."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from streamsed.cli import shared_options as shared
from streamsed.cli.progress import progress_bar
from streamsed.cli.signals import stop_on_signals
from streamsed.cli.wiring import Wiring
from streamsed.config import Config
from streamsed.model import Model
from streamsed.options import DetectionOptions
from streamsed.running.archive import Plan, plan_replays, with_outputs
from streamsed.running.hub import Hub
from streamsed.running.replay import Interrupted
from streamsed.sinks.tables import TableFormat
from streamsed.sinks.terminal import JsonLines, PlainLines
from streamsed.system.errors import StreamsedError, one_line
from streamsed.system.extras import needs_extra

INTERRUPTED = 130
MAX_JOBS = 1024

logger = logging.getLogger(__name__)


def replay(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Recordings, videos or folders.")
    ],
    realtime: Annotated[bool, Option("--realtime", help="Keep the recording's own pace.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a table per recording.")] = None,
    format: Annotated[
        TableFormat | None, Option(case_sensitive=False, help="Of the tables. Default: dcase")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Write every table anew, also over other files.")
    ] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw one recording.")] = None,
    jobs: Annotated[
        int,
        Option(min=0, max=MAX_JOBS, metavar="N", help="Recordings at once; 0 for one per core."),
    ] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    model: shared.ModelFile = None,
    labels: shared.Labels = None,
    threshold: shared.Threshold = None,
    hold: shared.Hold = None,
    channels: shared.Channels = None,
    spacing: shared.Spacing = None,
    name: shared.Name = None,
    publish: shared.Publish = None,
    no_publish: shared.NoPublish = False,
    wait_subscribers: shared.WaitSubscribers = None,
    mqtt: shared.Mqtt = None,
    log: shared.Log = None,
    clips: shared.Clips = None,
    clips_max_mb: shared.ClipsMaxMb = None,
    config: shared.ConfigFile = None,
    json: shared.Json = False,
) -> None:
    """Detect sounds in files and folders."""
    given = shared.overrides(locals())
    is_parallel = jobs != 1 or scheduler is not None
    if format and not out:
        raise StreamsedError("--format needs --out DIR")
    if is_parallel and (realtime or plot or clips):
        raise StreamsedError("--realtime, --plot and --clips need --jobs 1")
    stop = stop_on_signals(forced_status=INTERRUPTED)
    settings = Config.load_for_replay(config, given)
    network = Model.load(settings.model)
    source = settings.source[0]
    options = DetectionOptions.checked(
        source.model_dump(include=set(DetectionOptions.model_fields))
    )
    several = len(paths) > 1 or paths[0].is_dir()
    # A config's source only lends its settings to many files, but MQTT wants one device for all.
    name = (source.name or "replay") if mqtt else None if several and config else source.name
    plan = plan_replays(paths, options, name=name)
    if plot and len(plan.replays) > 1:
        raise StreamsedError(f"--plot draws one recording, not {len(plan.replays)}")
    if out:
        form, always = format or TableFormat.dcase, [each.path for each in plan.replays]
        named = always if plot or realtime or clips else paths
        plan = with_outputs(plan, out, form, network, overwrite=overwrite, always=named)
    if plan.done_before:
        print(f"{plan.done_before} recordings have an up-to-date table already", file=sys.stderr)

    with ExitStack() as stack:
        wiring = Wiring(settings, network, stack, live=False, stop=stop)
        wiring.add(JsonLines() if json else PlainLines(show_source=several), name="standard output")
        hub = Hub(wiring.sinks, mode="replay", on_failure=stop.set)
        if is_parallel:
            outcomes = _in_parallel(plan, network, hub, stop, jobs=jobs, scheduler=scheduler)
        else:
            outcomes = _in_turn(plan, network, hub, stop, wiring, realtime=realtime, plot=plot)
        failures = 0
        try:
            for problems in (plan.problems, outcomes):
                for problem in filter(None, problems):
                    logger.error("%s", problem)
                    failures += 1
        except Interrupted:
            raise hub.failure or Exit(INTERRUPTED) from None
    raise hub.failure or Exit(1 if failures else 0)


def _in_turn(
    plan: Plan,
    model: Model,
    hub: Hub,
    stop: threading.Event,
    wiring: Wiring,
    *,
    realtime: bool,
    plot: Path | None,
) -> Iterator[str]:
    with progress_bar(len(plan.replays)) as show:
        for done, each in enumerate(plan.replays):
            pictures = []
            if plot:
                with needs_extra("plot", "--plot"):
                    from streamsed.sinks.plot import Plot
                pictures.append(Plot(plot, title=each.source))
            try:
                each.run(
                    model,
                    hub,
                    stop=stop,
                    realtime=realtime,
                    observers=[*wiring.observers(each.source), *pictures],
                    on_progress=lambda part: show(done + part, each.name),  # noqa: B023
                )
            except (StreamsedError, OSError) as error:
                yield one_line(error)
            else:
                for picture in pictures:
                    picture.finish()


def _in_parallel(
    plan: Plan, model: Model, hub: Hub, stop: threading.Event, *, jobs: int, scheduler: str | None
) -> Iterator[str | None]:
    from streamsed.running.executors import core_count, open_executor
    from streamsed.running.parallel import replay_in_parallel

    workers = max(2, min(jobs or core_count(), len(plan.replays)))
    with open_executor(workers, scheduler) as executor, progress_bar(len(plan.replays)) as show:
        outcomes = replay_in_parallel(plan.replays, model, hub, executor=executor, stop=stop)
        for done, problem in enumerate(outcomes, 1):
            show(done, f"{done} of {len(plan.replays)}")
            yield problem
