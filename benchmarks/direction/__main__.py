"""Prints the tables of docs/direction.md.

    python -m benchmarks.direction DATA CACHE [PART ...] [--real CLONE] [--design] [--model FILE]

A part is an array of rooms.py, `real` or `cost`. It needs pyroomacoustics. CACHE keeps the rooms'
impulse responses, the clips and the peers' answers.
"""

import logging
import os
from pathlib import Path
from typing import Annotated

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import typer

from benchmarks.direction import cost, figures, recordings
from benchmarks.direction.peers import PEERS
from benchmarks.direction.rooms import ARRAYS
from benchmarks.direction.scenes import Stage
from benchmarks.direction.trials import PeerErrors, Trial
from streamsed import Model

# Each kind of scene, how many there are in a room, and what is measured.
KINDS = (
    ("one", 10, figures.one),
    ("overlap", 14, figures.overlap),
    ("two_talkers", 4, figures.talkers),
    ("three_talkers", 3, figures.talkers),
    ("moving", 2, figures.moving),
    ("television", 12, figures.television),
    ("elsewhere", 12, figures.elsewhere),
    ("unplaced", 6, figures.unplaced),
)
MIN_APART_DEG = 40


class Warnings(logging.Handler):
    """Nothing is miswired here, so each one is false."""

    count = 0

    def emit(self, record):
        self.count += 1


def show(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(figure, scenes, microphones, model, answers):
    peers = PeerErrors(answers)
    trials = (Trial(scene, microphones, model, peers) for scene in scenes)
    # A line folds the room in half, which can bring two sources together.
    trials = (each for each in trials if microphones.dimensions > 1 or _are_apart(each.truths))
    for name, ours, of_peer in figure(trials):
        theirs = [of_peer(np.array(e)) if of_peer and e else "" for e in peers.errors.values()]
        show(name, ours, *theirs)
    peers.save()


def _are_apart(truths):
    return all(np.diff(sorted(truths)) >= MIN_APART_DEG) or np.ptp(truths) == 0


def main(
    data: Path,
    cache: Path,
    parts: Annotated[list[str] | None, typer.Argument()] = None,
    real: Path | None = None,
    design: bool = False,
    model: Path | None = None,
):
    part, network, warnings = "design" if design else "final", Model.load(model), Warnings()
    logging.getLogger("streamsed").addHandler(warnings)
    cache.mkdir(parents=True, exist_ok=True)
    for name in parts or [*ARRAYS, *["real"] * bool(real), "cost"]:
        print(f"\n{name}\n")
        if name == "cost":
            show("ms of CPU for a second", "Mono", "Four microphones", "Ratio")
            for row in cost.rows(Stage(data, cache, part, cost.ARRAY), network):
                show(*row)
            continue
        show("Figure", "streamsed", *PEERS)
        answers, warnings.count = cache / f"peers-{name}.json", 0
        if name == "real":
            for talkers in (1, 2, 3):
                scenes = recordings.scenes(real, talkers, part)
                measure(figures.talkers, scenes, recordings.MICROPHONES, network, answers)
        else:
            stage, is_line = Stage(data, cache, part, name), ARRAYS[name].dimensions == 1
            for kind, per_room, figure in KINDS:
                if not is_line or kind in ("one", "overlap", "television", "elsewhere"):
                    measure(figure, stage.scenes(kind, per_room), ARRAYS[name], network, answers)
        show("False warnings of the self-check", str(warnings.count), "", "")


if __name__ == "__main__":
    typer.run(main)
