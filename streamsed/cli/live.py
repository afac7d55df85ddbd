"""`streamsed live`."""

import logging
import os
import sys
import threading
from contextlib import ExitStack, closing
from typing import Annotated, Any

from typer import Option

from streamsed.audio.schemes import open_source
from streamsed.cli import shared_options as shared
from streamsed.cli.console import StderrHandler
from streamsed.cli.signals import stop_on_signals
from streamsed.config import Config
from streamsed.model import Model
from streamsed.running.live import Input, listen
from streamsed.running.run import Run
from streamsed.sinks.background import Background, InBackground
from streamsed.sinks.opening import open_sinks
from streamsed.sinks.sink import Setup, Sink, Update
from streamsed.sinks.terminal import Lines


@shared.with_shared_options
def live(
    device: shared.Device = None,
    input: Annotated[
        str | None, Option(metavar="URL|-", help="An RTSP or HTTP stream, or - for standard input.")
    ] = None,
    rate: Annotated[int | None, Option(metavar="HZ", help="For raw PCM: its sample rate.")] = None,
    input_channels: Annotated[
        int | None, Option(metavar="N", help="For raw PCM: how many channels it has.")
    ] = None,
    sample_format: Annotated[
        str | None, Option(metavar="s16le|s32le|f32le", help="For raw PCM. Default: s16le")
    ] = None,
    wait_device: Annotated[
        bool, Option("--wait-device", help="Wait for a source that is absent at the start.")
    ] = False,
    json: shared.Json = False,
    config: shared.ConfigFile = None,
    **given: Any,
) -> None:
    """Detect sounds from a microphone, a stream or standard input, until Ctrl-C."""
    given = shared.overrides(given) | {
        "device": device,
        "input": input,
        "rate": rate,
        "input_channels": input_channels,
        "sample_format": sample_format,
        "wait_device": wait_device or None,
    }
    stop = stop_on_signals(forced_status=0)
    settings = Config.load(config, given)
    network = Model.load(settings.model)
    sources = [open_source(each, network.info) for each in settings.source]
    with ExitStack() as stack:
        _warn_without_waiting(stack)
        sinks = open_sinks(Setup(settings, network, live=True, stop=stop), stack)
        if sys.stdout.isatty() and not json:
            from rich.live import Live

            from streamsed.sinks.dashboard import REFRESH_S, Dashboard

            sinks.append(dashboard := Dashboard())
            redirect = sys.stderr.isatty()
            view = Live(
                dashboard,
                refresh_per_second=1 / REFRESH_S,
                transient=True,
                redirect_stderr=redirect,
            )
            stack.enter_context(view)
        lines = _UntilPipeCloses(Lines(json=json, show_source=len(sources) > 1), stop)
        sinks.append(stack.enter_context(closing(InBackground(lines, name="standard output"))))
        # A device that may be absent goes by what was asked for, so its name never changes.
        wait = settings.wait_device or len(sources) > 1
        inputs = [
            Input(source, each, each.name or (source.name if wait else None))
            for source, each in zip(sources, settings.source, strict=True)
        ]
        listen(inputs, network, Run(sinks, mode="live"), wait=wait, stop=stop)


def _warn_without_waiting(stack: ExitStack) -> None:
    """Standard error can stall like any other sink."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler, StderrHandler):
            slow = Background(handler.write, name="standard error", capacity=1000)
            stack.enter_context(closing(slow))
            stack.callback(setattr, handler, "write", handler.write)
            handler.write = slow.send


class _UntilPipeCloses(Sink):
    """Ends the run when its reader has gone, as in `streamsed live | head`."""

    def __init__(self, sink: Sink, stop: threading.Event) -> None:
        self._sink, self._stop = sink, stop

    def send(self, update: Update) -> None:
        try:
            self._sink.send(update)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            self._stop.set()
