"""Small pictures of boxes and their surroundings, each stretched so that its box is square."""

import cv2
import numpy as np

from utt_deploy.tracking.box import Box

# A box fills the middle half of a patch, whatever its size and shape.
PATCH_SIDE, BOX_SIDE = 48, 24
INSIDE = np.s_[(PATCH_SIDE - BOX_SIDE) // 2 : (PATCH_SIDE + BOX_SIDE) // 2]


def cut_patch(
    frame: np.ndarray, box: Box, side: int = PATCH_SIDE, padding: int | None = None
) -> np.ndarray:
    """Outside the frame it shows the grey `padding`, or else the frame's edge."""
    across, down = 2 * box.width / side, 2 * box.height / side
    # OpenCV counts from pixel centres, boxes from pixel corners.
    left, top = box.x - box.width + (across - 1) / 2, box.y - box.height + (down - 1) / 2
    return cv2.warpAffine(
        frame,
        np.array([[across, 0, left], [0, down, top]]),
        (side, side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if padding is None else cv2.BORDER_CONSTANT,
        borderValue=(padding or 0,) * 3,
    )
