"""What the points themselves say of their noise, before any sampling. All of it is in the frame.

At zero scatter, points that lie exactly on a line have infinite likelihood. Rounding and ties put
points exactly on lines. So points without errors get one, the floor, that follows y's resolution.
"""

from typing import NamedTuple

import numpy as np

_MOST_POINTS, _PAIRS = 500, 200
_MEDIAN_SD = 1.48  # A normal's sd, over its median absolute value.
_CHANCE = 0.01  # The share of the median residual that keeps a few points from lining up.
_NOISELESS = 1e-7  # For points that are exactly on a line, to the precision of their numbers.
_MANY, _MOSTLY = 0.1, 0.75  # Shares of the points.
_MOST_GAPS, _FINEST = 20, 1000  # A step divides so many gaps, and the smallest at most so often.
_NEAR = 2.5  # Steps from the line, within which a residual may be due to rounding.

# The sd of rounding to a step of 1: on average, and half-way between two values. A robust fit needs
# the second, or it takes the points that rounding happened to move least for the whole line.
AVERAGE_ROUNDING, WORST_ROUNDING = 12**-0.5, 0.5


class RoughLine(NamedTuple):
    intercept: float
    slope: float
    noise: float  # A robust sd of the residuals.

    def residuals(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(y - self.intercept - self.slope * x)


def rough_line(x: np.ndarray, y: np.ndarray) -> RoughLine:
    """Of the lines through some pairs of points, the one with the least median residual."""
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:_MOST_POINTS])
    x, y = x[rows], y[rows]
    first, second = np.random.default_rng(0).integers(len(x), size=(2, _PAIRS))
    run = x[first] - x[second]
    slopes = np.divide(y[first] - y[second], run, out=np.zeros_like(run), where=run != 0)
    intercepts = y[first] - slopes * x[first]
    medians = np.median(np.abs(y - intercepts[:, None] - slopes[:, None] * x), axis=1)
    best = medians.argmin()
    return RoughLine(intercepts[best], slopes[best], _MEDIAN_SD * medians[best])


def _step(x: np.ndarray, y: np.ndarray, precision: float) -> float:
    """The step that y was rounded to, or 0. A few imputed values do not make ratings continuous."""
    values, counts = np.unique(np.unique(x + 1j * y).imag, return_counts=True)
    repeated = counts > 1
    if repeated.sum() > 1 and counts[repeated].sum() > _MOSTLY * counts.sum():
        return np.diff(values[repeated]).min()
    gaps = np.diff(values)
    if not len(gaps := np.sort(gaps[gaps > precision])[:_MOST_GAPS]):
        return 0.0
    steps = gaps[0] / np.arange(1, _FINEST + 1)[:, None]
    remainders = np.abs(gaps - steps * np.round(gaps / steps))
    return steps[(remainders <= precision * (1 + gaps / gaps[0])).all(1)].max(initial=0)


def _spread_near(line: RoughLine, x: np.ndarray, y: np.ndarray, distance: float) -> float:
    """The sd about least squares of the points within `distance` of a line."""
    near = line.residuals(x, y) <= distance
    design = np.column_stack([np.ones(near.sum()), x[near]])
    return float(np.std(y[near] - design @ np.linalg.lstsq(design, y[near])[0]))


def _tie_step(x: np.ndarray, y: np.ndarray) -> float:
    """For y's most common value, such as a zero or a limit: the distance that holds as many others.

    If those lie close to a sloping line, the ties are its outliers, and must not blur it.
    """
    values, counts = np.unique(y, return_counts=True)
    rest = y != values[counts.argmax()]
    if counts.max() < max(3, _MANY * len(y)) or not rest.any():
        return 0.0
    distances = np.sort(np.abs(y[rest] - values[counts.argmax()]))
    step, line = distances[min(counts.max(), len(distances) // 2)], rough_line(x[rest], y[rest])
    return min(step, line.noise) if line.slope else step


def floor(
    line: RoughLine, x: np.ndarray, y: np.ndarray, rounding: float, precision: float
) -> float:
    """The sd of rounding to y's step, but no more than the points near the line show.

    Args:
        rounding: That sd for a step of 1.
        precision: The size of a residual that floating point alone could make.
    """
    step = max(_step(x, y, precision), _tie_step(x, y))
    rounded = min(rounding * step, _spread_near(line, x, y, _NEAR * step + precision))
    least = _CHANCE * line.noise / _MEDIAN_SD if line.noise > precision else _NOISELESS
    return max(rounded, least)
