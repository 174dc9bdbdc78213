"""Following a box from one frame to the next by its pixels, which costs far less than a network."""

from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.patches import BOX_SIDE, INSIDE, PATCH_SIDE, cut_patch

# Points on a side of the grid, and how far it spreads from the centre, in box sizes.
GRID, SPREAD = 4, 0.33
WINDOW, STOP = (7, 7), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
# In patch pixels: a point that strays this far from the others counts for half.
STRAY = 0.5
# In grey levels. A plain patch cannot be judged by its own contrast.
MIN_CONTRAST = 6.0

_STEPS = np.linspace(-SPREAD, SPREAD, GRID) * BOX_SIDE
_OFFSETS = np.stack(np.meshgrid(_STEPS, _STEPS), -1).reshape(-1, 2)
_LEVERS = _OFFSETS**2
_POINTS = (_OFFSETS + (PATCH_SIDE - 1) / 2).astype(np.float32)


class Flow(NamedTuple):
    """Where N boxes went, and the share of each one's contrast that its motion does not explain."""

    xyxy: np.ndarray
    change: np.ndarray


def grey_patches(frame: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    patches = np.empty((len(xyxy), PATCH_SIDE, PATCH_SIDE), np.uint8)
    for patch, box in zip(patches, xyxy.tolist(), strict=True):
        cv2.cvtColor(cut_patch(frame, box), cv2.COLOR_BGR2GRAY, patch)
    return patches


def follow_patches(before: np.ndarray, frame: np.ndarray, expected: np.ndarray) -> Flow:
    """Pyramidal Lucas-Kanade on a grid of points, from earlier patches to the expected boxes."""
    moves = np.empty((len(before), GRID**2, 3))
    for index, pair in enumerate(zip(before, grey_patches(frame, expected), strict=True)):
        moved, is_found, error = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
            *pair, _POINTS, None, winSize=WINDOW, maxLevel=1, criteria=STOP
        )
        contrast = cv2.meanStdDev(pair[0][INSIDE, INSIDE])[1].item() + MIN_CONTRAST
        moves[index, :, :2] = moved - _POINTS
        moves[index, :, 2:] = np.where(is_found, error, 255) / contrast
    # Medians and small weights keep out the points that lie on the background. NumPy's own median
    # takes longer than the optical flow.
    ordered, middle = np.sort(moves, 1), GRID**2 // 2
    medians = (ordered[:, middle - 1] + ordered[:, middle]) / 2
    shift = medians[:, :2]
    strays = moves[..., :2] - shift[:, None]
    weights = 1 / (STRAY**2 + np.einsum("npc,npc->np", strays, strays))
    growth = np.einsum("npc,pc,np->nc", strays, _OFFSETS, weights) / (weights @ _LEVERS)
    extent = boxes.extents(expected)
    shift, margin = shift / BOX_SIDE * extent, growth / 2 * extent
    return Flow(expected + np.concatenate([shift - margin, shift + margin], 1), medians[:, 2])
