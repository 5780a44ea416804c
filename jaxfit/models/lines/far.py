"""Values so far from the rest of a column that they must not decide its frame."""

from typing import NamedTuple

import numpy as np

_GAP = 10  # A far value is this many times further from the middle than the last near one.


class Reach(NamedTuple):
    """The range of a column's near values. Far ones are cut off by a gap, as -999 or 1e20 are."""

    middle: float
    radius: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Reach":
        """Each distinct value counts once, so a fill value is far however many rows have it."""
        distinct = np.unique(values)
        middle = distinct[len(distinct) // 2]
        distances = np.sort(np.abs(distinct - middle))[len(distinct) // 2 :]
        gaps = np.flatnonzero(distances[1:] / _GAP > distances[:-1])
        return cls(middle, _GAP * distances[gaps[0]] if len(gaps) else np.inf)

    def covers(self, values: np.ndarray) -> np.ndarray:
        return abs(values - self.middle) <= self.radius

    def fills(self, values: np.ndarray, radii: float) -> np.ndarray:
        """The values that occur more than once, beyond so many radii."""
        far = values[abs(values - self.middle) > radii * self.radius]
        distinct, counts = np.unique(far, return_counts=True)
        return distinct[counts > 1]
