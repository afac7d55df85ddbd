"""One event's directions, and whether they are in a zone that is ignored."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from streamsed.direction.claims import MIN_SHARE, Claim, owners
from streamsed.direction.finder import HISTORY_S, DirectionFinder
from streamsed.direction.grid import Point
from streamsed.direction.separation import Verdict, verdicts
from streamsed.direction.zones import Zone
from streamsed.events import Direction

EARLY_S = 1.5  # how long before its onset a sound may have begun
NEW_S = 0.3  # a source that was silent until this long before the onset is new
# Long looks cost half as much. They do for sources at rest, if nobody waits for them.
LOOK_S, LONG_LOOK_S, EARLY_LOOK_S, YOUNG_S, MOVING = 0.2, 0.48, 0.4, 1.0, 0.15
LAG_S = 0.4  # how long a score takes to rise
TRIAL_S, TRIAL_TAIL_S, MAX_ON_TRIAL = 1.0, 0.6, 4
FIRST_RETRIAL_S, LAST_RETRIAL_S = 0.4, 6.4
RECENT_S = 2.5  # a source that has been silent for longer is no longer among the latest
MIN_CONFIDENCE, MIN_CONFIDENCE_TO_IGNORE = 0.6, 0.8
LEAD_S = 0.1
DOUBT_S = 0.5  # how long a new sound that may be from a zone is held back
# The network has no score for these. For other labels that it lacks, the strongest source wins.
HEARD_AS = {"co_alarm": "smoke_alarm", "low_battery": "smoke_alarm"}


class Whereabouts(TypedDict, total=False):
    delay_us: float | None
    azimuth_deg: float | None
    elevation_deg: float | None
    direction_confidence: float | None
    directions: tuple[Direction, ...]


NOWHERE = Whereabouts(
    delay_us=None, azimuth_deg=None, elevation_deg=None, direction_confidence=None, directions=()
)


class Bearing:
    """`is_ignored` while the sound surely comes from `zones` alone. When that changes, the sound
    elsewhere began at `outside_since_s`, or was last heard at `outside_until_s`. A new sound
    that may be from a zone `is_in_doubt` for a moment, and then is not ignored."""

    def __init__(
        self,
        finder: DirectionFinder,
        label: str,
        *,
        zones: Sequence[Zone],
        onset_s: float,
        now_s: float,
    ) -> None:
        # A softmax gives a source and its faint leak into another the same score.
        labels = () if finder.model.is_classifier else finder.model.info.labels
        heard_as = HEARD_AS.get(label, label)
        self._column = labels.index(heard_as) if heard_as in labels else None
        self._finder, self._zones = finder, zones
        self.outside_since_s, self.outside_until_s = 0.0, onset_s
        self._since_s, self._look_s = math.inf, LOOK_S
        self._calm_s = math.inf if zones else now_s + YOUNG_S
        onset_s = max(onset_s, now_s - HISTORY_S + EARLY_S)
        finder.look(onset_s - EARLY_S, onset_s - NEW_S, EARLY_LOOK_S)
        finder.look(onset_s - NEW_S, now_s, LOOK_S)
        self._grid, self._claims = finder.grid, dict[int, Claim]()
        self._seen_s, self._now_s, self._wait_s = 0.0, now_s, FIRST_RETRIAL_S
        self._absorb(onset_s - EARLY_S, onset_s - NEW_S)
        before = {claim: claim.strength for claim in self._claims.values()}
        stop_s = min(now_s, onset_s + TRIAL_S)
        self._absorb(onset_s - EARLY_S, stop_s)
        for claim in self._claims.values():
            old = before.get(claim, 0)
            claim.newness = min(2, math.log((claim.strength - old + 5) / (old + 5)))
        self._absorb(onset_s - EARLY_S, now_s)
        self._try(list(self._claims.values()), stop_s - TRIAL_S, onset_s, stop_s)
        claims = self._claims.values()
        may_be_inside = not claims or any(self._is_in_zone(each.point) for each in claims)
        self.is_ignored, self.is_in_doubt = False, bool(zones) and may_be_inside
        self._decide_s = now_s + DOUBT_S
        self._check_zones()

    def follow(self, now_s: float, *, sounds: bool) -> None:
        """Is called at the end of each step."""
        self._now_s, finder = now_s, self._finder
        if sounds:
            self._since_s = min(self._since_s, now_s - LAG_S)
        self.is_in_doubt &= now_s < self._decide_s
        if self._since_s > now_s:
            return
        if now_s - finder.looked_s > self._look_s - 1e-6:
            finder.look(self._since_s, now_s, self._look_s)
        if self._seen_s < finder.looked_s:
            self._absorb(self._since_s, finder.looked_s)
            self._since_s = math.inf
            is_calm = now_s > self._calm_s and all(
                each.track.speed < MOVING
                for each in self._claims.values()
                if each.heard_s > now_s - 1 and each.recent > 20
            )
            self._look_s = LONG_LOOK_S if is_calm else LOOK_S
            self._retry()
            self._check_zones()

    def whereabouts(self, *, latest: bool) -> Whereabouts:
        """Where the sound is now, or where it was over the whole event."""
        places = self._places(latest=latest)
        places = [each for each in places if not self._is_in_zone(each[1])] or places
        if not places or self._grid is None:
            return NOWHERE
        microphones, found = self._finder.microphones, NOWHERE.copy()
        found["direction_confidence"] = round(places[0][2], 2)
        if microphones.count == 2:
            found["delay_us"] = round(1e6 * self._grid.delay_s(places[0][1]), 1)
        if microphones.measured:
            found["directions"] = directions = tuple(
                Direction(claim.track.id, *self._grid.angles_deg(point), round(confidence, 2))
                for claim, point, confidence in places
            )
            found["azimuth_deg"] = directions[0].azimuth_deg
            found["elevation_deg"] = directions[0].elevation_deg
        return found

    def _places(self, *, latest: bool) -> list[tuple[Claim, Point, float]]:
        claims = [each for each in self._claims.values() if each.trials]
        if latest and claims:
            last_s = max(each.heard_s for each in claims)
            claims = [each for each in claims if each.heard_s > last_s - RECENT_S]
        found = owners(claims, latest=latest)
        if not found or found[0][1] < MIN_CONFIDENCE:
            return []
        assert self._grid is not None
        places, free = [], np.ones(len(self._grid.points), bool)
        for claim, confidence in found:
            point = claim.track.point(self._now_s) if latest else claim.point
            if free[index := self._grid.nearest(point)]:  # or two tracks have met
                places.append((claim, point, confidence))
                free &= self._grid.apart(index)
        return places

    def _is_in_zone(self, point: Point) -> bool:
        assert self._grid is not None
        return any(zone.holds(self._grid.angles_deg(point)[0]) for zone in self._zones)

    def _check_zones(self) -> None:
        """In doubt, things stay as they are."""
        if not self._zones or not (places := self._places(latest=True)):
            return
        if outside := [claim for claim, point, _ in places if not self._is_in_zone(point)]:
            if self.is_ignored:
                self.outside_since_s = outside[0].began_s
            self.is_ignored = self.is_in_doubt = False
            self.outside_until_s = max(each.heard_s for each in outside)
        elif places[0][2] >= MIN_CONFIDENCE_TO_IGNORE:
            self.is_ignored, self.is_in_doubt = True, False

    def _absorb(self, since_s: float, until_s: float) -> None:
        if self._grid is not self._finder.grid:
            self._grid, self._claims = self._finder.grid, {}
        since_s, self._seen_s = max(since_s, self._seen_s), until_s
        if self._grid is None:
            return
        for look in self._finder.looks_between(since_s, until_s):
            for claim in self._claims.values():
                claim.fade()
            for sighting in look.sightings:
                if (id := sighting.track.id) not in self._claims:
                    self._claims[id] = Claim(sighting.track, sighting.point)
                self._claims[id].add(sighting, look, far=0.8 * self._grid.same)

    def _retry(self) -> None:
        """A new source is tried at once. Old ones are tried ever more rarely, and a lone one that
        has the label not at all."""
        now_s, claims = self._now_s, self._claims.values()
        least = MIN_SHARE * max((each.recent for each in claims), default=0)
        heard = [each for each in claims if each.heard_s > now_s - TRIAL_S and each.recent > least]
        if any(not each.trials for each in heard):
            self._wait_s = FIRST_RETRIAL_S
        elif not heard or (len(heard) == 1 and heard[0].margin > 0.5):
            return
        if now_s - self._tried_s > self._wait_s - 1e-6:
            self._wait_s = min(2 * self._wait_s, LAST_RETRIAL_S)
            # A steady sound gives little new evidence, but is still there.
            steady = [each for each, _, _ in self._places(latest=True)[:1] if each not in heard]
            began_s = max((each.began_s for each in heard if not each.trials), default=0)
            # From before a new source began, the network would remember what leaked into it.
            self._try(steady + heard, max(now_s - TRIAL_S, began_s - LEAD_S), began_s, now_s)

    def _try(self, claims: list[Claim], start_s: float, since_s: float, stop_s: float) -> None:
        """Has the network score the label in each source's part of the audio."""
        self._tried_s = self._now_s
        claims = sorted(claims, key=lambda each: -each.recent)[:MAX_ON_TRIAL]
        if not claims or self._grid is None:
            return
        if self._column is None:
            for claim in claims:
                claim.judge(Verdict(logit=-1, margin=1))
            return
        # Two tracks that have met are one source, and no rivals.
        grid = self._grid
        indices = [grid.nearest(each.track.point(self._now_s)) for each in claims]
        indices = [next(i for i in indices if not grid.apart(i)[own]) for own in indices]
        distinct = list(dict.fromkeys(indices))
        scores = self._finder.scores_at(distinct, start_s, stop_s)
        steps = round(min(TRIAL_TAIL_S, stop_s - since_s) / self._finder.model.info.step_s)
        if scores.size:
            found = verdicts(scores[:, -max(3, steps) :, self._column].mean(axis=1))
            for claim, index in zip(claims, indices, strict=True):
                claim.judge(found[distinct.index(index)])
