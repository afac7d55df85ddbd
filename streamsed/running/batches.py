"""Replaying short recordings side by side, so that they share the network's calls and the caches.

Each is a run of its own, whose messages the main run adopts afterwards.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import groupby, islice

from streamsed.events import Message
from streamsed.model import Answer, Model, Request
from streamsed.running.replay import Interrupted, Replay, Steps
from streamsed.running.run import Run
from streamsed.sinks.sink import Sink, Update
from streamsed.system.errors import StreamsedError, one_line

BATCH_SIZE, SHORT_BYTES = 8, 1 << 20


@dataclass
class Outcome:
    messages: list[Message] = field(default_factory=list)
    problem: str | None = None

    def adopt(self, run: Run) -> None:
        """Sends the messages under this run's name and numbers."""
        ons: dict[int, Message] = {}
        for message in self.messages:
            numbers = run.head(message["type"], message["source"])
            if "id" in message:
                if message["id"] not in ons:
                    numbers["id"], ons[message["id"]] = next(run.event_ids), numbers
                numbers["id"] = ons[message["id"]]["id"]
            if "active" in message:
                numbers["active"] = [each | ons[each["id"]] for each in message["active"]]
            run.send(Update(message["source"], (message | numbers,)))


class _Report(Sink):
    def __init__(self, messages: list[Message], *, statuses: bool, repeats: bool) -> None:
        self._messages, self._statuses, self._repeats = messages, statuses, repeats
        self._state = None

    def wants_status(self) -> bool:
        return self._statuses

    def send(self, update: Update) -> None:
        if not self._repeats and (status := update.status):
            if status["state"] == self._state:
                return
            self._state = status["state"]
        self._messages += update.messages


def in_batches(replays: Sequence[Replay], size: int = BATCH_SIZE) -> Iterator[list[Replay]]:
    """In their order. Any that is not a short file is alone."""
    for are_short, group in groupby(replays, _is_short):
        while batch := list(islice(group, size if are_short else 1)):
            yield batch


def replay_together(
    replays: Sequence[Replay], model: Model, *, stop: threading.Event, statuses: bool, repeats: bool
) -> list[Outcome]:
    """`statuses` says that the main run wants one each second. Without `repeats`, those that only
    repeat a state are left out, which bounds them. A `stop` cuts the messages short."""
    outcomes: dict[Steps, Outcome] = {}
    with ExitStack() as stack:
        for each in replays:
            outcome = Outcome()
            report = _Report(outcome.messages, statuses=statuses, repeats=repeats)
            steps = each.steps(model, Run([report], mode="replay"), stop=stop)
            outcomes[stack.enter_context(closing(steps))] = outcome
        answers: dict[Steps, Answer | None] = dict.fromkeys(outcomes)
        while answers:
            due: dict[Steps, Request] = {}
            for steps, answer in answers.items():
                try:
                    due[steps] = next(steps) if answer is None else steps.send(answer)
                except (StopIteration, Interrupted):
                    pass
                except (StreamsedError, OSError) as error:
                    outcomes[steps].problem = one_line(error)
            answers = dict(zip(due, model.run_together(list(due.values())), strict=True))
    return list(outcomes.values())


def _is_short(replay: Replay) -> bool:
    try:
        return 0 < replay.path.stat().st_size <= SHORT_BYTES  # a pipe has no size
    except OSError:
        return False
