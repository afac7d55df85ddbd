from functools import partial

import numpy as np
import pytest

from offline.training.cache import fingerprint
from offline.training.jobs import Job, open_workers, run_jobs
from offline.training.schedule import Schedule
from offline.training.tables import markdown_table, mean_and_spread


def test_a_rerun_does_only_what_an_interruption_left(tmp_path):
    calls = []

    def square(number):
        calls.append(number)
        if calls == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": number**2}

    jobs = [Job(fingerprint(number), partial(square, number)) for number in (0, 1, 2, 3, 1)]
    with open_workers(1) as executor:
        with pytest.raises(KeyboardInterrupt):
            run_jobs(jobs, tmp_path, executor=executor)
        results = run_jobs(jobs, tmp_path, executor=executor)
    assert [result["square"] for result in results] == [0, 1, 4, 9, 1]
    assert calls == [0, 1, 2, 2, 3]


def test_a_pool_gives_the_results_in_the_jobs_order(tmp_path):
    jobs = [Job(str(number), partial(dict, number=number)) for number in range(6)]
    with open_workers(2) as executor:
        assert run_jobs(jobs, tmp_path, executor=executor) == [{"number": n} for n in range(6)]


def test_a_key_follows_content_and_settings_but_not_a_files_name(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    first.write_text("same")
    second.write_text("same")
    assert fingerprint(first) == fingerprint(second)
    second.write_text("edit")
    parts = first, second, Schedule(epochs=1), Schedule(epochs=2), np.zeros(4), np.zeros((2, 2))
    assert len({fingerprint(part) for part in parts}) == len(parts)


def test_a_table_shows_the_spread_and_keeps_names_in_their_cell():
    row = ["a|b", mean_and_spread([1, 2, 3], digits=1), mean_and_spread([1], digits=2)]
    assert markdown_table(["x", "y", "z"], [row]).endswith("| a\\|b | 2.0 ± 1.0 | 1.00 |\n")
