"""Objects that the user picked, which no detector corrects."""

import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.model import Model, Sighting
from utt_deploy.tracking.table import track_table
from utt_deploy.tracking.views import search_views

# The template mixes the picked look, which cannot drift, with a running mean of recent looks.
RECENT_SHARE = 0.35
# The rate is for one frame; a look that stands for several frames counts that many times.
LOOK_RATE = 0.06
LOOK_PRESENCE = 0.8
SIZE_RATE = 0.45
VELOCITY_RATE = 0.3
VELOCITY_TRUST = 0.4
# A target is calm if it is clearly seen this near to where it was expected, in box sizes. The
# target transformer alone then follows it, at half the cost, for a few frames between searches.
CALM_PRESENCE, CALM_SHIFT, MAX_UNSEARCHED = 0.95, 0.12, 5
# The presence that a target needs: to stay visible, to come back, and to appear in another shot.
KEEP_PRESENCE, RETURN_PRESENCE, NEW_SHOT_PRESENCE = 0.25, 0.75, 0.97


class UserTargets:
    def __init__(self, model: Model) -> None:
        self.model = model
        look = np.zeros(model.look_shape, np.float32)
        self.table = track_table(
            model.look_shape,
            recent_look=look,
            visible=True,
            needed=KEEP_PRESENCE,
            calm=False,
            unsearched=0,
        )
        self._picked_crops: dict[int, np.ndarray] = {}

    def put(self, target_id: int, frame: np.ndarray, xyxy: np.ndarray, label: str) -> None:
        """Start to follow the object in a (1, 4) box, under an ID that is not in use."""
        look = self.model.embed(frame, xyxy, for_search=True)
        self.table.append(id=[target_id], xyxy=xyxy, label=label, template=look, recent_look=look)
        self._picked_crops[target_id] = self._crop(frame, xyxy)

    def remove(self, target_id: int) -> None:
        self.table.drop(self.table["id"] == target_id)
        self._picked_crops.pop(target_id, None)

    def doubt(self) -> None:
        """After a cut, a fair likeness near the old place is almost surely something else."""
        is_old = ~np.isin(self.table["id"], list(self._picked_crops))
        self.table["needed"][is_old], self.table["calm"] = NEW_SHOT_PRESENCE, False

    def follow(self, frame: np.ndarray, frame_size: np.ndarray) -> None:
        table = self.table
        if not len(table):
            return
        rows = self._rows_that_may_have_moved(frame)
        before, velocity = table["xyxy"][rows], table["velocity"][rows]
        centre, extent = boxes.centres(before), boxes.extents(before)
        expected = boxes.from_centres(centre + VELOCITY_TRUST * velocity, extent)
        first, recent = table["template"][rows], table["recent_look"][rows]
        templates = first + RECENT_SHARE * (recent - first)
        unsearched = table["unsearched"][rows]
        may_glance = table["calm"][rows] & (unsearched < MAX_UNSEARCHED)
        seen, searched = self._locate(frame, expected, templates, may_glance)

        needed = table["needed"][rows]
        visible = seen.presence >= needed
        # A lost target keeps its place, size and look, or it would settle on the background.
        step = (boxes.centres(seen.xyxy) - centre) * visible[:, None]
        growth = boxes.extents(seen.xyxy) / extent
        extent = extent * growth ** (SIZE_RATE * seen.presence * visible)[:, None]
        moved = boxes.from_centres(centre + step, extent)
        table["xyxy"][rows] = boxes.keep_in_reach(moved, frame_size)
        table["velocity"][rows] = velocity + VELOCITY_RATE * (step - velocity)
        if (is_clear := searched & visible & (seen.presence > LOOK_PRESENCE)).any():
            rate = (LOOK_RATE * (1 + unsearched) * is_clear).astype(np.float32)
            table["recent_look"][rows] = recent + rate[:, None, None] * (seen.looks - recent)
        table["unsearched"][rows] = (unsearched + 1) * ~searched
        table["calm"][rows] = visible & _is_calm(seen, expected)
        table["score"][rows] = seen.presence
        table["visible"][rows] = visible
        table["needed"][rows] = np.where(
            visible, KEEP_PRESENCE, np.maximum(needed, RETURN_PRESENCE)
        )

    def _locate(
        self, frame: np.ndarray, expected: np.ndarray, templates: np.ndarray, may_glance: np.ndarray
    ) -> tuple[Sighting, np.ndarray]:
        """Glance where allowed and search for the rest; also returns which were searched for."""
        seen = Sighting(expected.copy(), np.zeros(len(expected)), templates.copy())
        if may_glance.any():
            glance = self.model.locate(
                frame, expected[may_glance], templates[may_glance], search=False
            )
            seen.xyxy[may_glance], seen.presence[may_glance] = glance.xyxy, glance.presence
        hard = ~_is_calm(seen, expected)
        if hard.any():
            found = self.model.locate(frame, expected[hard], templates[hard], search=True)
            seen.xyxy[hard], seen.presence[hard], seen.looks[hard] = found
        return seen, hard

    def _rows_that_may_have_moved(self, frame: np.ndarray) -> slice | np.ndarray:
        """On the very picture that a target was picked in, the user's box is the answer."""
        if not self._picked_crops:
            return slice(None)
        picked, self._picked_crops = self._picked_crops, {}
        rows = zip(self.table["id"].tolist(), self.table["xyxy"][:, None], strict=True)
        unchanged = [
            key in picked and np.array_equal(picked[key], self._crop(frame, xyxy))
            for key, xyxy in rows
        ]
        return ~np.array(unchanged)

    def _crop(self, frame: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
        return next(search_views(xyxy, self.model.bundle.views)).render(frame)


def _is_calm(seen: Sighting, expected: np.ndarray) -> np.ndarray:
    shift = np.abs(boxes.centres(seen.xyxy - expected)) / boxes.extents(expected)
    return (seen.presence >= CALM_PRESENCE) & (shift.max(1) < CALM_SHIFT)
