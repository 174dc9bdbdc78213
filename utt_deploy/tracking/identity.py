"""Telling whether two boxes show one object, by the network's projection and by their colours."""

import cv2
import numpy as np

from utt_deploy.tracking.box import Box
from utt_deploy.tracking.patches import BOX_SIDE, INSIDE, cut_patch

# Colours outlast a change of pose, which the network's view of an object does not.
COLOUR_SHARE = 0.5
# In levels of Cr and Cb: the noise of a monochrome video, and a dull scene in colour.
HUE_SPREADS = (2.0, 5.0)
# Light changes brightness far more than hue, and most hues are close to grey.
BRIGHTNESS_STEP, HUE_EDGES = 52, (-30, -12, -4, 4, 12, 30)
# One portrait may be of the wrong thing, so an object is judged by the few that it is most like.
RECENT_PORTRAITS, JUDGING_PORTRAITS = 6, 3
# A target's usual likeness starts at this, and follows each new one at this rate.
FIRST_LIKENESS, USUAL_RATE = 0.82, 0.3
# What is suddenly this far below it is another object.
MAX_FALL = 0.25

_LEVELS, _HUES = np.arange(256), len(HUE_EDGES) + 1
_HUE_BINS = np.digitize(_LEVELS - 128, HUE_EDGES)
# What each level of Y, Cr and Cb adds to the number of a pixel's bin.
_PARTS = _LEVELS // BRIGHTNESS_STEP * _HUES**2, _HUE_BINS * _HUES, _HUE_BINS
_BINS = np.dstack(_PARTS).astype(np.uint8)
_BIN_COUNT = int(_BINS.sum(2).max()) + 1
# The corners of a box are mostly background.
_SQUARES = np.linspace(-1, 1, BOX_SIDE) ** 2
_WEIGHTS = np.maximum(1.3 - _SQUARES[:, None] - _SQUARES, 0).ravel()
_WEIGHTS /= _WEIGHTS.sum()


def identify(frame: np.ndarray, xyxy: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """A unit vector for each box. Their dot product, the *likeness*, is high for one object."""
    shares = np.empty((len(xyxy), _BIN_COUNT))
    for row, box in zip(shares, xyxy.tolist(), strict=True):
        pixels = cv2.cvtColor(cut_patch(frame, Box.of(box))[INSIDE, INSIDE], cv2.COLOR_BGR2YCrCb)
        bins = cv2.transform(cv2.LUT(pixels, _BINS), np.ones((1, 3)))
        row[:] = np.bincount(bins.ravel().astype(np.intp), _WEIGHTS, _BIN_COUNT)
    weight = COLOUR_SHARE * _colourfulness(frame)
    # With square roots, the dot product of two histograms is their Bhattacharyya coefficient.
    return np.concatenate([projections * (1 - weight) ** 0.5, np.sqrt(weight * shares)], 1)


def _colourfulness(frame: np.ndarray) -> float:
    """1, or down to 0 for a picture of one hue, in which most histograms are alike."""
    samples = cv2.resize(frame, (16, 12), interpolation=cv2.INTER_NEAREST)
    spread = cv2.meanStdDev(cv2.cvtColor(samples, cv2.COLOR_BGR2YCrCb))[1][1:].sum()
    return float(np.interp(spread, HUE_SPREADS, (0, 1)))


class Portraits:
    """The identity that a target was picked with, and some of its later ones.

    `usual` is its likeness of late, which is high for a rigid object and low for one that deforms.
    """

    def __init__(self, picked: np.ndarray) -> None:
        self._identities, self.usual = np.stack([picked, picked]), FIRST_LIKENESS

    def add(self, identity: np.ndarray) -> None:
        known = self._identities
        self._identities = np.concatenate(
            [known[:1], known[1:][1 - RECENT_PORTRAITS :], identity[None]]
        )

    def likeness(self, identity: np.ndarray) -> float:
        return float(np.sort(self._identities @ identity)[-JUDGING_PORTRAITS:].mean())

    def is_usual(self, likeness: float) -> bool:
        return likeness > self.usual - MAX_FALL

    def get_used_to(self, likeness: float) -> None:
        self.usual += USUAL_RATE * (likeness - self.usual)
