"""How likely each source is to be the one that an event's label was heard from.

The weights are those of a logistic regression on the benchmark's design scenes.
"""

import math
from dataclasses import dataclass

from streamsed.direction.grid import Point
from streamsed.direction.tracks import Sighting, Track

DEFICIT_WEIGHT, STRENGTH_WEIGHT, NEWNESS_WEIGHT = 1.7, 1.2, 0.8
# The log-odds of a source that was not found. They grow if the label is in the rest of the audio.
UNPLACED, USUAL_DEFICIT = 1.0, 0.5
TRIAL_MEMORY, RECENT_MEMORY = 0.7, 0.9  # what is kept at each trial, and at each look
# A further source has the label too if it is this strong beside the first, and if its logit by
# itself is this high and this near to the best.
MIN_SHARE, MIN_LOGIT, MAX_DEFICIT = 0.07, -0.3, 1.0
PAUSE_S = 1.0
MOVED = 0.25  # in radians, from its mean place


@dataclass(eq=False)
class Claim:
    """What one source did during an event. Strengths are sums of evidence."""

    track: Track
    point: Point  # its mean place, since it last moved
    settled: float = 0  # the weight of that mean
    began_s: float = 0  # after its last pause
    heard_s: float = -math.inf
    strength: float = 0
    recent: float = 0
    newness: float = 0  # the log of its strength since the onset over that before
    trials: float = 0
    untried: float = 0
    tried: float = 0
    logit: float = 0  # the mean of the label's, when the network heard this source alone
    deficit: float = 0  # how far that was below the best source's

    def add(self, sighting: Sighting, strongest: float, start_s: float, stop_s: float) -> None:
        """An echo is never a look's `strongest` source, so what falls short of that counts less."""
        strength = sighting.strength**2 / strongest
        if start_s - self.heard_s > PAUSE_S:
            self.began_s = start_s
        self.track, self.heard_s = sighting.track, stop_s
        self.strength += strength
        self.recent += strength
        self.untried += sighting.strength
        if math.dist(self.point, self.track.point(stop_s)) > MOVED:
            self.settled = 0
        weight = sighting.strength**1.5
        self.settled += weight
        self.point = self.point + (sighting.point - self.point) * (weight / self.settled)

    def judge(self, logit: float, deficit: float) -> None:
        """A trial counts by how much of the source there was in it."""
        self.trials = TRIAL_MEMORY * self.trials + 1
        self.tried = TRIAL_MEMORY * self.tried + self.untried + 1
        share = (self.untried + 1) / self.tried
        self.logit += (logit - self.logit) * share
        self.deficit += (deficit - self.deficit) * share


def owners(claims: list[Claim], *, latest: bool) -> list[tuple[Claim, float]]:
    """The sources that have the label, strongest first, each with a confidence from 0 to 1."""
    strengths = {each: each.recent if latest else each.strength for each in claims if each.trials}
    if not strengths:
        return []
    least = min(each.deficit for each in strengths)
    odds = {
        each: strength**STRENGTH_WEIGHT
        * math.exp(
            NEWNESS_WEIGHT * each.newness / max(other.trials for other in strengths)
            - DEFICIT_WEIGHT * (each.deficit - least) * math.sqrt(each.trials)
        )
        for each, strength in strengths.items()
    }
    first = max(odds, key=odds.__getitem__)
    chosen = [
        each
        for each, strength in strengths.items()
        if each is first
        or (
            strength > MIN_SHARE * strengths[first]
            and each.logit > MIN_LOGIT
            and each.deficit < MAX_DEFICIT
        )
    ]
    against = sum(odds[each] for each in odds if each not in chosen)
    against += math.exp(UNPLACED + DEFICIT_WEIGHT * max(0, least - USUAL_DEFICIT))
    sure = 1 - against / (against + sum(odds[each] for each in chosen))
    chosen.sort(key=lambda each: -odds[each])
    return [(each, sure * math.exp(min(0, first.deficit - each.deficit) / 2)) for each in chosen]
