"""Looking for one target anywhere in the frame, and telling it from what resembles it."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.association import match
from utt_deploy.tracking.box import Box
from utt_deploy.tracking.identity import Portraits, identify
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Candidates, Sight
from utt_deploy.tracking.suspects import Rivals, Suspect, distances, examine
from utt_deploy.tracking.tiles import Tiles
from utt_deploy.tracking.views import Views

SURVEYED_TILES, APART_IOU = 6, 0.2
# Most losses end this soon, near the old place, so no tile is searched before.
BLIP_SECONDS = 0.12
# What the local search follows with this presence may be the target in a new pose. Tiles then have
# less to offer, and get only one frame in a few.
FAIR_PRESENCE, FAIR_TURNS = 0.7, 3
# A lost target gets this many pixels of tiles a frame on average, so large ones leave frames out.
PIXELS_A_FRAME = 110_000
# The picked look cannot have drifted, so it has this share of the template.
FIRST_SHARE = 0.5
# A candidate with less confidence is not worth a closer look.
MIN_CONFIDENCE = 0.08
# Nor is one whose likeness in the tile is this far below what it needs.
COARSE_LOSS = 0.1
# A candidate's confidence adds to its evidence.
CONFIDENCE_WEIGHT, USUAL_CONFIDENCE = 0.15, 0.3
# So does a close fit of the refiner, by about this much at most.
FIT_WEIGHT, USUAL_ERROR, MAX_FIT_SUPPORT = 2.0, 0.05, 0.05
# What a closer look has to give. A target whose usual likeness is above the typical needs more.
FOUND_PRESENCE, FOUND_EVIDENCE, USUAL_WEIGHT, TYPICAL_LIKENESS = 0.3, 0.71, 0.6, 0.85
# Less evidence will do if it is new: well above all that earlier frames of the search showed.
NOVELTY, MAX_DISCOUNT, NEW_FRAMES, MIN_HISTORY, HISTORY = 0.06, 0.2, 8, 10, 300
# Being near the old place is worth this much evidence. The place ages, down to a share of that,
# and its reach is in sizes.
NEAR_BONUS, PLACE_SECONDS, LASTING_SHARE, REACH = 0.15, 0.4, 0.3, 1.5
# So soon after a loss, the target is hardly out of that reach, and what is needs more evidence.
SOON_SECONDS, FAR_PENALTY = 0.8, 0.1
# What is found away from the old place is on trial for this many rounds of the frame, up to this
# many tiles, unless its evidence is this far above what was needed.
TRIAL_ROUNDS, MAX_TRIAL_TILES, SURE_SURPLUS = 3, 16, 0.13
# Another box replaces it by this margin over the running mean of its evidence.
BETTER_MARGIN, HELD_RATE, SAME_IOU = 0.04, 0.3, 0.5


class Memory(NamedTuple):
    """A frame that showed a target clearly, and its (1, 4) box there."""

    frame: np.ndarray
    xyxy: np.ndarray

    @contextmanager
    def painted_out(self, grey: int) -> Iterator[np.ndarray]:
        """The frame without the target, for the block only, since other targets share it."""
        left, top, right, bottom = self.xyxy[0].clip(0).astype(int)
        region = self.frame[top:bottom, left:right]
        saved, region[:] = region.copy(), grey
        try:
            yield self.frame
        finally:
            region[:] = saved


class Hunt:
    """For a target with (K, T, C) known `looks`, which was last seen in `place` at `lost_at`.

    It first surveys the remembered frame for rivals.
    """

    def __init__(
        self,
        sight: Sight,
        looks: np.ndarray,
        portraits: Portraits,
        memory: Memory,
        close_look: np.ndarray | None,
    ) -> None:
        past = Sight(sight.model, memory.frame)
        looks = np.concatenate([looks, past.embed(memory.xyxy, for_search=True)])
        self._template = FIRST_SHARE * looks[:1] + (1 - FIRST_SHARE) * looks[1:].mean(0)
        self._portraits, self._close_look = portraits, close_look
        self.place, self.lost_at = memory.xyxy, -np.inf
        self._tiles = Tiles(memory.xyxy, sight.size, sight.rules)
        self._memory, self._survey = memory, self._tiles.nearest(SURVEYED_TILES)
        self._rivals = Rivals()
        # The best evidence on each frame of the search.
        self._recent = deque([-1.0], HISTORY)
        self._trials, self._held, self._fair_frames, self._owed_pixels = 0, 0.0, 0, 0

    @property
    def is_on_trial(self) -> bool:
        return self._trials > 0 and self._held < self._needed + SURE_SURPLUS

    def recognises(self, sight: Sight, suspect: Suspect, now: float, support: float = 0) -> bool:
        bonus = self._bonus(suspect.seen.xyxy, now).item()
        bonus *= self._portraits.is_usual(suspect.likeness)
        if suspect.seen.presence[0] < FOUND_PRESENCE or self._rivals.rule_out(suspect, now, bonus):
            return False
        found, needed = suspect.evidence + support, self._needed
        if len(self._recent) > NEW_FRAMES + MIN_HISTORY:
            usual = max(list(self._recent)[:-NEW_FRAMES])
            needed = min(max(usual + NOVELTY, needed - MAX_DISCOUNT), needed)
        if now - self.lost_at < SOON_SECONDS and distances(suspect.seen.xyxy, self.place) > REACH:
            needed += FAR_PENALTY
        if self._close_look is not None and found + bonus + MAX_FIT_SUPPORT > needed:
            fit = sight.refine([Box.of(suspect.seen.xyxy[0].tolist())], [self._close_look])[0]
            found += FIT_WEIGHT * (USUAL_ERROR - fit.error)
        self._recent[-1] = max(self._recent[-1], found)
        if found + bonus < needed:
            return False
        self._held = suspect.evidence
        if bonus < NEAR_BONUS / 2:
            self._trials = min(TRIAL_ROUNDS * self._tiles.at_old_size, MAX_TRIAL_TILES)
        return True

    def wants_tile(self, followed: Suspect, now: float) -> bool:
        """Whether to `search` on this frame, in which the target is not visible."""
        self._fair_frames = (self._fair_frames + 1) * (followed.seen.presence[0] >= FAIR_PRESENCE)
        self._owed_pixels = max(self._owed_pixels, 0) - PIXELS_A_FRAME
        is_due = now - self.lost_at >= BLIP_SECONDS and self._owed_pixels <= 0
        return is_due and self._fair_frames % FAIR_TURNS == 0

    def search(self, sight: Sight, now: float) -> Suspect | None:
        """Take one more tile; returns the target if it is there."""
        is_survey = bool(self._survey)
        tile = self._survey.pop(0) if is_survey else self._tiles.next_turn()
        self._owed_pixels += tile.width * tile.height
        if is_survey:
            # The target is painted out, or it would draw every candidate to itself.
            with self._memory.painted_out(sight.rules.padding_value) as frame:
                self._find_rivals(Sight(sight.model, frame), tile)
            return None
        self._recent.append(-1.0)
        found = sight.search(tile, self._template)
        best = select(found, self._bonus(found.xyxy, now) - self._rivals.are_at(found.xyxy, now))
        if not (suspect := self._closer_look(sight, found, best, self._needed - MAX_DISCOUNT)):
            return None
        support = CONFIDENCE_WEIGHT * (found.confidence[best[0]] - USUAL_CONFIDENCE)
        return suspect if self.recognises(sight, suspect, now, support) else None

    def retry(self, sight: Sight, held: Suspect, now: float) -> Suspect | None:
        """Take one more tile for a target on trial; returns a better one if it is there."""
        self._held += HELD_RATE * (held.evidence - self._held)
        self._trials -= 1
        found = sight.search(self._tiles.next_turn(), self._template)
        is_held = boxes.paired_iou(found.xyxy, held.seen.xyxy) > SAME_IOU
        best = select(found, -1.0 * (is_held | self._rivals.are_at(found.xyxy, now)))
        needed = max(self._held + BETTER_MARGIN, self._needed - MAX_DISCOUNT / 2)
        other = self._closer_look(sight, found, best, needed)
        if not other or self._rivals.rule_out(other, now) or other.evidence < needed:
            return None
        self._held = other.evidence
        return other

    @property
    def _needed(self) -> float:
        return FOUND_EVIDENCE + USUAL_WEIGHT * (self._portraits.usual - TYPICAL_LIKENESS)

    def _closer_look(
        self, sight: Sight, found: Candidates, best: np.ndarray, needed: float
    ) -> Suspect | None:
        """At the `best` candidate, if there is one and it could have that much evidence."""
        for identity in identify(sight.frame, found.xyxy[best], found.projections[best]):
            if self._portraits.likeness(identity) > needed - COARSE_LOSS:
                return examine(sight, found.xyxy[best], self._template, self._portraits)
        return None

    def _find_rivals(self, past: Sight, tile: Views) -> None:
        own = self._memory.xyxy
        found = past.search(tile, self._template)
        is_apart = boxes.paired_iou(found.xyxy, own) < APART_IOU
        xyxy = found.xyxy[is_apart]
        self._rivals.add(identify(past.frame, xyxy, found.projections[is_apart]), xyxy)
        # A tile is too coarse to show how like the target its best rival is.
        for best in select(found, -1.0 * ~is_apart):
            rival = examine(past, found.xyxy[[best]], self._template, self._portraits)
            if boxes.paired_iou(rival.seen.xyxy, own) < APART_IOU:
                self._rivals.add(rival.identity[None], rival.seen.xyxy)

    def _bonus(self, xyxy: np.ndarray, now: float) -> np.ndarray:
        freshness = 1 - share(now - self.lost_at, PLACE_SECONDS)
        return closeness(xyxy, self.place) * max(freshness, LASTING_SHARE)


def closeness(xyxy: np.ndarray, before: np.ndarray) -> np.ndarray:
    """What each box gains for not having moved far from the (1, 4) box `before`."""
    return NEAR_BONUS * np.exp(-((distances(xyxy, before) / REACH) ** 2) / 2)


def select(found: Candidates, bonus: np.ndarray) -> np.ndarray:
    """The index of the candidate that the target is assigned to, or none."""
    merit = (found.confidence + bonus) * (found.confidence > MIN_CONFIDENCE)
    return match(merit[None], MIN_CONFIDENCE)[1]
