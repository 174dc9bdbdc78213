"""How a photographed object is placed in a view, and drawing it there."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np


class Hinge(NamedTuple):
    """Moves what lies beyond a line in the view by `swing` for each pixel, as a joint would."""

    point: np.ndarray
    normal: np.ndarray
    swing: np.ndarray

    def apply(self, points: np.ndarray) -> np.ndarray:
        return points + self._beyond(points) * self.swing

    def undo(self, points: np.ndarray) -> np.ndarray:
        return points - self._beyond(points) * (self.swing / (1 + self.swing @ self.normal))

    def _beyond(self, points: np.ndarray) -> np.ndarray:
        return np.maximum((points - self.point) @ self.normal, 0)[..., None]


@dataclass(frozen=True)
class Pose:
    """A map from a photograph into a view: affine, and then through each hinge."""

    linear: np.ndarray
    shift: np.ndarray
    hinges: tuple[Hinge, ...] = ()

    def apply(self, points: np.ndarray) -> np.ndarray:
        points = points @ self.linear.T + self.shift
        for hinge in self.hinges:
            points = hinge.apply(points)
        return points

    def moved(self, step: np.ndarray) -> "Pose":
        return Pose(self.linear, self.shift + step)

    def stretched(self, zoom: np.ndarray, step: np.ndarray) -> "Pose":
        """Followed by a zoom of each axis, and then a step."""
        hinges = (
            Hinge(h.point * zoom + step, h.normal / zoom, h.swing * zoom) for h in self.hinges
        )
        return Pose(self.linear * zoom[:, None], self.shift * zoom + step, tuple(hinges))

    def jointed(self, outline: np.ndarray, strength: float, rng: np.random.Generator) -> "Pose":
        """With one more hinge, between the middle of an outline and a far point of it."""
        points = self.apply(outline)
        middle = (points.min(0) + points.max(0)) / 2
        limbs = points[rng.integers(len(points), size=2)] - middle
        limb = max(limbs, key=lambda one: one @ one)
        normal = limb / max(math.hypot(*limb), 1e-6)
        sideways = np.array([-normal[1], normal[0]]) * rng.normal(0, 0.6 * strength)
        swing = sideways + normal * (rng.lognormal(-0.1 * strength, 0.4 * strength) - 1)
        hinge = Hinge(middle + limb * rng.uniform(0, 0.5), normal, swing)
        return replace(self, hinges=(*self.hinges, hinge))

    def draw(
        self,
        pyramid: list[np.ndarray],
        canvas: np.ndarray,
        rng: np.random.Generator,
        corner: tuple[int, int] = (0, 0),
    ) -> None:
        """Draw the photograph over a canvas that shows the view from `corner` on."""
        (a, b), (c, d) = self.linear.tolist()
        octaves = -math.log2(abs(a * d - b * c)) / 2
        # Mostly the level that avoids aliasing, and sometimes a finer one, as real crops alias.
        level = min(max(int(octaves + rng.uniform(-0.7, 0.4)), 0), len(pyramid) - 1)
        linear = self.linear * 2**level
        height, width = canvas.shape[:2]
        # OpenCV counts from pixel centres, boxes from pixel corners.
        if not self.hinges:
            matrix = np.column_stack([linear, self.shift - corner + linear.sum(1) / 2 - 0.5])
            keep = cv2.BORDER_TRANSPARENT
            cv2.warpAffine(pyramid[level], matrix, (width, height), canvas, borderMode=keep)
            return
        points = np.indices((height, width))[::-1].reshape(2, -1).T + np.add(corner, 0.5)
        for hinge in reversed(self.hinges):
            points = hinge.undo(points)
        points = (points - self.shift) @ np.linalg.inv(linear).T - 0.5
        x, y = np.ascontiguousarray(points.T, np.float32).reshape(2, height, width)
        cv2.remap(pyramid[level], x, y, cv2.INTER_LINEAR, canvas, cv2.BORDER_REPLICATE)


def fill(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask that is 255 inside the polygon."""
    sixteenths = np.round((points - 0.5) * 16).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape, np.uint8), [sixteenths], (255,), shift=4)
