"""What a hunt has to tell apart: objects that may be its target, and those that cannot be."""

from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.identity import Portraits, identify
from utt_deploy.tracking.sight import Sight, Sighting

# Evidence is the likeness to the target, less for low presence.
PRESENCE_WEIGHT = 0.4
# A suspect has to be this much more like the target than like a rival.
RIVAL_MARGIN = 0.04
# For this long after a rival was seen, it is within this many of its sizes of that place.
RIVAL_SECONDS, RIVAL_REACH = 0.7, 2.0


class Suspect(NamedTuple):
    """One sighting of what may be the target, its identity, and its likeness to the target."""

    seen: Sighting
    identity: np.ndarray
    likeness: float

    @property
    def evidence(self) -> float:
        return self.likeness - PRESENCE_WEIGHT * (1 - self.seen.presence.item())

    @property
    def score(self) -> float:
        return self.seen.presence.item() * min(max(self.likeness, 0), 1) ** 2


def examine(sight: Sight, xyxy: np.ndarray, template: np.ndarray, portraits: Portraits) -> Suspect:
    """A closer look at a (1, 4) candidate, in a crop of its own."""
    seen = sight.locate(
        boxes.keep_in_reach(xyxy, sight.size), template, search=True, with_looks=True
    )
    identity = identify(sight.frame, seen.xyxy, seen.projections)[0]
    return Suspect(seen, identity, portraits.likeness(identity))


class Rivals:
    """Objects that were seen beside the target. Neither they nor what is more like them can be it.

    The exception is a rival that has just been seen elsewhere, or a twin would never be found.
    """

    def __init__(self) -> None:
        self._identities: list[np.ndarray] = []
        self._places, self._seen_at = np.zeros((0, 4)), np.zeros(0)

    def add(self, identities: np.ndarray, xyxy: np.ndarray) -> None:
        self._identities += list(identities)
        self._places = np.concatenate([self._places, xyxy])
        self._seen_at = np.concatenate([self._seen_at, np.full(len(xyxy), -np.inf)])

    def rule_out(self, suspect: Suspect, now: float, bonus: float = 0) -> bool:
        """Whether the suspect may be a rival, which is then taken to be where the suspect is."""
        identities = np.reshape(self._identities, (-1, len(suspect.identity)))
        is_alike = identities @ suspect.identity + RIVAL_MARGIN > suspect.likeness + bonus
        xyxy = suspect.seen.xyxy
        is_here = is_alike & (distances(self._places, xyxy) < RIVAL_REACH)
        self._places[is_here], self._seen_at[is_here] = xyxy, now
        return bool((is_here | is_alike & (now - self._seen_at > RIVAL_SECONDS)).any())

    def are_at(self, xyxy: np.ndarray, now: float) -> np.ndarray:
        """Which of these boxes lie on a rival that was seen too lately to need another look."""
        places = self._places[now - self._seen_at < RIVAL_SECONDS / 2]
        return boxes.iou(xyxy, places).max(1, initial=0) > 0.3


def distances(xyxy: np.ndarray, other: np.ndarray) -> np.ndarray:
    """From each box to the (1, 4) `other`, in that one's sizes."""
    return np.sqrt((boxes.centres(xyxy - other) ** 2).sum(1) / boxes.areas(other))
