"""Coarse samples of many boxes at once, which tell whose content has changed."""

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.tracking.flow import MIN_CONTRAST

# A cell is the mean of 2 x 2 points, which keeps out some noise and fine texture.
CELLS, POINTS = 8, 16
SAMPLE_SHAPE = CELLS * CELLS, 3

_STEPS = (np.arange(POINTS) + 0.5) / POINTS


def sample_boxes(frame: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """The colours of each box's cells."""
    if not len(xyxy):
        return np.zeros((0, *SAMPLE_SHAPE), np.float32)
    # OpenCV counts from pixel centres, boxes from pixel corners.
    places = (xyxy[:, :2, None] + boxes.extents(xyxy)[..., None] * _STEPS - 0.5).astype(np.float32)
    across, down = np.tile(places[:, 0], POINTS), places[:, 1].repeat(POINTS, 1)
    points = cv2.remap(frame, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    stacked, size = points.reshape(-1, POINTS, 3), (CELLS, CELLS * len(xyxy))
    cells = cv2.resize(stacked, size, interpolation=cv2.INTER_AREA)
    return cells.reshape(-1, *SAMPLE_SHAPE).astype(np.float32)


def changes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """How far each box's cells have changed, as a share of their contrast."""
    contrast = np.abs(before - before.mean(1, keepdims=True)).mean((1, 2)) + MIN_CONTRAST
    return np.abs(after - before).mean((1, 2)) / contrast
