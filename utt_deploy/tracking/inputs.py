"""Checks on the frames and boxes that callers hand to a tracker."""

from collections.abc import Sequence

import numpy as np

from utt_deploy import boxes
from utt_deploy.errors import InputError

MAX_FRAME_SIDE = 16_384
# For frames that come without a time.
DEFAULT_FPS = 30.0

BoxLike = Sequence[float] | np.ndarray


def size_of(frame: np.ndarray) -> np.ndarray:
    """The width and height of a frame, which must be a BGR uint8 array."""
    wanted = "a frame must be a uint8 array of shape (height, width, 3)"
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{wanted}, got {type(frame).__name__}")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise InputError(f"{wanted}, got {frame.dtype} of shape {frame.shape}")
    height, width = frame.shape[:2]
    check_sides(width, height)
    return np.array([width, height], float)


def check_sides(width: int, height: int) -> None:
    if max(height, width) > MAX_FRAME_SIDE:
        raise InputError(f"a frame's sides are limited to {MAX_FRAME_SIDE}, got {width} x {height}")


def picked_box(
    frame: np.ndarray, xyxy: BoxLike | None, xywh: BoxLike | None, *, clip: bool = True
) -> np.ndarray:
    """The (1, 4) part of a user's box that lies in the frame.

    Without `clip`, the box may reach past an edge by as much as the frame's own size.
    """
    if (xyxy is None) == (xywh is None):
        raise InputError("give the box as either xyxy= or xywh=")
    given = xywh if xyxy is None else xyxy
    try:
        values = np.array(given, float).reshape(1, 4)
    except (TypeError, ValueError):
        raise InputError(f"a box is four numbers, got {given!r}") from None
    shown = ",".join(f"{value:g}" for value in values[0])
    box = boxes.xywh_to_xyxy(values) if xyxy is None else values
    if not np.isfinite(box).all() or boxes.extents(box).min() < boxes.MIN_SIDE:
        raise InputError(f"box {shown} must be at least {boxes.MIN_SIDE:g} pixels wide and high")
    frame_size = size_of(frame)
    inside = boxes.clip(box, frame_size)
    if boxes.extents(inside).min() < boxes.MIN_SIDE:
        raise InputError(f"box {shown} is outside the {frame_size[0]:g} x {frame_size[1]:g} frame")
    reach = np.tile(frame_size, 2)
    return inside if clip else np.clip(box, -reach, 2 * reach)
