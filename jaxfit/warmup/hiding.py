"""Whether a ridge has mass that the chains would miss."""

from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.modes.ridge import Ridge
from jaxfit.warmup.metrics import whitened
from jaxfit.warmup.vantage import Vantage, converted


@dataclass(frozen=True)
class Hiding:
    """Three tests, from the cheapest on. Mass is hidden only if none of them accounts for it.

    A density that is log-concave hides nothing. Nor does one that warm-up's coordinates make about
    normal, as they do a heavy tail. Nor does a region that the chains often enter and leave.

    Attributes:
        least_mass: The share from which hidden mass matters.
        barrier: No coordinates make up for a valley this deep in the log-density.
        highest, steepest: Nor for a place where the log of the density over the fitted normal's is
            higher than this, or changes by more in a standard deviation.
        fewest_crossings, crossing_share: What counts as often: so many times, and this share of
            what independent draws would show.
    """

    least_mass: float = 0.004
    barrier: float = 3.0
    highest: float = 8.0
    steepest: float = 5.0
    fewest_crossings: int = 10
    crossing_share: float = 0.25

    def __call__(self, chains: Chains, vantage: Vantage, ridge: Ridge) -> bool:
        shares, origin = ridge.shares(), vantage.summit[ridge.axis]
        if not shares @ ridge.hidden(origin) > self.least_mass:
            return False
        modes = ridge.modes(self.barrier)
        region = (modes != modes[ridge.nearest(origin)]) | ~self._fitted(chains, vantage, ridge)
        if not (mass := shares @ region) > self.least_mass:
            return False
        t = vantage.draws[..., vantage.terrain.coordinates[ridge.axis]]
        crossed = np.diff(region[ridge.nearest(t)])
        often = self.crossing_share * 2 * mass * (1 - mass) * crossed.size
        return bool(crossed.sum() < max(self.fewest_crossings, often))

    def _fitted(self, chains: Chains, vantage: Vantage, ridge: Ridge) -> np.ndarray:
        """The nodes that the normal distribution which warm-up has fitted accounts for."""
        z = converted(vantage.terrain.whole(ridge.points), vantage.chains, chains)
        white = whitened(chains.metric, z - chains.metric.mean)
        energy = np.einsum("nd,nd->n", white, white) / 2
        excess = chains.evaluate(z)[0] + energy
        low = excess < excess[np.nan_to_num(energy, nan=np.inf).argmin()] + self.highest
        distances = np.linalg.norm(np.diff(white, axis=0), axis=1)
        return low & np.append(np.abs(np.diff(excess)) < self.steepest * distances, True)
