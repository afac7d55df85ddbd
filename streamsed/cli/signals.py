"""Ending on Ctrl-C or SIGTERM: in order if possible, and in time in any case."""

import os
import signal
import threading

from streamsed.system.files import exit_at_once

GRACE_S = 1.6


def stop_on_signals(*, forced_status: int) -> threading.Event:
    """An event that a signal sets. If the process still runs `GRACE_S` later, it is ended."""
    stop = threading.Event()
    # The pipe is written the moment that a signal comes, also while the main thread is stuck.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)

    def watch() -> None:
        os.read(reader, 1)
        stop.set()
        threading.Event().wait(GRACE_S)
        exit_at_once(forced_status)

    threading.Thread(target=watch, daemon=True).start()
    return stop
