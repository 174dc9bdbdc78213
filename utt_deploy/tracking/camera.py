"""What the camera did between two frames: a jolt, or a cut to another shot."""

from typing import NamedTuple

import cv2
import numpy as np

SAMPLES, THUMBNAIL = (96, 54), (16, 9)
# A cut is a large and sudden loss of correlation. Light barely changes correlation, and fast
# motion changes it on every frame.
MIN_CHANGE, MIN_JUMP = 0.6, 3.0
MIN_CONTRAST = 8.0
# With less change than this the camera is still. A shift counts if this much of the picture agrees.
STILL_CHANGE, MIN_RESPONSE = 0.002, 0.15
# In samples; a smaller jolt is noise, or too small to matter.
MIN_JOLT = 0.5
# A pan builds up over several frames, so one jolt says little about it.
PAN_RATE, MAX_PAN_CHANGE = 0.25, 0.25


class Moment(NamedTuple):
    """A frame's time, the seconds since the last one, and what the camera did in them.

    `jolt` is how many pixels the picture moved, beyond the steady pan that is already part of each
    track's velocity.
    """

    now: float
    elapsed: float
    jolt: np.ndarray
    is_cut: bool


class Camera:
    def __init__(self) -> None:
        self._signal: np.ndarray | None = None
        self._pattern = np.zeros(0)
        self._change = 1.0
        self._pan = np.zeros(2)
        self._window = cv2.createHanningWindow(SAMPLES, cv2.CV_32F)

    def watch(self, frame: np.ndarray) -> tuple[np.ndarray, bool]:
        """The jolt into this frame, and whether it starts a new shot. Call it once a frame."""
        samples = cv2.resize(frame, SAMPLES, interpolation=cv2.INTER_LINEAR)
        thumbnail = cv2.resize(samples, THUMBNAIL, interpolation=cv2.INTER_AREA)
        pattern = (thumbnail - np.array(cv2.mean(thumbnail)[:3])).ravel()
        length = float(pattern @ pattern) ** 0.5
        # A blank frame is a dropout, or a scene too plain to judge.
        if length < MIN_CONTRAST * len(pattern) ** 0.5:
            return np.zeros(2), False
        before, earlier_pattern, usual = self._signal, self._pattern, self._change
        grey = cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY)
        self._signal = (grey - np.float32(cv2.mean(grey)[0])) * self._window
        self._pattern = pattern / length
        if before is None:
            return np.zeros(2), False
        self._change = 1 - float(earlier_pattern @ self._pattern)
        shift, response = np.zeros(2), 1.0
        if self._change > STILL_CHANGE:
            found, response = cv2.phaseCorrelate(before, self._signal)
            shift = np.array(found)
        if self._change > max(MIN_CHANGE, MIN_JUMP * usual) and response < 2 * MIN_RESPONSE:
            self._pan[:] = 0
            return np.zeros(2), True
        jolt = (shift - self._pan) * (response > MIN_RESPONSE)
        self._pan += np.clip(PAN_RATE * jolt, -MAX_PAN_CHANGE, MAX_PAN_CHANGE)
        return jolt * (np.abs(jolt).max() > MIN_JOLT) * frame.shape[1::-1] / SAMPLES, False
