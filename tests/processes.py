"""The `streamsed` command as users run it, and waiting for what it does."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

COMMAND = [sys.executable, "-m", "streamsed"]
PATIENCE_S = 40


def need(program):
    """The program's path. Without it the test is skipped, or fails where CI forbids skips."""
    if path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
        return path
    stop = pytest.fail if os.environ.get("STREAMSED_SKIP_NOTHING") else pytest.skip
    return stop(f"{program} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def run(*words, env=None, **options):
    return subprocess.run(
        [*COMMAND, *map(str, words)],
        capture_output=True,
        env=os.environ | (env or {}),
        encoding="utf-8",
        timeout=120,
        **options,
    )


def messages_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def events_in(messages):
    return [each for each in messages if each["type"] == "event"]


def assert_refused(result, *phrases):
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def assert_paired(messages):
    ons, offs = (
        Counter(each["id"] for each in events_in(messages) if each["state"] == state)
        for state in ("on", "off")
    )
    assert ons and ons == offs and set(ons.values()) == {1}


class Running:
    """A command with `--json`, whose messages are collected as they come."""

    def __init__(self, *words, env=None, **options):
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, words), "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | (env or {}),
            start_new_session=True,
            **options,
        )
        self.messages, self.errors, self._seen = [], [], 0
        self._readers = [
            threading.Thread(target=self._read, args=arguments, daemon=True)
            for arguments in (
                (self.process.stdout, json.loads, self.messages),
                (self.process.stderr, bytes.decode, self.errors),
            )
        ]
        for reader in self._readers:
            reader.start()

    def next(self, **fields):
        """The first message with these fields after the one that this last returned."""

        def find():
            is_over = not self._readers[0].is_alive()
            for index, message in enumerate(self.messages[self._seen :], self._seen):
                if fields.items() <= message.items():
                    self._seen = index + 1
                    return message
            assert not is_over, f"ended before {fields}: {self.errors}"
            return None

        return until(find, fields)

    def stop(self, number=signal.SIGTERM):
        """Signals the whole process group, as a terminal does."""
        os.killpg(self.process.pid, number)
        return self.wait()

    def wait(self):
        status = self.process.wait(PATIENCE_S)
        for reader in self._readers:
            reader.join(PATIENCE_S)
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.stop(signal.SIGKILL)

    @staticmethod
    def _read(pipe, parse, into):
        with pipe:
            for line in pipe:
                into.append(parse(line))
