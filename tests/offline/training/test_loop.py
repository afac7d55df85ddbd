import os

import pytest
import torch
from torch import nn

from offline.training.loop import fit
from offline.training.schedule import Schedule
from streamsed.system.errors import StreamsedError


def line_fit(schedule, *, slope=3.0, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Dropout(0.01), nn.Linear(1, 1))

    def losses(rng):
        while True:
            x = torch.from_numpy(rng.normal(size=(16, 1))).float().to(network[1].weight.device)
            yield (network(x) - slope * x).square().mean()

    history = fit(network, losses, schedule=schedule, steps_per_epoch=10, **options)
    return network[1].weight.item(), history


def test_it_learns_from_endless_batches():
    slope, history = line_fit(Schedule(epochs=10, learning_rate=0.2, decay_fraction=0.5))
    assert slope == pytest.approx(3, abs=0.1)
    assert history.epochs == 10


def test_it_stops_when_validation_stalls_and_keeps_the_best_epoch():
    figures = iter([0.9, 0.5, 0.5, 0.7, 0.6, 0.1])
    slope, history = line_fit(Schedule(epochs=50, patience=3), validate=lambda: next(figures))
    assert (history.epochs, history.best_epoch) == (5, 2)
    assert slope == line_fit(Schedule(epochs=2))[0]


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    schedule = Schedule(epochs=5, learning_rate=0.05, warmup_steps=15, decay_fraction=0.5)
    checkpoint, seen = tmp_path / "run.pt", []

    def interrupt(history):
        seen.append(history.epochs)
        if history.epochs == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        line_fit(schedule, checkpoint=checkpoint, on_epoch=interrupt)
    assert line_fit(schedule, checkpoint=checkpoint, on_epoch=interrupt) == line_fit(schedule)
    assert seen == [1, 2, 3, 4, 5]


def test_a_checkpoint_that_holds_code_is_refused_unrun(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"network": MakesFolder()}, tmp_path / "run.pt")
    with pytest.raises(StreamsedError, match="delete it"):
        line_fit(Schedule(epochs=1), checkpoint=tmp_path / "run.pt")
    assert not (tmp_path / "ran").exists()


def test_a_loss_that_is_not_a_number_stops_the_run_before_it_is_saved(tmp_path):
    with pytest.raises(StreamsedError, match="nan in epoch 1"):
        line_fit(Schedule(epochs=3), slope=float("nan"), checkpoint=tmp_path / "run.pt")
    assert not (tmp_path / "run.pt").exists()


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(epochs=1, learning_rate=1.0, warmup_steps=10, decay_fraction=0.5)
    rates = [schedule.rate_at(step, 100) for step in (0, 9, 50, 75, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0.02])
