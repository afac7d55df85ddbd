"""Lists the clips of some sets that share audio with a clip of another set on which models are
judged. Run it on every set that is added to configs/everyday/clips.tsv, and delete those rows.

    python benchmarks/find_copies.py DATA SET ...
"""

from pathlib import Path

import typer

from offline.detection.everyday.calibration import SPLITS
from offline.detection.everyday.copies import find_copies
from offline.detection.everyday.corpus import load_sounds, read_rows
from offline.detection.everyday.settings import Recipe
from offline.training.configs import find_config


def main(data: Path, sets: list[str]):
    table = Recipe.read(find_config("everyday")).clips
    rows = read_rows(table, ["train", *SPLITS, "test", "background"])
    new = [row for row in rows if row.source in sets]
    if not new:
        raise SystemExit(f"{table} has no clips of {', '.join(sets)}")
    # A new set that is held out must not repeat a training clip either.
    held_out = any(row.split != "train" for row in new)
    known = [row for row in rows if row.source not in sets and (held_out or row.split != "train")]
    for copy, original in find_copies(load_sounds(new, data), load_sounds(known, data)):
        print(copy.row.path, original.row.path, original.row.split, sep="\t")


typer.run(main)
