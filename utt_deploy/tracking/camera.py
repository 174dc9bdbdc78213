"""What the camera did between two frames: a jolt, or a cut to another shot."""

from functools import cached_property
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

_WINDOW = cv2.createHanningWindow(SAMPLES, cv2.CV_32F)


class Glimpse:
    """A small sample of a frame. The rest is worked out only if a tracker asks."""

    def __init__(self, frame: np.ndarray) -> None:
        self.samples = cv2.resize(frame, SAMPLES, interpolation=cv2.INTER_LINEAR)
        self.frame_size = frame.shape[1::-1]

    @cached_property
    def pattern(self) -> np.ndarray | None:
        """Its thumbnail as a unit vector. None for a dropout, or a scene too plain to judge."""
        thumbnail = cv2.resize(self.samples, THUMBNAIL, interpolation=cv2.INTER_AREA)
        pattern = (thumbnail - np.array(cv2.mean(thumbnail)[:3])).ravel()
        length = float(pattern @ pattern) ** 0.5
        return pattern / length if length >= MIN_CONTRAST * len(pattern) ** 0.5 else None

    @cached_property
    def signal(self) -> np.ndarray:
        grey = cv2.cvtColor(self.samples, cv2.COLOR_BGR2GRAY)
        return (grey - np.float32(cv2.mean(grey)[0])) * _WINDOW


class Camera:
    def __init__(self) -> None:
        self._earlier: Glimpse | None = None
        self._latest: Glimpse | None = None
        self._motion: tuple[np.ndarray, bool] | None = None
        self._change = 1.0
        self._pan = np.zeros(2)
        # Whether it jolted when `motion` was last asked for.
        self.is_shaky = False

    def watch(self, frame: np.ndarray) -> None:
        """Call it once a frame."""
        # The picture after a dropout is compared with the one before it.
        if self._latest and not (self._motion and self._latest.pattern is None):
            self._earlier = self._latest
        self._latest, self._motion = Glimpse(frame), None

    def motion(self) -> tuple[np.ndarray, bool]:
        """The jolt into the latest frame, and whether it starts a new shot."""
        if not self._motion:
            self._motion = self._compare(self._earlier, self._latest)
            self.is_shaky = bool(self._motion[0].any())
        return self._motion

    def _compare(self, before: Glimpse | None, after: Glimpse | None) -> tuple[np.ndarray, bool]:
        if not after or after.pattern is None or not before or before.pattern is None:
            return np.zeros(2), False
        usual, self._change = self._change, 1 - float(before.pattern @ after.pattern)
        shift, response = np.zeros(2), 1.0
        if self._change > STILL_CHANGE:
            found, response = cv2.phaseCorrelate(before.signal, after.signal)
            shift = np.array(found)
        if self._change > max(MIN_CHANGE, MIN_JUMP * usual) and response < 2 * MIN_RESPONSE:
            self._pan[:] = 0
            return np.zeros(2), True
        jolt = (shift - self._pan) * (response > MIN_RESPONSE)
        self._pan += np.clip(PAN_RATE * jolt, -MAX_PAN_CHANGE, MAX_PAN_CHANGE)
        return jolt * (np.abs(jolt).max() > MIN_JOLT) * after.frame_size / SAMPLES, False


class Moment(NamedTuple):
    """A frame's time, the seconds since the last one, and what the camera did in them."""

    now: float
    elapsed: float
    camera: Camera

    @property
    def jolt(self) -> np.ndarray:
        """Pixels that the picture moved beyond the steady pan, which is part of each velocity."""
        return self.camera.motion()[0]

    @property
    def is_cut(self) -> bool:
        return self.camera.motion()[1]
