"""Small pictures of boxes and their surroundings, for cues that need no network."""

import cv2
import numpy as np

# A patch shows its box as a square of BOX_SIDE pixels, whatever its size and shape.
PATCH_SIDE, BOX_SIDE = 48, 24
INSIDE = np.s_[(PATCH_SIDE - BOX_SIDE) // 2 : (PATCH_SIDE + BOX_SIDE) // 2]


def cut_patch(frame: np.ndarray, xyxy: list[float]) -> np.ndarray:
    left, top, right, bottom = xyxy
    across, down = (right - left) / BOX_SIDE, (bottom - top) / BOX_SIDE
    # OpenCV counts from pixel centres, boxes from pixel corners.
    x = (left + right - 1 - across * (PATCH_SIDE - 1)) / 2
    y = (top + bottom - 1 - down * (PATCH_SIDE - 1)) / 2
    return cv2.warpAffine(
        frame,
        np.array([[across, 0, x], [0, down, y]]),
        (PATCH_SIDE, PATCH_SIDE),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
