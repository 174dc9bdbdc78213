"""Boxes, IDs, labels and short trails on a frame."""

import colorsys
from collections import deque

import cv2
import numpy as np

from utt_deploy.tracking.tracks import Tracks

TRAIL_FRAMES = 20
FONT = cv2.FONT_HERSHEY_SIMPLEX
GOLDEN_RATIO = 0.618034


class Annotator:
    def __init__(self) -> None:
        self._trails: dict[int, deque[tuple[int, int]]] = {}

    def draw(self, image: np.ndarray, tracks: Tracks) -> None:
        """Draw the visible tracks on a BGR image, in place. A user's target has a thicker box."""
        line = max(round(min(image.shape[:2]) / 400), 1)
        trails = {}
        for row in np.flatnonzero(tracks.visible):
            track_id = int(tracks.ids[row])
            left, top, right, bottom = tracks.xyxy[row].round().astype(int).tolist()
            # Steps of the golden ratio keep the hues of neighbouring IDs far apart.
            colour = [255 * c for c in colorsys.hsv_to_rgb(track_id * GOLDEN_RATIO % 1, 0.65, 1)]
            trail = trails[track_id] = self._trails.get(track_id, deque(maxlen=TRAIL_FRAMES))
            trail.append(((left + right) // 2, bottom))
            cv2.polylines(image, [np.array(trail, np.int32)], False, colour, line, cv2.LINE_AA)
            thickness = line + (line + 2 if tracks.sources[row] == "user" else 1)
            cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)
            _caption(image, f"{track_id} {tracks.labels[row]}", left, top, colour, line)
        self._trails = trails


def _caption(
    image: np.ndarray, text: str, left: int, top: int, colour: list[float], line: int
) -> None:
    scale, weight = 0.2 + 0.22 * line, (line + 1) // 2
    (width, height), descent = cv2.getTextSize(text, FONT, scale, weight)
    left, bottom = max(min(left, image.shape[1] - width), 0), max(top, height + descent)
    cv2.rectangle(image, (left, bottom - height - descent), (left + width, bottom), colour, -1)
    cv2.putText(image, text, (left, bottom - descent), FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
