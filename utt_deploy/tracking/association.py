"""Pairing tracks with detections."""

import lap
import numpy as np


def match(similarity: np.ndarray, minimum: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the best one-to-one pairs, each more similar than `minimum`."""
    allowed = similarity > minimum
    rows, columns = np.flatnonzero(allowed.any(1)), np.flatnonzero(allowed.any(0))
    if not len(rows):
        return rows, columns
    costs = 1 - similarity[np.ix_(rows, columns)].astype(np.float64)
    _, partner, _ = lap.lapjv(costs, extend_cost=True, cost_limit=1 - minimum)
    paired = partner >= 0
    rows, columns = rows[paired], columns[partner[paired]]
    # The solver may keep a pair that costs exactly the limit.
    kept = allowed[rows, columns]
    return rows[kept], columns[kept]
