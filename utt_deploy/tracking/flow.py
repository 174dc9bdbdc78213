"""Following a box from one frame to the next by its pixels, which costs far less than a network."""

from statistics import median
from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy.tracking.box import Box
from utt_deploy.tracking.patches import BOX_SIDE, INSIDE, PATCH_SIDE, cut_patch

# Points on a side of the grid, and how far it spreads from the centre, in box sizes.
GRID, SPREAD = 4, 0.33
WINDOW, STOP = (7, 7), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
# In patch pixels: a point that strays this far from the others counts for half.
STRAY = 0.5
# In grey levels. A plain patch cannot be judged by its own contrast.
MIN_CONTRAST = 6.0

_STEPS = (np.linspace(-SPREAD, SPREAD, GRID) * BOX_SIDE).tolist()
_OFFSETS = [(x, y) for y in _STEPS for x in _STEPS]
_POINTS = np.array(_OFFSETS, np.float32) + (PATCH_SIDE - 1) / 2


class Flow(NamedTuple):
    """Where a box went, and the share of its contrast that its motion does not explain."""

    box: Box
    change: float


def grey_patch(frame: np.ndarray, box: Box) -> np.ndarray:
    return cv2.cvtColor(cut_patch(frame, box), cv2.COLOR_BGR2GRAY)


def follow_patch(before: np.ndarray, frame: np.ndarray, expected: Box) -> Flow:
    """Pyramidal Lucas-Kanade on a grid of points, from an earlier patch to the expected box."""
    now = grey_patch(frame, expected)
    moved, is_found, errors = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        before, now, _POINTS, None, winSize=WINDOW, maxLevel=1, criteria=STOP
    )
    errors[is_found == 0] = 255
    contrast = cv2.meanStdDev(before[INSIDE, INSIDE])[1].item() + MIN_CONTRAST
    # Medians and small weights keep out the points that lie on the background.
    steps_x, steps_y = (moved - _POINTS).T.tolist()
    across, down = median(steps_x), median(steps_y)
    spreading = lever = 0.0
    for step_x, step_y, (x, y) in zip(steps_x, steps_y, _OFFSETS, strict=True):
        stray_x, stray_y = step_x - across, step_y - down
        weight = 1 / (STRAY * STRAY + stray_x * stray_x + stray_y * stray_y)
        spreading += weight * (x * stray_x + y * stray_y)
        lever += weight * (x * x + y * y)
    # One growth for both axes, or a passing neighbour would drag an edge along.
    growth = spreading / lever
    box = expected.changed((across / BOX_SIDE, down / BOX_SIDE, growth, growth))
    return Flow(box, median(errors.ravel().tolist()) / contrast)
