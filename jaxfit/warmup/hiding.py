"""Whether a ridge has mass that the chains would miss."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.modes.ridge import Ridge
from jaxfit.warmup.metrics import whitened
from jaxfit.warmup.vantage import Vantage, converted


class Region(NamedTuple):
    """An interval along one of the terrain's axes, with its highest point and its mass."""

    axis: int
    low: float
    high: float
    peak: np.ndarray
    mass: float


@dataclass(frozen=True)
class Hiding:
    """Two tests, of which the first costs no evaluation.

    A density that is log-concave hides nothing. Nor does one that warm-up's coordinates make about
    normal, as they do a heavy tail.

    Attributes:
        least_mass: The share from which hidden mass matters.
        barrier: No coordinates make up for a valley this deep in the log-density.
        highest, steepest: Nor for a place where the log of the density over the fitted normal's is
            higher than this, or changes by more in a standard deviation.
    """

    least_mass: float = 0.004
    barrier: float = 3.0
    highest: float = 8.0
    steepest: float = 5.0

    def __call__(self, chains: Chains, vantage: Vantage, ridge: Ridge) -> bool:
        shares = ridge.shares()
        if not shares @ ridge.hidden(vantage.summit[ridge.axis]) > self.least_mass:
            return False
        return bool(shares @ self._unfitted(chains, vantage, ridge) > self.least_mass)

    def regions(self, chains: Chains, vantage: Vantage, ridge: Ridge) -> list[Region]:
        """The stretches of a ridge that the chains are in danger of missing."""
        unfitted, shares, regions = self._unfitted(chains, vantage, ridge), ridge.shares(), []
        edges = np.flatnonzero(np.diff(unfitted * (1 + ridge.modes(self.barrier)))) + 1
        for nodes in np.split(np.arange(len(shares)), edges):
            if unfitted[nodes[0]]:
                peak = ridge.points[nodes[ridge.logdensity[nodes].argmax()]]
                low, high = ridge.t[nodes[[0, -1]]]
                regions.append(Region(ridge.axis, low, high, peak, shares[nodes].sum()))
        return regions

    def _unfitted(self, chains: Chains, vantage: Vantage, ridge: Ridge) -> np.ndarray:
        """The nodes for which the normal distribution that warm-up has fitted cannot account."""
        z = converted(vantage.terrain.whole(ridge.points), vantage.chains, chains)
        white = whitened(chains.metric, z - chains.metric.mean)
        energy = np.einsum("nd,nd->n", white, white) / 2
        excess = chains.evaluate(z)[0] + energy
        low = excess < excess[np.nan_to_num(energy, nan=np.inf).argmin()] + self.highest
        distances = np.linalg.norm(np.diff(white, axis=0), axis=1)
        level = np.append(np.abs(np.diff(excess)) < self.steepest * distances, True)
        modes = ridge.modes(self.barrier)
        return ~(low & level & (modes == modes[ridge.nearest(vantage.summit[ridge.axis])]))
