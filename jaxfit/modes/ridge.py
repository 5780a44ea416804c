"""The log-density along one coordinate while the others follow, and what its shape says."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfit._engine.config import float_limits

NOWHERE = -1e30  # The log-density outside the support. Differences of it stay finite.
_CLIFF = 1e20  # A fall that only the edge of the support explains.
_RELEVANT = 1e-4  # The share of the mass from which a node is worth resolving.
_MOST_CONCAVE, _MOST_CONVEX = 0.8, 0.1  # The second differences that a resolved cell may have.
_REFINEMENTS, _MOST_NODES = 16, 1024
_NARROWEST = 256  # In units of rounding: a narrower cell is not divided.
_QUARTERS = np.array([0.25, 0.5, 0.75])
_FURTHER = np.array([1.0, 2.0, 4.0, 8.0])  # Beyond an end, in widths of its cell.
_OPTIMISM = 50  # A peak may rise between nodes by this many times its second difference.
_HIDDEN = 3.0  # In log-density, above what a log-concave density could have.
_BARRIER = 1.0  # A dip in the log-density that parts two modes.


class Ridge(NamedTuple):
    """Nodes in order along coordinate `axis`. A cell lies between two neighbours.

    Attributes:
        points: Where the density is highest given that coordinate, as (node, coordinate).
        widths: The density's standard deviation in each coordinate there, given the others.
    """

    axis: int
    points: np.ndarray
    widths: np.ndarray
    logdensity: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return self.points[:, self.axis]

    def nearest(self, t: Any) -> Any:
        """The node that is nearest to each of `t`."""
        return np.searchsorted((self.t[:-1] + self.t[1:]) / 2, t)

    def take(self, nodes: np.ndarray | slice) -> Self:
        return type(self)(self.axis, *(field[nodes] for field in self[1:]))

    def merged(self, other: Self) -> Self:
        fields = map(np.concatenate, zip(self[1:], other[1:], strict=True))
        both = type(self)(self.axis, *fields)
        both = both.take(np.argsort(both.t, kind="stable"))
        return both.take(np.append(True, both._divisible(_NARROWEST / 8)))

    def _divisible(self, roundings: float) -> np.ndarray:
        """The cells that are wider than this many units of rounding."""
        return np.diff(self.t) > roundings * float_limits().eps * np.abs(self.t[1:])

    def at(self, nodes: np.ndarray) -> Self:
        """Interpolated at fractional nodes."""
        return type(self)(self.axis, *(interpolate(field, nodes) for field in self[1:]))

    def profile(self) -> Self:
        """With the heights alone, whatever room the followers have."""
        return self._replace(logdensity=self.logdensity - np.log(self.widths).sum(1))

    def shares(self) -> np.ndarray:
        """Each node's share of the mass, by the trapezoidal rule."""
        t = np.concatenate([self.t[:1], self.t, self.t[-1:]])
        mass = np.exp(self.logdensity - self.logdensity.max()) * (t[2:] - t[:-2])
        return mass / mass.sum()

    def excess(self, origin: float, slopes: np.ndarray) -> np.ndarray:
        """How far each node is above any concave function that fits the cells nearer `origin`."""
        cells, start = np.diff(self.t), min(np.searchsorted(self.t, origin), len(slopes))

        def outward(slopes: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return np.cumsum((slopes - np.minimum.accumulate(slopes)) * cells)

        left = outward(-slopes[:start][::-1], cells[:start][::-1])[::-1]
        return np.concatenate([left, [0], outward(slopes[start:], cells[start:])])

    def hidden(self, origin: float) -> np.ndarray:
        """The nodes with far more density than a log-concave one could have, seen from `origin`.

        A log-concave density falls ever faster, so gradients lead a chain to all of its mass. What
        lies behind a valley, around a spike or in a slab stands above that fall.
        """
        return self.excess(origin, np.diff(self.logdensity) / np.diff(self.t)) > _HIDDEN

    def peaks(self) -> np.ndarray:
        """The nodes that are higher than both of their neighbours, from the highest down."""
        rises = np.diff(self.logdensity)
        peaks = np.flatnonzero((rises[:-1] > 0) & (rises[1:] < 0)) + 1
        return peaks[np.argsort(-self.logdensity[peaks])]

    def _rough_cells(self, shares: np.ndarray) -> np.ndarray:
        """Those that are too wide for the bend at either end, and hold mass or may hide a peak."""
        cells, bends, matters = np.diff(self.t), np.zeros(len(shares)), shares > _RELEVANT
        bends[1:-1] = np.diff(np.diff(self.logdensity) / cells)
        peaks, depth = self.peaks(), self.logdensity.max() - self.logdensity
        rise = -bends[peaks] * cells[peaks]
        matters[peaks] |= (depth[peaks] < _OPTIMISM * rise) & (rise < _CLIFF)
        bends = np.maximum(bends / _MOST_CONVEX, -bends / _MOST_CONCAVE)
        rough = np.maximum(bends[:-1], bends[1:]) * cells > 1
        rough &= self._divisible(_NARROWEST)
        return np.flatnonzero(rough & (matters[:-1] | matters[1:]))

    def refined(self, measure: Callable[["Ridge"], "Ridge"]) -> "Ridge":
        """With more nodes, until every peak is resolved and the mass has died out at both ends.

        Args:
            measure: Corrects nodes that were interpolated.
        """
        ridge: Ridge = self
        for _ in range(_REFINEMENTS):
            shares, last = ridge.shares(), len(ridge.t) - 1
            beyond = np.array([-_FURTHER, last + _FURTHER])[shares[[0, -1]] > _RELEVANT**2]
            nodes = np.append(ridge._rough_cells(shares)[:, None] + _QUARTERS, beyond)
            if not 0 < len(nodes) < _MOST_NODES - last:
                break
            widths = interpolate(ridge.widths, nodes.clip(0, last))
            ridge = ridge.merged(measure(ridge.at(nodes)._replace(widths=widths)))
        return ridge

    def modes(self, barrier: float = _BARRIER) -> np.ndarray:
        """Numbers the nodes by the deep valleys that come before them."""
        labels, height = np.zeros(len(self.t), int), self.logdensity
        peak = valley = 0
        for node in range(len(height)):
            if min(height[peak], height[node]) > height[valley] + barrier:
                labels[valley:] += 1
                peak = valley = node
            elif height[node] > height[peak]:
                peak = valley = node
            elif height[node] < height[valley]:
                valley = node
        return labels


def interpolate(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Linear in the row's index, beyond the ends too."""
    cell = np.clip(at.astype(int), 0, len(rows) - 2)
    fraction = (at - cell).reshape(-1, *[1] * (rows.ndim - 1))
    return (1 - fraction) * rows[cell] + fraction * rows[cell + 1]
