"""Objects that the user picked, which no detector corrects.

Optical flow carries a target's box from frame to frame, and the network searches for it whenever
its pixels have changed enough.
"""

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.finder import Finder, Review, Search
from utt_deploy.tracking.flow import follow_patches, grey_patches
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.patches import PATCH_SIDE
from utt_deploy.tracking.picked import PickedTargets
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Sight, Sighting

# The template mixes the picked look, which cannot drift, with a running mean of recent looks.
RECENT_SHARE, LOOK_PRESENCE = 0.25, 0.8
# Time constants of the recent look, the size and the velocity.
LOOK_SECONDS, SIZE_SECONDS, VELOCITY_SECONDS = 0.55, 0.04, 0.1
# The share of its velocity that a box is moved by, for the flow and for a search without flow.
FLOW_LEAD, SEARCH_LEAD = 0.8, 0.4
# In target sizes. The flow covers a smaller jolt anyway, and a camera that follows the target
# jolts only the background.
MIN_JOLT = 0.25
# Flow that leaves more change than this has failed. Less adds up to wear, as does low presence.
MAX_CHANGE, MAX_WEAR, MAX_UNSEARCHED_SECONDS = 0.42, 0.75, 0.22
# Pixels slip over an object that rolls. Each box size that the flow was off by adds this much wear.
MISS_WEAR, USUAL_MISS = 5.0, 0.07
# At this wear, the flow's box and the network's count the same if they overlap well.
EVEN_WEAR, AGREED_IOU = 0.2, 0.5
# A box that shrinks may only be losing a part of its object, so it does that more slowly.
SHRINK_SHARE = 0.35
# Users draw boxes tighter or looser than the network. Some of that difference is kept.
HABIT_SHARE, MAX_HABIT = 0.3, 0.2
# The presence that a target needs to stay visible. Without a global search it also decides
# whether one comes back, or appears in another shot.
KEEP_PRESENCE, RETURN_PRESENCE, NEW_SHOT_PRESENCE = 0.25, 0.75, 0.97
FOLLOW_PRESENCE = 0.5


class UserTargets(PickedTargets):
    def __init__(self, model: Model, search: Search) -> None:
        super().__init__(
            model,
            drift=np.zeros(model.look_shape, np.float32),
            patch=np.zeros((PATCH_SIDE, PATCH_SIDE), np.uint8),
            habit=np.zeros(4),
            wear=0.0,
            unsearched=0.0,
            needed=KEEP_PRESENCE,
        )
        is_searched = model.has_search and search != "never"
        self._finder = Finder(self.table, search) if is_searched else None
        self._is_always = search == "always"

    def put(self, target_id: int, sight: Sight, xyxy: np.ndarray, label: str) -> None:
        super().put(target_id, sight, xyxy, label)
        table = self.table
        if self.model.has_presence:
            table["patch"][-1:] = grey_patches(sight.frame, xyxy)
            own = sight.locate(xyxy, table["template"][-1:], search=True).xyxy
            habit = (xyxy - own) / np.tile(boxes.extents(own), 2)
            table["habit"][-1:] = HABIT_SHARE * habit.clip(-MAX_HABIT, MAX_HABIT)
        if self._finder:
            self._finder.put(target_id, sight, xyxy, table["template"][-1:])

    def remove(self, target_id: int) -> None:
        super().remove(target_id)
        if self._finder:
            self._finder.remove(target_id)

    def _look(self, sight: Sight, xyxy: np.ndarray) -> np.ndarray:
        return sight.embed(xyxy, for_search=True)

    def _move(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None:
        table, elapsed = self.table, moment.elapsed
        before, velocity = table["xyxy"][rows], table["velocity"][rows]
        if not self.model.has_presence:
            # Nothing tells a good box from a bad one, so none is doubted and none is learnt from.
            seen = sight.locate(before, table["template"][rows], search=True)
            table["xyxy"][rows] = boxes.keep_in_reach(seen.xyxy, sight.size)
            return
        steps = np.tile(velocity * elapsed, 2)
        flow = follow_patches(table["patch"][rows], sight.frame, before + FLOW_LEAD * steps)
        has_flowed = (flow.change < MAX_CHANGE) & table["visible"][rows]
        if moment.camera.is_shaky or not has_flowed.all():
            # After a jolt beyond its reach, the flow can be sure of a wrong place.
            is_jolted = moment.jolt @ moment.jolt > MIN_JOLT**2 * boxes.areas(before)
            before += np.tile(is_jolted[:, None] * moment.jolt, 2)
            has_flowed &= ~is_jolted
        moved = np.where(has_flowed[:, None], flow.xyxy, before + SEARCH_LEAD * steps)
        table["wear"][rows] = wear = table["wear"][rows] + flow.change
        table["unsearched"][rows] = unsearched = table["unsearched"][rows] + elapsed
        is_due = ~has_flowed | (wear > MAX_WEAR) | (unsearched > MAX_UNSEARCHED_SECONDS)
        due = (is_due | self._is_always).nonzero()[0]
        if len(due):
            moved[due], jumped = self._search(
                sight, rows[due], before[due], moved[due], has_flowed[due], moment
            )
            before[due[jumped]], velocity[due[jumped]] = moved[due[jumped]], 0
        speed = boxes.centres(moved - before) / elapsed
        table["velocity"][rows] = velocity + share(elapsed, VELOCITY_SECONDS) * (speed - velocity)
        table["xyxy"][rows] = moved = boxes.keep_in_reach(moved, sight.size)
        table["patch"][rows] = grey_patches(sight.frame, moved)

    def _search(
        self,
        sight: Sight,
        rows: np.ndarray,
        before: np.ndarray,
        expected: np.ndarray,
        has_flowed: np.ndarray,
        moment: Moment,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Let the network place these targets; returns their boxes, and which have jumped."""
        table, expected = self.table, boxes.keep_in_reach(expected, sight.size)
        first, drift = table["template"][rows], table["drift"][rows]
        seen = sight.locate(expected, first + RECENT_SHARE * drift, search=True, with_looks=True)
        seen.xyxy[:] += table["habit"][rows] * np.tile(boxes.extents(seen.xyxy), 2)
        is_cut = not has_flowed.all() and moment.is_cut
        visible, jumped, scores = self._review(sight, rows, seen, moment.now, is_cut=is_cut)

        unsearched = table["unsearched"][rows]
        miss = (np.abs(boxes.centres(seen.xyxy - expected)) / boxes.extents(expected)).max(1)
        surprise = MISS_WEAR * (miss - USUAL_MISS).clip(0) * has_flowed
        agrees = has_flowed & (boxes.paired_iou(seen.xyxy, expected) > AGREED_IOU)
        kept = agrees * EVEN_WEAR / (EVEN_WEAR + table["wear"][rows] + surprise)
        placed = _resized(expected, seen, share(unsearched, SIZE_SECONDS))
        placed += kept[:, None] * (expected - placed)
        placed[jumped] = seen.xyxy[jumped]
        if not visible.all():
            # A lost target keeps its size and look, or it would settle on the background. Its box
            # still follows a fair match, which may soon prove to be the target.
            is_followed = (seen.presence >= FOLLOW_PRESENCE) & bool(self._finder)
            step = boxes.centres(seen.xyxy - before) * is_followed[:, None]
            placed[~visible] = (before + np.tile(step, 2))[~visible]
        rate = share(unsearched, LOOK_SECONDS) * (visible & (seen.presence > LOOK_PRESENCE))
        drift += rate.astype(np.float32)[:, None, None] * (seen.looks - first - drift)
        table["drift"][rows] = drift
        table["wear"][rows], table["unsearched"][rows] = 1 - seen.presence + surprise, 0
        table["score"][rows], table["visible"][rows] = scores, visible
        return placed, jumped

    def _review(
        self, sight: Sight, rows: np.ndarray, seen: Sighting, now: float, *, is_cut: bool
    ) -> Review:
        table = self.table
        if self._finder:
            held = (seen.presence >= KEEP_PRESENCE) & table["visible"][rows] & (not is_cut)
            return self._finder.review(sight, rows, seen, held, now, is_cut=is_cut)
        # After a cut, a fair likeness near the old place is almost surely something else.
        needed = np.maximum(table["needed"][rows], NEW_SHOT_PRESENCE * is_cut)
        visible = seen.presence >= needed
        table["needed"][rows] = np.where(visible, KEEP_PRESENCE, needed.clip(RETURN_PRESENCE))
        return Review(visible, np.zeros(len(rows), bool), seen.presence)


def _resized(expected: np.ndarray, seen: Sighting, rate: np.ndarray) -> np.ndarray:
    """Boxes where they were seen, with sizes part of the way from the expected ones."""
    extent = boxes.extents(expected)
    growth = boxes.extents(seen.xyxy) / extent
    pull = (rate * seen.presence)[:, None] * np.where(growth < 1, SHRINK_SHARE, 1)
    return boxes.from_centres(boxes.centres(seen.xyxy), extent * growth**pull)
