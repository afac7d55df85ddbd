"""Messages as lines on standard output."""

import sys

from streamsed.events import Message, to_json
from streamsed.system.text import printable


class JsonLines:
    def send(self, message: Message) -> None:
        _write(to_json(message))


class PlainLines:
    """One line for each start and end of an event."""

    def __init__(self, *, show_source: bool) -> None:
        self._show_source = show_source

    def send(self, message: Message) -> None:
        if message["type"] == "event":
            source = f"{printable(message['source'])}  " if self._show_source else ""
            _write(source + describe(message))


def describe(event: Message) -> str:
    line = (
        f"{_clock(event['time'])}  {event['state']:<3}  {printable(event['label']):<14}"
        f"  score {event['score']:.2f}  {event['level_dbfs']:4.0f} dBFS"
    )
    if event["delay_us"] is not None:
        line += f"  {direction(event['delay_us'], event['azimuth_deg']):>8}"
    if event["state"] == "off":
        cut = "" if event["reason"] == "ended" else f" ({event['reason'].replace('_', ' ')})"
        line += f"  lasted {event['duration']:.2f} s{cut}"
    return line


def direction(delay_us: float | None, azimuth_deg: float | None) -> str:
    if azimuth_deg is not None:
        return f"{round(azimuth_deg):+d} deg"
    return "" if delay_us is None else f"{round(delay_us):+d} us"


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes // 60}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def _write(line: str) -> None:
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()
