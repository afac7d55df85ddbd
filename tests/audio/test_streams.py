import time
from types import SimpleNamespace

import av
import numpy as np
import pytest

from streamsed.audio import streams, track
from streamsed.audio.track import Track
from streamsed.system.errors import StreamsedError
from tests.signals import RATE, burst, encode


def test_a_track_ends_when_only_video_keeps_coming(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mkv", burst(at=0, seconds=1), RATE, "flac", video=True)
    seconds = iter(range(10_000))
    monkeypatch.setattr(track, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    with av.open(path) as container:
        packets = list(container.demux())
        video = [each for each in packets if each.stream.type == "video"]

        def demux():
            while True:
                yield from video

        with pytest.raises(StreamsedError, match="no audio"):
            Track(SimpleNamespace(streams=container.streams, demux=demux), stall_s=2)


def test_a_jump_in_a_streams_timestamps_loses_only_the_time_that_passed():
    def pieces():
        yield np.zeros((RATE, 1), np.float32)
        time.sleep(0.3)
        yield 500 * RATE
        yield np.zeros((RATE, 1), np.float32)

    chunks = list(streams._chunks(SimpleNamespace(sample_rate=RATE, pieces=pieces)))
    assert 0.3 <= sum(chunk.lost for chunk in chunks) / RATE < 100
