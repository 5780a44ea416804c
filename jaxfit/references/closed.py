"""The targets without data, in closed form."""

from collections.abc import Callable

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit.posterior import Posterior
from jaxfit.references.marginal import Estimate, Marginal, judge


def _normal(sd: float) -> Marginal:
    z = np.linspace(-8, 8, 16_001)
    exact = Estimate(np.zeros(()), np.array(sd), sd * z, scipy.special.ndtr(z))
    return judge("closed form", exact, [exact])


def _mixed(sd: float, grid: np.ndarray, score: Callable[..., np.ndarray], size: tuple) -> Marginal:
    """A variable of mean 0 that is normal given a standard normal z, with `score(value, z)`."""

    def estimate(nodes: int) -> Estimate:
        z = np.linspace(-8, 8, nodes)
        below = np.average(
            scipy.special.ndtr(score(grid[:, None], z)), axis=1, weights=np.exp(-(z**2) / 2)
        )
        tables = (np.broadcast_to(table, (*size, len(grid))) for table in (grid, below))
        return Estimate(np.zeros(size), np.full(size, sd), *tables)

    return judge("closed form, with quadrature for the cdf", estimate(801), [estimate(401)])


def funnel(post: Posterior) -> dict[str, Marginal]:
    grid = 1e-3 * np.sinh(np.linspace(-19, 19, 4001))
    return {
        "v": _normal(3.0),
        "x": _mixed(np.exp(9 / 4), grid, lambda x, z: x / np.exp(1.5 * z), (9,)),
    }


def banana(post: Posterior) -> dict[str, Marginal]:
    grid = np.sinh(np.linspace(-3, 5.5, 4001)) - 2
    return {"x": _normal(10.0), "y": _mixed(19**0.5, grid, lambda y, z: y - 3 * (z**2 - 1), ())}
