"""One box as plain numbers. For a single target these are many times faster than arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from utt_deploy.boxes import MIN_SIDE, paired_iou


class Box(NamedTuple):
    """Its centre and its size, in pixels."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def of(cls, xyxy: Sequence[float]) -> "Box":
        left, top, right, bottom = xyxy
        return cls((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)

    @property
    def xyxy(self) -> list[float]:
        x, y, width, height = self
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]

    def shifted(self, across: float, down: float) -> "Box":
        return Box(self.x + across, self.y + down, self.width, self.height)

    def changed(self, change: Sequence[float]) -> "Box":
        """By a change of each field, as a share of its width or height."""
        (x, y, width, height), (across, down, wider, higher) = self, change
        return Box(
            x + across * width, y + down * height, width * (1 + wider), height * (1 + higher)
        )

    def change_to(self, other: "Box") -> tuple[float, float, float, float]:
        """What `changed` takes to give the other."""
        x, y, width, height = self
        across, down = (other.x - x) / width, (other.y - y) / height
        return across, down, other.width / width - 1, other.height / height - 1

    def towards(self, other: "Box", share: float) -> "Box":
        return self.changed([share * part for part in self.change_to(other)])

    def iou(self, other: "Box") -> float:
        return paired_iou(*np.array([self.xyxy, other.xyxy])).item()

    def in_reach(self, frame_width: float, frame_height: float) -> "Box":
        """As `boxes.keep_in_reach`."""
        return Box(
            min(max(self.x, 0), frame_width),
            min(max(self.y, 0), frame_height),
            min(max(self.width, MIN_SIDE), 2 * frame_width),
            min(max(self.height, MIN_SIDE), 2 * frame_height),
        )
