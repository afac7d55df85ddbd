import numpy as np
import pytest
import soundfile

RATE = 16_000


def two_positions(seed, *, bursts=6):
    """Stereo audio and its events: the same noise burst, half a millisecond early on one side."""
    rng = np.random.default_rng(seed)
    audio = rng.normal(0, 0.003, ((2 * bursts + 1) * RATE, 2)).astype(np.float32)
    events = []
    for number, label in enumerate(rng.permutation(["left", "right"] * (bursts // 2))):
        onset_s, lag = 2 * number + 1.2, 8 if label == "left" else -8
        burst = rng.normal(0, rng.uniform(0.05, 0.15), round(0.6 * RATE))
        for channel, start in enumerate([round(onset_s * RATE), round(onset_s * RATE) + lag]):
            audio[start : start + len(burst), channel] += burst
        events.append((onset_s, onset_s + 0.6, str(label)))
    return audio, events


@pytest.fixture(scope="session")
def scene():
    return two_positions


@pytest.fixture(scope="session")
def tut_folder(tmp_path_factory):
    """TUT 2016's layout: two contexts of six recordings in two folds."""
    root = tmp_path_factory.mktemp("tut")
    (root / "evaluation_setup").mkdir()
    for place, context in enumerate(["home", "residential_area"]):
        for part in ("audio", "meta"):
            (root / part / context).mkdir(parents=True)
        for number in range(6):
            audio, events = two_positions([place, number], bursts=4)
            name = f"{context}/a{place}{number}"
            soundfile.write(root / f"audio/{name}.wav", audio, RATE)
            lines = [f"{onset:.2f}\t{offset:.2f}\t{label}\n" for onset, offset, label in events]
            (root / f"meta/{name}.ann").write_text("".join(lines))
            listing = root / f"evaluation_setup/{context}_fold{number % 2 + 1}_test.txt"
            with listing.open("a") as file:
                file.write(f"audio/{name}.wav\t{context}\n")
    return root
