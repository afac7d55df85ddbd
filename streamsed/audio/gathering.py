"""When live audio is worth waking the detector for. The capture process runs this, without numpy.

Scores don't depend on the split into blocks, and waking costs more than scoring. So audio gathers
while the place sounds as usual, and goes on at once while something stands out.
"""

import math
from typing import Any

POINTS = 80  # of a block, from which its levels are estimated
LAGS_S = (1 / 16_000, 1 / 1333)  # differences over these hear the treble and the bass, not rumble
STANDS_OUT_DB, LINGER_S = 9, 0.15
USUAL_RISE_DB_S, USUAL_FALL_DB_S = 6, 20
QUIETEST_DB = -86.0


class Gatherer:
    """Follows one stream, and lets no audio wait for longer than `longest_s`."""

    def __init__(self, sample_rate: int, channels: int, *, longest_s: float) -> None:
        self._rate, self._channels = sample_rate, channels
        self._longest = round(longest_s * sample_rate)
        self._lags = [max(1, round(each * sample_rate)) * channels for each in LAGS_S]
        self._usual_db: dict[int, float] = {}
        self._position = self._awake_until = 0
        self._waits_since: int | None = None

    def is_due(self, block: "memoryview[Any]") -> bool:
        """Takes interleaved samples, and says whether to pass them on with all that waits."""
        if not self._longest:
            return True
        length = len(block) // self._channels
        self._position = end = self._position + length
        if self._stands_out(block, length / self._rate):
            self._awake_until = end + round(LINGER_S * self._rate)
        if self._waits_since is None:
            self._waits_since = end
        has_a_status = end == length or end % self._rate < length  # the first, and each second's
        next_is_late = end + length - self._waits_since > self._longest
        if is_due := end < self._awake_until or has_a_status or next_is_late:
            self._waits_since = None
        return is_due

    def _stands_out(self, block: "memoryview[Any]", seconds: float) -> bool:
        if (span := len(block) - self._lags[-1]) <= 0:
            return False
        # One more than whole frames, so that the channels take turns.
        stride = span // POINTS // self._channels * self._channels + 1
        points, stands_out = block[:span:stride].tolist(), False
        for lag in self._lags:
            distance = math.dist(points, block[lag : span + lag : stride].tolist())
            # In this order, the limits also take the place of NaN.
            level_db = min(6, max(QUIETEST_DB, 10 * math.log10(distance**2 / len(points) + 1e-30)))
            usual_db = self._usual_db.get(lag, level_db)
            stands_out |= level_db > usual_db + STANDS_OUT_DB
            self._usual_db[lag] = min(
                max(level_db, usual_db - USUAL_FALL_DB_S * seconds),
                usual_db + USUAL_RISE_DB_S * seconds,
            )
        return stands_out
