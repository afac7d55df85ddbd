"""Telling that a file was cut off, which FFmpeg mostly passes over in silence."""

from pathlib import Path

from av.audio.stream import AudioStream

_OPEN_ENDED = 0x7FFF0000  # writers that can't seek back put a size near 2^31 or 2^32
_LONGEST_OGG_PAGE = 65_307


def is_cut_off(path: Path, stream: AudioStream, decoded_s: float) -> bool:
    """Whether the file promises more than the `decoded_s` seconds that it gave."""
    kind = stream.container.format.name.split(",")[0]
    if kind in ("wav", "aiff"):
        return _chunk_is_short(path)
    if kind == "ogg":
        return _lacks_last_page(path)
    # Only an MP3 with a Xing header has a start time. Without one, its length is a guess.
    if kind in ("flac", "mov") or (kind == "mp3" and stream.start_time):
        return decoded_s < float((stream.duration or 0) * (stream.time_base or 0)) - 0.25
    if kind == "matroska" and len(stream.container.streams) == 1:
        return decoded_s < (getattr(stream.container, "duration", 0) or 0) / 1e6 - 0.25
    return False


def _chunk_is_short(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(8)
    promised = int.from_bytes(head[4:], "little" if head.startswith(b"RIFF") else "big")
    return path.stat().st_size < promised < _OPEN_ENDED


def _lacks_last_page(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_OGG_PAGE))
        tail = file.read()
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    ends_stream, body = page[5] & 4, 27 + page[26]
    return not ends_stream or len(page) < body + sum(page[27:body])
