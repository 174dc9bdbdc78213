"""Rates of change that mean the same at any frame rate."""

import numpy as np


def share(elapsed: float | np.ndarray, seconds: float) -> np.ndarray:
    """How much of the way to a new value an estimate with that time constant goes in `elapsed`."""
    return -np.expm1(-elapsed / seconds)
