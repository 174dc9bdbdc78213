"""Looking for one target anywhere in the frame, and telling it from what resembles it."""

from collections import deque
from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.association import match
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Candidates, Sight, Sighting
from utt_deploy.tracking.tiles import Tiles

SURVEYED_TILES = 6
# The picked look cannot have drifted, so it has this share of the template.
FIRST_SHARE = 0.5
# A candidate with less confidence is not worth a closer look.
MIN_CONFIDENCE = 0.08
# Evidence is the likeness to the target, less for low presence and more for high confidence.
PRESENCE_WEIGHT, CONFIDENCE_WEIGHT, USUAL_CONFIDENCE = 0.5, 0.3, 0.3
# What a closer look has to give. A target whose known looks agree well needs more.
FOUND_PRESENCE, FOUND_EVIDENCE, STEADINESS_WEIGHT, USUAL_STEADINESS = 0.4, 0.74, 0.3, 0.8
RIVAL_MARGIN = 0.1
# Less evidence will do if it is new: well above all that earlier frames of the search showed.
NOVELTY, MAX_DISCOUNT, NEW_FRAMES, MIN_HISTORY, HISTORY = 0.08, 0.25, 8, 10, 300
# Being near the old place is worth this much evidence. The place ages, and its reach is in sizes.
NEAR_BONUS, PLACE_SECONDS, REACH = 0.2, 0.4, 1.5


class Memory(NamedTuple):
    """A frame that showed a target clearly, and its (1, 4) box there."""

    frame: np.ndarray
    xyxy: np.ndarray


class Hunt:
    """For a target with (K, T, C) known `looks`, which was last seen in `place` at `lost_at`.

    It first surveys the remembered frame. Whatever resembles the target there is a *rival*: it
    cannot be the target, and nor can anything that later looks more like it than like the target.
    """

    def __init__(self, sight: Sight, looks: np.ndarray, memory: Memory) -> None:
        past = Sight(sight.model, memory.frame)
        looks = np.concatenate([looks, past.embed(memory.xyxy, for_search=True)])
        self._template = FIRST_SHARE * looks[:1] + (1 - FIRST_SHARE) * looks[1:].mean(0)
        self._known = sight.identify(looks)
        self.place, self.lost_at = memory.xyxy, -np.inf
        self._tiles = Tiles(memory.xyxy, sight.size, sight.rules)
        self._survey = [(past, memory.xyxy, tile) for tile in self._tiles.nearest(SURVEYED_TILES)]
        self._rivals = self._known[:0]
        # The best evidence on each frame of the search.
        self._recent = deque([-1.0], HISTORY)
        steadiness = (self._known @ self._known.T)[np.triu_indices(len(looks), 1)].mean()
        self._needed = FOUND_EVIDENCE + STEADINESS_WEIGHT * (steadiness - USUAL_STEADINESS)

    def recognises(self, sight: Sight, seen: Sighting, now: float, support: float = 0) -> bool:
        if seen.presence[0] < FOUND_PRESENCE:
            return False
        identity, bonus = sight.identify(seen.looks)[0], self._bonus(seen.xyxy, now)[0]
        likeness, rival = (self._known @ identity).max(), (self._rivals @ identity).max(initial=-1)
        if likeness + bonus < rival + RIVAL_MARGIN:
            return False
        found, needed = evidence(likeness, seen.presence[0]) + support, self._needed
        self._recent[-1] = max(self._recent[-1], found)
        if len(self._recent) > NEW_FRAMES + MIN_HISTORY:
            usual = max(list(self._recent)[:-NEW_FRAMES])
            needed = np.clip(usual + NOVELTY, needed - MAX_DISCOUNT, needed)
        return bool(found + bonus >= needed)

    def search(self, sight: Sight, now: float) -> Sighting | None:
        """Take one more tile; returns the target if it is there."""
        if self._survey:
            past, own, tile = self._survey.pop(0)
            found = past.search(tile, self._template)
            is_apart = boxes.iou(found.xyxy, own)[:, 0] < 0.05
            self._rivals = np.concatenate([self._rivals, found.identities[is_apart]])
            return None
        self._recent.append(-1.0)
        found = sight.search(self._tiles.next_turn(), self._template)
        best = select(found, self._bonus(found.xyxy, now))
        if not len(best):
            return None
        start = boxes.keep_in_reach(found.xyxy[best], sight.size)
        seen = sight.locate(start, self._template, search=True, with_looks=True)
        support = CONFIDENCE_WEIGHT * (found.confidence[best[0]] - USUAL_CONFIDENCE)
        return seen if self.recognises(sight, seen, now, support) else None

    def _bonus(self, xyxy: np.ndarray, now: float) -> np.ndarray:
        return closeness(xyxy, self.place) * (1 - share(now - self.lost_at, PLACE_SECONDS))


def evidence(likeness: float, presence: float) -> float:
    return likeness - PRESENCE_WEIGHT * (1 - presence)


def closeness(xyxy: np.ndarray, before: np.ndarray) -> np.ndarray:
    """What each box gains for not having moved far from the (1, 4) box `before`."""
    squares = (boxes.centres(xyxy - before) ** 2).sum(1) / boxes.areas(before)
    return NEAR_BONUS * np.exp(-squares / (2 * REACH**2))


def select(found: Candidates, bonus: np.ndarray) -> np.ndarray:
    """The index of the candidate that the target is assigned to, or none."""
    merit = (found.confidence + bonus) * (found.confidence > MIN_CONFIDENCE)
    return match(merit[None], MIN_CONFIDENCE)[1]
