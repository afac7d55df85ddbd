"""`streamsed info`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamsed.model import Model
from streamsed.system.text import printable


def info(
    model: Annotated[Path | None, Argument(help="A model file. Default: the bundled one")] = None,
    json: Annotated[bool, Option("--json", help="Print the description as JSON.")] = False,
) -> None:
    """Show a model's labels, features and delays."""
    loaded = Model.load(model)
    about, features = loaded.info, loaded.info.features
    if json:
        print(about.model_dump_json())
        return
    waits_ms = [1000 * max(about.step_s, each.min_duration_s) for each in about.classes]
    needs = "two channels" if features.needs_stereo else "any number of channels"
    print(f"model     {printable(str(loaded.path))} (format {about.format_version})")
    if about.description:
        print(f"about     {printable(about.description)}")
    print(f"features  {features.features}: {features.size} values a frame, from {needs}")
    print(f"frames    40 ms at a hop of 20 ms, {features.sample_rate} Hz")
    print(f"step      {1000 * about.step_s:.0f} ms, with no look-ahead")
    print(
        f"delay     an on waits for {min(waits_ms):.0f} to {max(waits_ms):.0f} ms of high scores;"
    )
    print("          an off waits for the hold")
    width = max(5, *(len(printable(label)) for label in about.labels))
    print(f"\n{'label':<{width}}  threshold  off below  least (s)  hold (s)")
    for each in about.classes:
        numbers = f"{each.threshold:9.2f}  {min(each.off_threshold, each.threshold):9.2f}"
        numbers += f"  {each.min_duration_s:9.2f}  {each.hold_s:8.2f}"
        print(f"{printable(each.label):<{width}}  {numbers}  {printable(each.note)}".rstrip())
