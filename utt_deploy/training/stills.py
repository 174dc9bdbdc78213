"""The objects in a set of photographs, and the pixels of those used lately."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import cachetools
import cv2
import numpy as np

from utt_deploy.datasets.photos import Label, Photo

MIN_SIZE_PIXELS = 14
MAX_ASPECT = 7
LEVELS = 3
CACHE_BYTES = 2 << 30

# A box with rounded corners stands in for a missing outline; it grows believably when rotated.
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
ROUNDED_BOX = np.sign(_CIRCLE) * np.abs(_CIRCLE) ** 0.7


@dataclass(frozen=True, eq=False)
class Thing:
    """One labelled object. `outline` is (points, 2) pixels, a true contour if `segmented`."""

    photo: int
    category: str
    centre: np.ndarray
    extent: np.ndarray
    size: float
    outline: np.ndarray
    segmented: bool


class Stills:
    def __init__(self, photos: Sequence[Photo]) -> None:
        self.photos = photos
        self.things = [
            as_thing(label, index)
            for index, photo in enumerate(photos)
            for label in photo.labels
            if is_trackable(label)
        ]
        self.by_photo: dict[int, list[Thing]] = defaultdict(list)
        self.by_category: dict[str, list[Thing]] = defaultdict(list)
        for thing in self.things:
            self.by_photo[thing.photo].append(thing)
            self.by_category[thing.category].append(thing)
        self._pyramids = cachetools.LRUCache[int, list[np.ndarray]](CACHE_BYTES, _bytes_of)

    def pyramid(self, photo: int) -> list[np.ndarray]:
        """A photograph in RGB, at full, half and quarter size."""
        if photo not in self._pyramids:
            levels = [cv2.cvtColor(self.photos[photo].read(), cv2.COLOR_BGR2RGB)]
            while len(levels) < LEVELS:
                half = cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                levels.append(half)
            self._pyramids[photo] = levels
        return self._pyramids[photo]


def is_trackable(label: Label) -> bool:
    width, height = (label.xyxy[2:] - label.xyxy[:2]).tolist()
    is_compact = max(width, height) <= MAX_ASPECT * min(width, height)
    return is_compact and width * height >= MIN_SIZE_PIXELS**2


def _bytes_of(levels: list[np.ndarray]) -> int:
    return sum(level.nbytes for level in levels)


def as_thing(label: Label, photo: int) -> Thing:
    start, end = label.xyxy.reshape(2, 2)
    centre, extent = (start + end) / 2, end - start
    outline = centre + ROUNDED_BOX * extent / 2 if label.outline is None else label.outline
    size = float(np.sqrt(extent.prod()))
    return Thing(photo, label.category, centre, extent, size, outline, label.outline is not None)
