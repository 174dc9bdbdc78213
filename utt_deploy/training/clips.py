"""What a network is trained on: a few views of the same objects."""

from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

from utt_deploy.bundle import ViewRules

FRAMES = 3
OBJECTS = 3
MASK_STRIDE = 4
# Shares of an object that must show for it to be a template, to be found, or to count as gone.
TEMPLATE_VISIBLE, PRESENT_VISIBLE, ABSENT_VISIBLE = 0.6, 0.35, 0.15


class Clip(NamedTuple):
    """A few square views of OBJECTS objects, cut around the first.

    Attributes:
        images: (views, S, S, 3) uint8 RGB.
        truth: (views, objects, 4) boxes.
        visible: (views, objects), the share of each object that shows.
        masks: (views, S / MASK_STRIDE, S / MASK_STRIDE, objects), the share of each cell that an
            object covers; -1 throughout for one that has no outline.
        padding: (views, S, S) uint8, 1 where the model is told that the frame has ended.
    """

    images: np.ndarray
    truth: np.ndarray
    visible: np.ndarray
    masks: np.ndarray
    padding: np.ndarray


class FramePair(NamedTuple):
    """Two whole frames, as in a `Clip`, and the class of each object if all are labelled."""

    images: np.ndarray
    truth: np.ndarray
    visible: np.ndarray
    categories: list[str] | None


class ClipSource(Protocol):
    categories: set[str]

    def clip(
        self, rng: np.random.Generator, rules: ViewRules, *, calm: bool, frames: int = FRAMES
    ) -> Clip: ...

    def pair(self, rng: np.random.Generator, rules: ViewRules) -> FramePair: ...


def from_other_frame(values: Tensor, offset: int, frames: int = FRAMES) -> Tensor:
    """For each view of a batch, the values of an earlier view of its clip, going round."""
    return values.unflatten(0, (-1, frames)).roll(offset, 1).flatten(0, 1)
