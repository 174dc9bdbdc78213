"""Arithmetic on (N, 4) arrays of x1, y1, x2, y2 pixel boxes."""

import numpy as np

MIN_SIDE = 2.0


def centres(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, :2] + xyxy[:, 2:]) / 2


def extents(xyxy: np.ndarray) -> np.ndarray:
    """Width and height."""
    return xyxy[:, 2:] - xyxy[:, :2]


def areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def from_centres(centre: np.ndarray, extent: np.ndarray) -> np.ndarray:
    return np.concatenate([centre - extent / 2, centre + extent / 2], 1)


def xywh_to_xyxy(xywh: np.ndarray) -> np.ndarray:
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], 1)


def clip(xyxy: np.ndarray, frame_size: np.ndarray) -> np.ndarray:
    """The part inside a frame of that width and height; empty for a box wholly outside."""
    return np.minimum(np.maximum(xyxy.reshape(-1, 2, 2), 0), frame_size).reshape(-1, 4)


def keep_in_reach(xyxy: np.ndarray, frame_size: np.ndarray) -> np.ndarray:
    """Boxes with their centres in the frame, and of a size that a view can be cut for."""
    centre = np.minimum(np.maximum(centres(xyxy), 0), frame_size)
    return from_centres(centre, np.minimum(np.maximum(extents(xyxy), MIN_SIDE), 2 * frame_size))


def share_inside(xyxy: np.ndarray, frame_size: np.ndarray) -> np.ndarray:
    return areas(clip(xyxy, frame_size)) / areas(xyxy)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (N, M) intersection over union of every pair."""
    return paired_iou(first[:, None], second)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared, union = _shared_and_union(first, second)
    return shared / union


def generalised_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For every pair, IoU less the share of the box around both that neither covers."""
    shared, union = _shared_and_union(first[:, None], second)
    low = np.minimum(first[:, None, :2], second[:, :2])
    hull = np.maximum((np.maximum(first[:, None, 2:], second[:, 2:]) - low).prod(-1), 1e-9)
    return shared / union - (hull - union) / hull


def _shared_and_union(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low = np.maximum(first[..., :2], second[..., :2])
    sides = np.maximum(np.minimum(first[..., 2:], second[..., 2:]) - low, 0)
    shared = sides[..., 0] * sides[..., 1]
    return shared, np.maximum(areas(first) + areas(second) - shared, 1e-9)
