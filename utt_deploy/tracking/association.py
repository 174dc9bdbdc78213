"""Pairing tracks with detections, by place and by look."""

import math

import lap
import numpy as np

from utt_deploy import boxes

# With few tracks their mean look says little of what objects here have in common.
COMMON_LOOK_DOUBT = 2
# How far an object may be from its track: in its own sizes, and more for each second undetected.
REACH, REACH_PER_SECOND, MAX_REACH = 1.5, 2.0, 8.0
# The same for the logarithm of the ratio of their sizes.
GROWTH, GROWTH_PER_SECOND = 0.9, 0.1


def match(similarity: np.ndarray, minimum: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the best one-to-one pairs, each more similar than `minimum`."""
    allowed = similarity > minimum
    rows, columns = np.flatnonzero(allowed.any(1)), np.flatnonzero(allowed.any(0))
    if not len(rows):
        return rows, columns
    top = float(similarity.max())
    costs = top - np.maximum(similarity[np.ix_(rows, columns)].astype(np.float64), minimum - 1)
    _, partner, _ = lap.lapjv(costs, extend_cost=True, cost_limit=top - minimum)
    paired = partner >= 0
    rows, columns = rows[paired], columns[partner[paired]]
    # The solver may keep a pair that costs exactly the limit.
    kept = allowed[rows, columns]
    return rows[kept], columns[kept]


def likeness(templates: np.ndarray, looks: np.ndarray) -> np.ndarray:
    """The cosine of each (T, C) template with each look, in what sets the templates apart.

    All people look alike to the network, and so does all that stands before one background.
    Strangers score about 0, and an object seen again after some seconds about 0.5.
    """
    known, seen = _bands(templates), _bands(looks)
    common = known.sum(0) / (len(known) + COMMON_LOOK_DOUBT)
    known, seen = (
        one / np.maximum(np.linalg.norm(one, axis=1, keepdims=True), 1e-6)
        for one in (known - common, seen - common)
    )
    return known @ seen.T


def remoteness(tracked: np.ndarray, found: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For every pair of boxes, how unlikely the move is in a track's `seconds`; 1 is too far."""
    sizes, found_sizes = (np.sqrt(boxes.areas(xyxy)) for xyxy in (tracked, found))
    distance = np.linalg.norm(boxes.centres(tracked)[:, None] - boxes.centres(found), axis=-1)
    reach = sizes * np.minimum(REACH + REACH_PER_SECOND * seconds, MAX_REACH)
    growth = np.log(found_sizes / sizes[:, None]) / (GROWTH + GROWTH_PER_SECOND * seconds)[:, None]
    return (distance / reach[:, None]) ** 2 + growth**2


def _bands(looks: np.ndarray) -> np.ndarray:
    """Each row of tokens as one vector, in which the background at its ends counts for little."""
    count, tokens, channels = looks.shape
    side = math.isqrt(tokens)
    weights = np.sin((np.arange(side, dtype=np.float32) + 0.5) * np.float32(np.pi / side))
    return (weights @ looks.reshape(count, side, side, channels)).reshape(count, side * channels)
