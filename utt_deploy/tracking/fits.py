"""What the refiner makes of a box."""

from typing import NamedTuple

import numpy as np

from utt_deploy.tracking.box import Box

# The refiner gives edges as if it had been given this box.
UNIT_EDGES, OUTWARDS = (0, 0, 1, 1), (-1, -1, 1, 1)
UNIT_BOX = Box.of(UNIT_EDGES)
# It tends to settle on a part of an object. So an edge leans out by this share of its likely
# error, and a step outwards is lengthened.
LEAN, OUTWARD_GAIN = 0.15, 1.3


class Fit(NamedTuple):
    """A better box, and the look of what the given one shows.

    `error` is how far an edge is likely to be off, in box sizes.
    """

    given: Box
    box: Box
    error: float
    presence: float
    look: np.ndarray

    def is_within(self, presence: float, error: float) -> bool:
        """Whether it has this presence or more and this error or less, and no crossed edges."""
        is_box = min(self.box.width, self.box.height) > 0
        return is_box and self.presence >= presence and self.error <= error


def read_fit(
    given: Box, edges: list[float], errors: list[float], presence: float, look: np.ndarray
) -> Fit:
    moved = []
    for edge, error, start, outwards in zip(edges, errors, UNIT_EDGES, OUTWARDS, strict=True):
        step = (edge - start) * outwards + LEAN * error
        moved.append(start + outwards * step * (OUTWARD_GAIN if step > 0 else 1))
    box = given.changed(UNIT_BOX.change_to(Box.of(moved)))
    return Fit(given, box, sum(errors) / 4, presence, look)
