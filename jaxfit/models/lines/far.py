"""Values so far from the rest of a column that they must not decide its frame."""

import numpy as np

_GAP = 10  # A far value is this many times further from the middle than the last near one.


def reach(values: np.ndarray) -> tuple[float, float]:
    """The range outside which values are far: cut off from most by a gap, as -999 or 1e20 are.

    Each distinct value counts once, so a fill value is far however many rows have it.
    """
    distinct = np.unique(values)
    middle = distinct[len(distinct) // 2]
    distances = np.sort(np.abs(distinct - middle))[len(distinct) // 2 :]
    gaps = np.flatnonzero(distances[1:] / _GAP > distances[:-1])
    if not len(gaps):
        return -np.inf, np.inf
    radius = distances[gaps[0]] * _GAP
    return middle - radius, middle + radius


def is_near(values: np.ndarray) -> np.ndarray:
    low, high = reach(values)
    return (values >= low) & (values <= high)
