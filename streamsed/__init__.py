"""Real-time sound event detection: which sounds start and stop, and where they come from."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamsed.detection.detector import Detector
    from streamsed.events import Event
    from streamsed.model import Model
    from streamsed.subscriber import subscribe
    from streamsed.system.errors import StreamsedError

__all__ = ["Detector", "Event", "Model", "StreamsedError", "subscribe"]

_MODULES = {
    "Detector": "detection.detector",
    "Event": "events",
    "Model": "model",
    "StreamsedError": "system.errors",
    "subscribe": "subscriber",
}


def __getattr__(name: str) -> Any:
    # On first use, so that a subscriber or a capture process never loads numpy.
    if name not in _MODULES:
        raise AttributeError(f"module 'streamsed' has no attribute {name!r}")
    return getattr(import_module(f"streamsed.{_MODULES[name]}"), name)
