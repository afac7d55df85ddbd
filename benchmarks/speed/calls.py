"""What one call costs. Ours and the peer take turns, so both meet the same machine."""

import time

import numpy as np

from benchmarks.speed.peers import PlainPaper
from benchmarks.watching import cycle, spread
from offline.yamnet import WINDOW, Yamnet
from streamsed import Detector, Model
from streamsed.features.settings import FeatureSettings
from streamsed.model import ClassInfo, ModelInfo

ROUNDS = 9


def race(*entrants):
    """For each (function, inputs): its CPU milliseconds a call, in each round after a first."""
    times = []
    for _ in range(ROUNDS + 1):
        for function, inputs in entrants:
            began = time.thread_time()
            for each in inputs:
                function(each)
            times.append((time.thread_time() - began) * 1000 / len(inputs))
    return np.reshape(times, (-1, len(entrants)))[1:].T


def row(title, ours, peer, name):
    ratio = np.median(peer) / np.median(ours)
    return title, spread(ours, " ms", 3), f"{name}: {spread(peer, ' ms')}, {ratio:.1f} times ours"


def block(yamnet, folder):
    audio, detector = cycle(16_000), Detector(sample_rate=16_000, channels=2)
    windows = [audio[start : start + WINDOW, 0].copy() for start in range(0, 140_000, 2000)]
    ours, peer = race(
        (detector.process, np.split(audio, 250)), (Yamnet(yamnet.read_bytes()), windows)
    )
    yield row("A 40 ms stereo block through `Detector.process`", ours, peer, "one YAMNet window")


def paced(yamnet, folder):
    """After 40 ms of sleep the caches are cold, which is what `live` pays."""
    model, peer = Model.load(), Yamnet(yamnet.read_bytes())
    step = np.zeros((1, 2, model.info.features.size), np.float32), model.initial_state()
    window = np.zeros(WINDOW, np.float32)
    ours, theirs = race(
        (lambda _: (time.sleep(0.04), model.run(*step)), range(10)),
        (lambda _: (time.sleep(0.04), peer(window)), range(10)),
    )
    yield row("The network alone, one step after 40 ms of sleep", ours, theirs, "one YAMNet window")


def paper(yamnet, folder):
    from offline.detection.export import export
    from offline.detection.network import ConvLstm
    from offline.detection.paper.settings import LstmSettings
    from offline.training.configs import find_config

    features = FeatureSettings(features="mel2;pitch32;tdoa3;tdoa", sample_rate=PlainPaper.RATE)
    classes = tuple(ClassInfo(label=str(number), threshold=0.99) for number in range(11))
    scale = np.ones(features.size)
    settings = LstmSettings.read(find_config("paper")).model_copy(update={"features": features})
    network = ConvLstm(11, settings.network, inputs=features.size, mean=scale, deviation=scale)
    export(network, ModelInfo(features=features, classes=classes), folder / "paper.onnx")
    detector = Detector(folder / "paper.onnx", sample_rate=PlainPaper.RATE, channels=2)
    hops = np.split(cycle(PlainPaper.RATE), 500)
    ours, peer = race((detector.process, hops), (PlainPaper().process, hops[75:175]))
    yield row("All the paper's features and its LSTM, a hop at 44.1 kHz", ours, peer, "plain")
