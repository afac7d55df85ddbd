"""`streamsed record`."""

import itertools
import logging
import sys
import threading
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsed import recording
from streamsed.arrays import Samples
from streamsed.audio.microphone import Microphone
from streamsed.cli import shared_options as shared
from streamsed.cli.progress import progress_bar
from streamsed.cli.signals import stop_on_signals
from streamsed.errors import StreamsedError
from streamsed.events import to_dbfs
from streamsed.options import DetectionOptions
from streamsed.text import printable

BLOCK_S, MAX_SECONDS = 0.1, 3600

log = logging.getLogger(__name__)


def record(
    folder: Annotated[Path, Argument(metavar="DIR/LABEL", help="The folder of the sound's class.")],
    seconds: Annotated[float, Option(min=0.1, max=MAX_SECONDS, help="Each example's length.")] = 5,
    count: Annotated[int, Option(min=1, help="How many examples, one after the other.")] = 1,
    device: shared.Device = None,
    channels: shared.Channels = None,
) -> None:
    """Record examples for `train` from the microphone. Ctrl-C keeps what there is."""
    picked = DetectionOptions.checked({"channels": channels}).channels
    folder.mkdir(parents=True, exist_ok=True)
    source = Microphone(
        device, sample_rate=None, channels=max(picked) if picked else None, block_s=BLOCK_S
    )
    stop = stop_on_signals(forced_status=130)
    for number in range(1, count + 1):
        if stop.is_set():
            break
        samples, rate = _take(source, seconds, stop, f"Recording {number} of {count}")
        samples = samples[:, [each - 1 for each in picked]] if picked else samples
        if not samples.any():
            raise StreamsedError(f"{source.name} gives only zeros; is it muted? Nothing was saved")
        path = recording.save_example(folder, samples, rate)
        peak = float(abs(samples).max())
        length = f"{len(samples) / rate:.1f} s"
        print(f"{printable(str(path))}  {length}, peak {to_dbfs(peak**2):.0f} dBFS", flush=True)
        if peak > 0.999:
            log.warning("%s is clipped; turn the input's gain down", path)
        if len(samples) < round(seconds * rate) and not stop.is_set():
            raise StreamsedError(f"{source.name} stopped after {length}")


def _take(
    source: Microphone, seconds: float, stop: threading.Event, caption: str
) -> tuple[Samples, int]:
    blocks = itertools.count(1)
    with progress_bar(seconds) as show:

        def on_block(block: Samples) -> None:
            if (heard := next(blocks)) == 1:
                print(
                    f"{caption} from {printable(source.name)}: make the sound now", file=sys.stderr
                )
            show(heard * BLOCK_S, f"{to_dbfs(float(block.var())):4.0f} dBFS")

        return recording.record(source, seconds=seconds, stop=stop, on_block=on_block)
