"""Choosing a container's sound track as a player would, and decoding it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.stream import Disposition

# A track is given up for the next after this many bad packets, or bytes of the others alone.
MAX_FAILURES, MAX_WAITING_BYTES = 50, 1 << 24
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_ASIDE = Disposition.comment | Disposition.visual_impaired | Disposition.hearing_impaired


def by_preference(container: InputContainer, *, last_id: int | None = None) -> list[AudioStream]:
    """The tracks that have a decoder. `last_id` is the one that was being heard."""
    return sorted(
        (each for each in container.streams.audio if each.codec_context is not None),
        key=lambda each: (
            each.id != last_id,
            not each.disposition & Disposition.default,
            bool(each.disposition & _ASIDE),
            not each.sample_rate,  # announced, but nothing of it has come
        ),
    )


class Demuxer:
    """Decodes the first of `candidates` that gives audio, which is then `stream`.

    With `stall_s`, it ends when only other tracks have come for that long.
    """

    def __init__(
        self, container: InputContainer, candidates: list[AudioStream], stall_s: float | None = None
    ) -> None:
        self.stream: AudioStream | None = None
        self.damaged = False
        self._container, self._stall_s = container, stall_s
        self._heard_at = time.monotonic()
        self._first: list[av.AudioFrame | float] = []
        self._packets = self._demux(candidates) if candidates else iter(())
        while candidates and not self._try(candidates[0], candidates[1:]):
            candidates = candidates[1:]

    def frames(self) -> Iterator[av.AudioFrame | float]:
        """Frames, and the seconds of each packet that can't be decoded."""
        yield from self._first
        self._heard_at = time.monotonic()
        if (stream := self.stream) is not None:
            for packet in self._packets:
                if packet.stream is stream:
                    yield from (found := self._decode(stream, packet))
                    if self._stall_s is not None and found and not isinstance(found[0], float):
                        self._heard_at = time.monotonic()

    def ends_within(self, seconds: float) -> bool:
        """Passes over a container that has nothing to decode, for that long at most."""
        until = time.monotonic() + seconds
        return all(time.monotonic() < until for _ in self._demux([]))

    def _try(self, stream: AudioStream, others: list[AudioStream]) -> bool:
        self._heard_at = time.monotonic()
        waiting, waiting_bytes, was_damaged = [], 0, self.damaged
        for packet in self._packets:
            if packet.stream is stream:
                self._first += self._decode(stream, packet)
                if self._first and isinstance(self._first[-1], av.AudioFrame):
                    self.stream = stream
                    return True
            elif packet.stream in others:
                waiting.append(packet)
                waiting_bytes += packet.size
            if waiting and (len(self._first) > MAX_FAILURES or waiting_bytes > MAX_WAITING_BYTES):
                break
        self._packets, self._first = chain(waiting, self._packets), []
        self.damaged = was_damaged
        return False

    def _decode(
        self, stream: AudioStream, packet: "av.Packet[Any]"
    ) -> list[av.AudioFrame] | list[float]:
        try:
            return stream.decode(packet)
        except av.FFmpegError:
            # Files that were joined have their tags in the middle.
            self.damaged |= not bytes(packet).startswith(_TAGS)
            return [float((packet.duration or 0) * (packet.time_base or 0))]

    def _demux(self, wanted: list[AudioStream]) -> "Iterator[av.Packet[Any]]":
        packets = self._container.demux(wanted if self._stall_s is None else ())
        try:
            # PyAV trips, after the last packet, over a track that was not there at the start.
            with suppress(IndexError):
                if self._stall_s is None:
                    yield from packets
                    return
                for packet in packets:
                    if time.monotonic() - self._heard_at > self._stall_s:
                        return
                    yield packet
        except av.FFmpegError:
            self.damaged = True
