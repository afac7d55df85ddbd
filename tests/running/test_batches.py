"""Short recordings that are replayed side by side give what they would give one after another."""

import threading

import numpy as np
import pytest

from streamsed.audio import demo
from streamsed.options import DetectionOptions
from streamsed.running.batches import SHORT_BYTES, in_batches, replay_together
from streamsed.running.replay import Output, Replay, run_alone
from streamsed.running.run import Run
from streamsed.sinks.sink import Sink
from streamsed.sinks.tables import TableFormat
from tests.processes import assert_paired, events_in
from tests.signals import RATE, burst, write


class Collector(Sink):
    def __init__(self):
        self.messages = []

    def send(self, update):
        self.messages += update.messages


def replay_of(path, out=None):
    output = out and Output(out, out / f"{path.stem}.tsv", TableFormat.scores, "recipe")
    return Replay(path, path.name, path.name, DetectionOptions(), output)


def without_chance(message):
    kept = {name: value for name, value in message.items() if name not in ("run", "key")}
    return kept | {"active": [without_chance(each) for each in message.get("active", ())]}


def test_messages_and_scores_are_those_of_one_after_another(bundled, tmp_path, monkeypatch):
    scene, stop = demo.scene(), threading.Event()
    starts = np.linspace(0, len(scene) - 5 * RATE, 6, dtype=int)
    paths = [
        write(tmp_path / f"{at}.wav", scene[at : at + round(seconds * RATE), :channels])
        for at, seconds, channels in zip(starts, (5, 4, 0.01, 5, 3.3, 5), (2, 1) * 3, strict=True)
    ]
    alone = Run([expected := Collector()], mode="replay")
    for path in paths:
        run_alone(replay_of(path, tmp_path / "a").steps(bundled, alone, stop=stop), bundled)

    sizes, run_network = [], bundled.run
    monkeypatch.setattr(bundled, "run", lambda f, s: sizes.append(len(f)) or run_network(f, s))
    together = Run([found := Collector()], mode="replay")
    replays = [replay_of(path, tmp_path / "b") for path in paths]
    for outcome in replay_together(replays, bundled, stop=stop, statuses=True, repeats=True):
        outcome.adopt(together)

    assert len({each["source"] for each in events_in(found.messages)}) > 2 and max(sizes) == 5
    assert [*map(without_chance, found.messages)] == [*map(without_chance, expected.messages)]
    for each in replays:
        assert each.output.path.read_text() == (tmp_path / "a" / each.output.path.name).read_text()


def test_a_stop_ends_the_open_events_and_keeps_only_whole_tables(toy, tmp_path, monkeypatch):
    stop, run_network, calls = threading.Event(), toy.run_together, []

    def stop_at_the_third(requests):
        calls.append(requests)
        if len(calls) == 3:
            stop.set()
        return run_network(requests)

    monkeypatch.setattr(toy, "run_together", stop_at_the_third)
    paths = [write(tmp_path / f"{s}.wav", burst(at=0.5, length=s - 1, seconds=s)) for s in (9, 2)]
    replays = [replay_of(path, tmp_path / "out") for path in paths]
    run = Run([found := Collector()], mode="replay")
    for outcome in replay_together(replays, toy, stop=stop, statuses=False, repeats=True):
        outcome.adopt(run)
    assert next(each["reason"] for each in found.messages if "reason" in each) == "shutdown"
    assert_paired(found.messages)
    assert {each.name for each in (tmp_path / "out").iterdir()} == {"2.tsv", ".streamsed"}


@pytest.mark.parametrize("odd_size", [None, 0, SHORT_BYTES + 1])
def test_only_short_files_share_a_batch_and_the_order_stays(tmp_path, odd_size):
    replays = [replay_of(tmp_path / f"{number}.wav") for number in range(7)]
    for each, size in zip(replays, [9, 9, 9, 9, odd_size, odd_size, 9], strict=True):
        if size is not None:
            each.path.write_bytes(bytes(size))
    batches = list(in_batches(replays, 3))
    assert [len(each) for each in batches] == [3, 1, 1, 1, 1]
    assert [each for batch in batches for each in batch] == replays
