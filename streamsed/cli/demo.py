"""`streamsed demo`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import soundfile
from typer import Option

from streamsed.audio.demo import SAMPLE_RATE, SOUNDS, SPACING_M, scene
from streamsed.cli import shared_options as shared
from streamsed.cli.replay import replay


def demo(
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the scene.")] = None,
    publish: shared.Publish = None,
    no_publish: shared.NoPublish = False,
    wait_subscribers: shared.WaitSubscribers = None,
    json: shared.Json = False,
) -> None:
    """Run a generated stereo scene through the detector; in a terminal, at its own pace."""
    if not json:
        print(f"A generated scene, heard by two microphones {100 * SPACING_M:.0f} cm apart:")
        for sound in SOUNDS:
            span = f"{sound.onset_s:.1f} to {sound.onset_s + sound.duration_s:.1f} s"
            print(f"  {sound.label} from {span}, at {sound.azimuth_deg:+.0f} deg")
        print("What the detector hears:", flush=True)
    with TemporaryDirectory() as folder:
        path = Path(folder, "demo.wav")
        soundfile.write(path, scene(), SAMPLE_RATE)
        replay(
            [path],
            realtime=sys.stdout.isatty() and not plot,
            plot=plot,
            spacing=SPACING_M,
            name="demo",
            publish=publish,
            no_publish=no_publish,
            wait_subscribers=wait_subscribers,
            json=json,
        )
