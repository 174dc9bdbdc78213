"""Noticing a cut to another shot, after which no object is where it was."""

import cv2
import numpy as np

SAMPLES, THUMBNAIL = (64, 36), (16, 9)
# A cut is a large and sudden loss of correlation. Light barely changes correlation, and fast
# motion changes it on every frame.
MIN_CHANGE, MIN_JUMP = 0.6, 3.0
MIN_CONTRAST = 8.0


class CutDetector:
    def __init__(self) -> None:
        self._pattern: np.ndarray | None = None
        self._change = 1.0

    def is_cut(self, frame: np.ndarray) -> bool:
        """Whether this frame starts a new shot. Call it once for each frame."""
        samples = cv2.resize(frame, SAMPLES, interpolation=cv2.INTER_NEAREST)
        pixels = cv2.resize(samples, THUMBNAIL, interpolation=cv2.INTER_AREA).reshape(-1, 3)
        pattern = (pixels - pixels.mean(0)).ravel()
        length = float(np.linalg.norm(pattern))
        # A blank frame is a dropout, or a scene too plain to judge.
        if length < MIN_CONTRAST * len(pattern) ** 0.5:
            return False
        before, self._pattern = self._pattern, pattern / length
        if before is None:
            return False
        usual, self._change = self._change, 1 - float(before @ self._pattern)
        return self._change > max(MIN_CHANGE, MIN_JUMP * usual)
