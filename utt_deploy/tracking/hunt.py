"""Looking for one target anywhere in the frame, and telling it from what resembles it."""

from collections import deque
from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.association import match
from utt_deploy.tracking.identity import Portraits, identify, with_colours
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Candidates, Sight, Sighting
from utt_deploy.tracking.tiles import Tiles

SURVEYED_TILES = 6
# The picked look cannot have drifted, so it has this share of the template.
FIRST_SHARE = 0.5
# A candidate with less confidence is not worth a closer look.
MIN_CONFIDENCE = 0.08
# Evidence is the likeness to the target, less for low presence and more for high confidence.
PRESENCE_WEIGHT, CONFIDENCE_WEIGHT, USUAL_CONFIDENCE = 0.25, 0.15, 0.3
# What a closer look has to give. A target whose known looks agree well needs more.
FOUND_PRESENCE, FOUND_EVIDENCE, STEADINESS_WEIGHT, USUAL_STEADINESS = 0.3, 0.74, 0.3, 0.85
RIVAL_MARGIN = 0.05
# Less evidence will do if it is new: well above all that earlier frames of the search showed.
NOVELTY, MAX_DISCOUNT, NEW_FRAMES, MIN_HISTORY, HISTORY = 0.06, 0.2, 8, 10, 300
# Being near the old place is worth this much evidence. The place ages, and its reach is in sizes.
NEAR_BONUS, PLACE_SECONDS, REACH = 0.15, 0.4, 1.5
# What is found away from the old place is on trial for this many more tiles, unless its evidence
# is this far above what was needed.
TRIAL_SEARCHES, SURE_SURPLUS = 24, 0.13
# Another box replaces it by this margin over the running mean of its evidence.
BETTER_MARGIN, HELD_RATE, SAME_IOU = 0.04, 0.3, 0.5


class Memory(NamedTuple):
    """A frame that showed a target clearly, and its (1, 4) box there."""

    frame: np.ndarray
    xyxy: np.ndarray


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


class Hunt:
    """For a target with (K, T, C) known `looks`, which was last seen in `place` at `lost_at`.

    It first surveys the remembered frame. Whatever resembles the target there is a *rival*: it
    cannot be the target, and nor can anything that later looks more like it than like the target.
    """

    def __init__(
        self, sight: Sight, looks: np.ndarray, portraits: Portraits, memory: Memory
    ) -> None:
        past = Sight(sight.model, memory.frame)
        looks = np.concatenate([looks, past.embed(memory.xyxy, for_search=True)])
        self._template = FIRST_SHARE * looks[:1] + (1 - FIRST_SHARE) * looks[1:].mean(0)
        self._portraits = portraits
        self.place, self.lost_at = memory.xyxy, -np.inf
        self._tiles = Tiles(memory.xyxy, sight.size, sight.rules)
        self._survey = [(past, memory.xyxy, tile) for tile in self._tiles.nearest(SURVEYED_TILES)]
        self._rivals: list[np.ndarray] = []
        # The best evidence on each frame of the search.
        self._recent = deque([-1.0], HISTORY)
        unusual = portraits.steadiness() - USUAL_STEADINESS
        self._needed = FOUND_EVIDENCE + STEADINESS_WEIGHT * unusual
        self._trials, self._held = 0, 0.0

    @property
    def is_on_trial(self) -> bool:
        return self._trials > 0 and self._held < self._needed + SURE_SURPLUS

    def recognises(self, suspect: Suspect, now: float, support: float = 0) -> bool:
        bonus = self._bonus(suspect.seen.xyxy, now).item()
        if not self._is_plausible(suspect, bonus):
            return False
        found, needed = suspect.evidence + support, self._needed
        self._recent[-1] = max(self._recent[-1], found)
        if len(self._recent) > NEW_FRAMES + MIN_HISTORY:
            usual = max(list(self._recent)[:-NEW_FRAMES])
            needed = min(max(usual + NOVELTY, needed - MAX_DISCOUNT), needed)
        if found + bonus < needed:
            return False
        self._held = suspect.evidence
        if bonus < NEAR_BONUS / 2:
            self._trials = TRIAL_SEARCHES
        return True

    def search(self, sight: Sight, now: float) -> Suspect | None:
        """Take one more tile; returns the target if it is there."""
        if self._survey:
            past, own, tile = self._survey.pop(0)
            found = past.search(tile, self._template)
            is_apart = boxes.iou(found.xyxy, own)[:, 0] < 0.05
            self._rivals += list(with_colours(found.identities, past.frame, found.xyxy)[is_apart])
            return None
        self._recent.append(-1.0)
        found = sight.search(self._tiles.next_turn(), self._template)
        best = select(found, self._bonus(found.xyxy, now))
        if not len(best):
            return None
        suspect = examine(sight, found.xyxy[best], self._template, self._portraits)
        support = CONFIDENCE_WEIGHT * (found.confidence[best[0]] - USUAL_CONFIDENCE)
        return suspect if self.recognises(suspect, now, support) else None

    def retry(self, sight: Sight, held: Suspect) -> Suspect | None:
        """Take one more tile for a target on trial; returns a better one if it is there."""
        self._held += HELD_RATE * (held.evidence - self._held)
        self._trials -= 1
        found = sight.search(self._tiles.next_turn(), self._template)
        best = select(found, -1.0 * (boxes.paired_iou(found.xyxy, held.seen.xyxy) > SAME_IOU))
        if not len(best):
            return None
        other = examine(sight, found.xyxy[best], self._template, self._portraits)
        needed = max(self._held + BETTER_MARGIN, self._needed - MAX_DISCOUNT / 2)
        if other.evidence < needed or not self._is_plausible(other):
            return None
        self._held = other.evidence
        return other

    def _is_plausible(self, suspect: Suspect, bonus: float = 0) -> bool:
        rival = max((one @ suspect.identity for one in self._rivals), default=-1)
        is_rival = suspect.likeness + bonus < rival + RIVAL_MARGIN
        return suspect.seen.presence[0] >= FOUND_PRESENCE and not is_rival

    def _bonus(self, xyxy: np.ndarray, now: float) -> np.ndarray:
        return closeness(xyxy, self.place) * (1 - share(now - self.lost_at, PLACE_SECONDS))


def examine(sight: Sight, xyxy: np.ndarray, template: np.ndarray, portraits: Portraits) -> Suspect:
    """A closer look at a (1, 4) candidate, in a crop of its own."""
    seen = sight.locate(
        boxes.keep_in_reach(xyxy, sight.size), template, search=True, with_looks=True
    )
    identity = identify(sight, seen.looks, seen.xyxy)[0]
    return Suspect(seen, identity, portraits.likeness(identity))


def closeness(xyxy: np.ndarray, before: np.ndarray) -> np.ndarray:
    """What each box gains for not having moved far from the (1, 4) box `before`."""
    squares = (boxes.centres(xyxy - before) ** 2).sum(1) / boxes.areas(before)
    return NEAR_BONUS * np.exp(-squares / (2 * REACH**2))


def select(found: Candidates, bonus: np.ndarray) -> np.ndarray:
    """The index of the candidate that the target is assigned to, or none."""
    merit = (found.confidence + bonus) * (found.confidence > MIN_CONFIDENCE)
    return match(merit[None], MIN_CONFIDENCE)[1]
