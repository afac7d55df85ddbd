"""The table of the sinks that a config can ask for."""

from contextlib import ExitStack, closing
from importlib import import_module

from streamsed.sinks.sink import Setup, Sink
from streamsed.system.extras import needs_extra

# A config key, and the module whose `open_sink(setup)` serves it. Only those in use are imported.
SINKS = {
    "publish": "streamsed.sinks.zeromq",
    "mqtt": "streamsed.sinks.mqtt.sink",
    "clips": "streamsed.sinks.clips",
    "log": "streamsed.sinks.log",
}


def open_sinks(setup: Setup, stack: ExitStack) -> list[Sink]:
    """In the table's order. They close with `stack`."""
    setup.config.labels_by_source(setup.model.info)
    sinks: list[Sink] = []
    # Backwards, so that every mistake is found before the publisher waits for its subscribers.
    for key, name in reversed(SINKS.items()):
        if getattr(setup.config, key) not in (None, False):
            with needs_extra(key, f"--{key}"):
                module = import_module(name)
            if sink := module.open_sink(setup):
                sinks.insert(0, stack.enter_context(closing(sink)))
    return sinks
