"""PortAudio's inputs, and finding one by number or by name."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from streamsed.system.errors import StreamsedError, Unavailable


class Device(NamedTuple):
    number: int
    name: str
    channels: int
    sample_rate: int
    is_default: bool


def portaudio() -> Any:
    """The sounddevice module. Importing it starts PortAudio, which lists the devices once."""
    try:
        import sounddevice
    except OSError:
        raise StreamsedError(
            "PortAudio is not installed; on Debian or Ubuntu: sudo apt install libportaudio2"
        ) from None
    except Exception as error:  # its own error type can't be imported when this fails
        raise Unavailable(f"the sound system does not answer ({error})") from None
    return sounddevice


def list_inputs() -> list[Device]:
    sounddevice = portaudio()
    default = sounddevice.default.device[0]
    return [
        Device(
            number,
            each["name"],
            each["max_input_channels"],
            round(each["default_samplerate"]),
            number == default,
        )
        for number, each in enumerate(sounddevice.query_devices())
        if each["max_input_channels"] > 0
    ]


def lasting_name(name: str) -> str:
    """Without ALSA's card number, which changes when a device is plugged in again."""
    return re.sub(r"\s*\(hw:\d+,(\d+)\)", lambda m: "" if m[1] == "0" else f" ({m[1]})", name)


def find_input(devices: Sequence[Device], wanted: str | None, *, whole_name: bool) -> Device:
    """The input with this number, name or part of a name; the default one for None."""
    if wanted is None:
        found = [each for each in devices if each.is_default] or list(devices[:1])
    elif wanted.isdecimal() and not whole_name:
        found = [each for each in devices if each.number == int(wanted)]
    else:
        found = (
            [each for each in devices if each.name == wanted][:1]
            or [each for each in devices if lasting_name(each.name) == lasting_name(wanted)]
            or [each for each in devices if wanted.lower() in each.name.lower() and not whole_name]
        )
    listed = ", ".join(f"{each.number} {each.name!r}" for each in found or devices)
    if len(found) > 1:
        error = Unavailable if whole_name else StreamsedError
        raise error(f"more than one input device matches {wanted!r}: {listed}")
    if not found:
        what = "" if wanted is None else f" {wanted!r}"
        raise Unavailable(f"no input device{what}; the inputs are: {listed or 'none'}")
    return found[0]
