"""Rates of change that mean the same at any frame rate."""

import math
from typing import TypeVar

import numpy as np

Elapsed = TypeVar("Elapsed", float, np.ndarray)


def share(elapsed: Elapsed, seconds: float) -> Elapsed:
    """How much of the way to a new value an estimate with that time constant goes in `elapsed`."""
    return 1 - math.e ** (-elapsed / seconds)
