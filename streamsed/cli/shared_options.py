"""The options that `live` and `replay` share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from streamsed.options import EVERY_LABEL
from streamsed.system.errors import StreamsedError

ModelFile = Annotated[
    Path | None, Option("--model", help="A model file in place of the bundled one.")
]
Labels = Annotated[list[str] | None, Option(metavar="A,B", help="Report only these labels.")]
Threshold = Annotated[
    list[str] | None,
    Option(metavar="[LABEL=]P", help="The score that starts an event. May be repeated."),
]
Hold = Annotated[
    list[str] | None,
    Option(metavar="[LABEL=]S", help="Seconds of pause that an event outlasts. May be repeated."),
]
Channels = Annotated[str | None, Option(metavar="1,2", help="The channels to use, in this order.")]
Spacing = Annotated[
    float | None, Option(metavar="METRES", help="Between the two microphones; gives azimuths.")
]
Name = Annotated[str | None, Option(help="The source's name in messages.")]
Publish = Annotated[
    str | None, Option(metavar="ENDPOINT", help="Where to publish. Default: tcp://127.0.0.1:5556")
]
NoPublish = Annotated[bool, Option("--no-publish", help="Publish nothing over ZeroMQ.")]
WaitSubscribers = Annotated[
    int | None, Option(metavar="N", help="Start only when N subscribers are connected.")
]
ConfigFile = Annotated[
    Path | None, Option("--config", help="A TOML file of settings; options go over it.")
]
Json = Annotated[bool, Option("--json", help="Print every message as a line of JSON.")]
Mqtt = Annotated[
    str | None, Option(metavar="URL", help="Also publish to this broker: mqtt://HOST or mqtts://")
]
Log = Annotated[Path | None, Option(metavar="FILE", help="Append events as lines of JSON.")]
Clips = Annotated[Path | None, Option(metavar="DIR", help="Save each event's audio here.")]
ClipsMaxMb = Annotated[
    float | None, Option(metavar="MB", help="The size that clips keep to. Default: 1000")
]
Device = Annotated[
    str | None, Option(metavar="N|NAME", help="An input's number, or a part of its name.")
]

_AS_GIVEN = "model channels spacing name wait_subscribers mqtt log clips clips_max_mb"


def overrides(given: dict[str, Any]) -> dict[str, Any]:
    """A command's parameters as config keys; those that were not given are None."""
    if given["publish"] is not None and given["no_publish"]:
        raise StreamsedError("give --publish or --no-publish, not both")
    return {key: given[key] for key in _AS_GIVEN.split()} | {
        "labels": ",".join(given["labels"]) if given["labels"] else None,
        "threshold": by_label("--threshold", given["threshold"]),
        "hold": by_label("--hold", given["hold"]),
        "publish": False if given["no_publish"] else given["publish"],
    }


def by_label(flag: str, words: list[str] | None) -> dict[str, float] | None:
    values = {}
    for word in words or ():
        for part in word.split(",") if word.count("=") > 1 else [word]:
            label, _, number = part.rpartition("=")
            try:
                values[label.strip() or EVERY_LABEL] = float(number)
            except ValueError:
                raise StreamsedError(f"{flag} takes 0.8 or LABEL=0.8, not {part!r}") from None
    return values or None
