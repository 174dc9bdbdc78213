"""The views that a global search takes turns on, since a small target needs more than one."""

import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules
from utt_deploy.tracking.views import ViewBatch, round_sides

# A search shows a target a little smaller than a crop does, to cover more of the frame.
SHRINK, MAX_SCALE = 0.85, 3.0
# The target may return at its old size, nearer or further: a zoom, and how often it gets a turn.
ZOOMS = ((1.0, 1.0), (0.55, 0.5), (1.6, 0.12))


class Tiles:
    """Overlapping tiles over a frame, for a target that was last seen in a (1, 4) box."""

    def __init__(self, xyxy: np.ndarray, frame_size: np.ndarray, rules: ViewRules) -> None:
        self._rules = rules
        rows = []
        for zoom, weight in ZOOMS:
            scale = zoom * _scale(xyxy, rules)
            sides = _sides(frame_size * scale, rules)
            spare = frame_size - sides / scale
            # Neighbours overlap by a target, so that one of them shows it whole.
            stride = np.maximum(sides / scale - boxes.extents(xyxy)[0] / zoom, sides / scale / 2)
            counts = np.ceil(spare / stride).clip(0).astype(int) + 1
            steps = (
                np.linspace(0, free, count) if count > 1 else [free / 2]
                for free, count in zip(spare, counts, strict=True)
            )
            origins = np.stack(np.meshgrid(*steps), -1).reshape(-1, 2)
            distances = np.linalg.norm(origins + sides / scale / 2 - boxes.centres(xyxy), axis=1)
            shared = np.tile([scale, *sides, weight], (len(origins), 1))
            rows.append(np.hstack([origins[distances.argsort()], shared]))
        self.at_old_size = len(rows[0])
        self._rows = np.concatenate(rows)
        self._waited = np.zeros(len(self._rows))

    def nearest(self, count: int) -> list[ViewBatch]:
        """Those at the target's old size, from its old place outwards."""
        return [self._view(index) for index in range(min(count, self.at_old_size))]

    def next_turn(self) -> ViewBatch:
        self._waited += self._rows[:, -1]
        index = int(self._waited.argmax())
        self._waited[index] = 0
        return self._view(index)

    def _view(self, index: int) -> ViewBatch:
        row = self._rows[index]
        return _tile(row[:2], row[2], row[3:5], self._rules)


def tile_around(xyxy: np.ndarray, frame_size: np.ndarray, rules: ViewRules) -> ViewBatch:
    scale = _scale(xyxy, rules)
    sides = _sides(frame_size * scale, rules)
    spare = frame_size - sides / scale
    origin = np.clip(boxes.centres(xyxy)[0] - sides / scale / 2, 0, np.maximum(spare, 0))
    return _tile(np.where(spare > 0, origin, spare / 2), scale, sides, rules)


def _scale(xyxy: np.ndarray, rules: ViewRules) -> float:
    return min(SHRINK * rules.target_size / float(np.sqrt(boxes.areas(xyxy)[0])), MAX_SCALE)


def _sides(whole: np.ndarray, rules: ViewRules) -> np.ndarray:
    """A tile lies or stands as the frame does."""
    largest = rules.tile_sides if whole[0] >= whole[1] else rules.tile_sides[::-1]
    return np.array(round_sides(np.clip(whole, rules.crop_size / 2, largest), rules))


def _tile(origin: np.ndarray, scale: float, sides: np.ndarray, rules: ViewRules) -> ViewBatch:
    width, height = sides.astype(int).tolist()
    members = np.zeros((1, 1), int)
    return ViewBatch(members, origin[None], np.array([scale]), width, height, rules.padding_value)
