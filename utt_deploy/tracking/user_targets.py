"""Objects that the user picked, which no detector corrects."""

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.finder import Finder, Search
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.picked import PickedTargets
from utt_deploy.tracking.rates import share
from utt_deploy.tracking.sight import Sight, Sighting

# The template mixes the picked look, which cannot drift, with a running mean of recent looks.
RECENT_SHARE = 0.35
LOOK_PRESENCE = 0.8
# Time constants of the recent look, the size and the velocity.
LOOK_SECONDS, SIZE_SECONDS, VELOCITY_SECONDS = 0.55, 0.04, 0.1
VELOCITY_TRUST = 0.4
# In target sizes. A search covers a smaller jolt anyway, and a camera that follows the target
# jolts only the background.
MIN_JOLT = 0.4
# A target is calm if it is clearly seen this near to where it was expected, in box sizes. The
# target transformer alone then follows it, at half the cost, for a few frames between searches.
CALM_PRESENCE, CALM_SHIFT, MAX_UNSEARCHED = 0.95, 0.12, 5
# The presence that a target needs: to stay visible, to come back, and to appear in another shot.
KEEP_PRESENCE, RETURN_PRESENCE, NEW_SHOT_PRESENCE = 0.25, 0.75, 0.97
FOLLOW_PRESENCE = 0.5


class UserTargets(PickedTargets):
    def __init__(self, model: Model, search: Search) -> None:
        super().__init__(
            model,
            drift=np.zeros(model.look_shape, np.float32),
            needed=KEEP_PRESENCE,
            calm=False,
            unsearched=0,
            remembered_at=0.0,
        )
        is_searched = model.has_search and search != "never"
        self._finder = Finder(self.table, search) if is_searched else None

    def put(self, target_id: int, sight: Sight, xyxy: np.ndarray, label: str) -> None:
        super().put(target_id, sight, xyxy, label)
        if self._finder:
            self._finder.put(target_id, sight, xyxy)

    def remove(self, target_id: int) -> None:
        super().remove(target_id)
        if self._finder:
            self._finder.remove(target_id)

    def _look(self, sight: Sight, xyxy: np.ndarray) -> np.ndarray:
        return sight.embed(xyxy, for_search=True)

    def _move(self, sight: Sight, rows: np.ndarray, moment: Moment) -> None:
        table = self.table
        if not self.model.has_presence:
            # Nothing tells a good box from a bad one, so none is doubted and none is learnt from.
            seen = sight.locate(table["xyxy"][rows], table["template"][rows], search=True)
            table["xyxy"][rows] = boxes.keep_in_reach(seen.xyxy, sight.size)
            return
        if moment.is_cut:  # A fair likeness near the old place is almost surely something else.
            table["needed"][rows], table["calm"][rows] = NEW_SHOT_PRESENCE, False
        before, velocity, elapsed = table["xyxy"][rows], table["velocity"][rows], moment.elapsed
        centre, extent = boxes.centres(before), boxes.extents(before)
        is_jolted = moment.jolt @ moment.jolt > MIN_JOLT**2 * boxes.areas(before)
        centre += is_jolted[:, None] * moment.jolt
        expected = boxes.from_centres(centre + VELOCITY_TRUST * elapsed * velocity, extent)
        first, drift = table["template"][rows], table["drift"][rows]
        templates = first + RECENT_SHARE * drift
        unsearched = table["unsearched"][rows]
        may_glance = table["calm"][rows] & (unsearched < MAX_UNSEARCHED)
        seen, searched = self._locate(sight, expected, templates, may_glance)

        needed = table["needed"][rows]
        visible, jumped = seen.presence >= needed, np.zeros(len(rows), bool)
        if self._finder:
            held = visible & table["visible"][rows] & (not moment.is_cut)
            visible, jumped = self._finder.review(sight, rows, seen, held, moment)
            centre[jumped], extent[jumped] = (
                part(seen.xyxy[jumped]) for part in (boxes.centres, boxes.extents)
            )
            velocity[jumped] = 0
        # A lost target keeps its size and look, or it would settle on the background. Its box
        # still follows a fair match, which may soon prove to be the target.
        is_followed = visible | (seen.presence >= FOLLOW_PRESENCE) & bool(self._finder)
        step = (boxes.centres(seen.xyxy) - centre) * is_followed[:, None]
        growth = boxes.extents(seen.xyxy) / extent
        extent = (
            extent * growth ** (share(elapsed, SIZE_SECONDS) * seen.presence * visible)[:, None]
        )
        moved = boxes.from_centres(centre + step, extent)
        table["xyxy"][rows] = boxes.keep_in_reach(moved, sight.size)
        table["velocity"][rows] = velocity + share(elapsed, VELOCITY_SECONDS) * (
            step / elapsed - velocity
        )
        if (is_clear := searched & visible & (seen.presence > LOOK_PRESENCE)).any():
            rate = (share(elapsed * (1 + unsearched), LOOK_SECONDS) * is_clear).astype(np.float32)
            table["drift"][rows] = drift + rate[:, None, None] * (seen.looks - first - drift)
        table["unsearched"][rows] = (unsearched + 1) * ~searched
        table["calm"][rows] = visible & _is_calm(seen, expected)
        table["score"][rows] = seen.presence
        table["visible"][rows] = visible
        table["needed"][rows] = np.where(
            visible, KEEP_PRESENCE, np.maximum(needed, RETURN_PRESENCE)
        )
        if self._finder:
            self._finder.remember(sight, moment.now)

    def _locate(
        self, sight: Sight, expected: np.ndarray, templates: np.ndarray, may_glance: np.ndarray
    ) -> tuple[Sighting, np.ndarray]:
        """Glance where allowed and search for the rest; also returns which were searched for."""
        seen = Sighting(expected.copy(), np.zeros(len(expected)), templates.copy())
        if may_glance.any():
            glance = sight.locate(expected[may_glance], templates[may_glance], search=False)
            seen.xyxy[may_glance], seen.presence[may_glance] = glance.xyxy, glance.presence
        hard = ~_is_calm(seen, expected)
        if hard.any():
            found = sight.locate(expected[hard], templates[hard], search=True, with_looks=True)
            seen.xyxy[hard], seen.presence[hard], seen.looks[hard] = found
        return seen, hard


def _is_calm(seen: Sighting, expected: np.ndarray) -> np.ndarray:
    shift = np.abs(boxes.centres(seen.xyxy - expected)) / boxes.extents(expected)
    return (seen.presence >= CALM_PRESENCE) & (shift.max(1) < CALM_SHIFT)
