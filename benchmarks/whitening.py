"""Fixed coordinates, written by hand, for the long runs of targets that no named form suits.

Given the other parameters, a latent block x is about Normal with precision P = L L' and mean
P^-1 h. The sampler moves z, where x = L'^-1 (L^-1 h + z). Under a normal likelihood that is exact,
and amounts to integrating x out. Otherwise it affects only how quickly the chains mix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

import jaxfit
from jaxfit.catalogue.gaussian import matern
from jaxfit.core.bijectors import Values

_WINDOW = 21  # Days over which squared returns are averaged, for a rough log variance.


@dataclass(frozen=True)
class Dense(jaxfit.Bijector):
    """`gaussian` gives P and h, perhaps with a leading axis of independent blocks."""

    name: str
    gaussian: Callable[[Values, Any], tuple[Array, Array]]

    def _factor(self, values: Values, data: Any) -> tuple[Array, Array]:
        precision, h = self.gaussian(values, data)
        root = jnp.linalg.cholesky(precision)
        return root, solve_triangular(root, h[..., None], lower=True)

    def forward(self, values: Values, data: Any) -> tuple[Values, Array]:
        root, centre = self._factor(values, data)
        x = solve_triangular(root.mT, centre + values[self.name][..., None])[..., 0]
        return values | {self.name: x}, -jnp.log(jnp.linalg.diagonal(root)).sum()

    def inverse(self, values: Values, data: Any) -> Values:
        root, centre = self._factor(values, data)
        return values | {self.name: (root.mT @ values[self.name][..., None] - centre)[..., 0]}


@dataclass(frozen=True)
class Tridiagonal(jaxfit.Bijector):
    """`gaussian` gives P's diagonal, the one number beside it, and h."""

    name: str
    gaussian: Callable[[Values, Any], tuple[Array, Array, Array]]

    def _factor(self, values: Values, data: Any) -> tuple[Array, Array, Array]:
        """L's diagonal, what lies under that, and L^-1 h."""
        diagonal, beside, h = self.gaussian(values, data)

        def eliminate(last: tuple[Array, Array], row: tuple[Array, Array]) -> Any:
            pivot = jnp.sqrt(row[0] - last[0] ** 2)
            under, centre = beside / pivot, (row[1] - last[0] * last[1]) / pivot
            return (under, centre), (pivot, under, centre)

        return jax.lax.scan(eliminate, (0.0, 0.0), (diagonal, h))[1]

    def forward(self, values: Values, data: Any) -> tuple[Values, Array]:
        pivots, under, centre = self._factor(values, data)
        rows = (centre + values[self.name]) / pivots, under / pivots
        _, x = jax.lax.scan(lambda x, row: (row[0] - row[1] * x,) * 2, 0.0, rows, reverse=True)
        return values | {self.name: x}, -jnp.log(pivots).sum()

    def inverse(self, values: Values, data: Any) -> Values:
        (pivots, under, centre), x = self._factor(values, data), values[self.name]
        return values | {self.name: pivots * x + under * jnp.append(x[1:], 0) - centre}


def _horseshoe(p: Values, data: Any) -> tuple[Array, Array]:
    x, noise = data["x"], p["sigma"] ** 2
    return jnp.diag((p["tau"] * p["lam"]) ** -2) + x.T @ x / noise, data["y"] @ x / noise


def _slopes(p: Values, data: Any) -> tuple[Array, Array]:
    inverse = solve_triangular(p["tau"][:, None] * p["root"], jnp.eye(2), lower=True)
    prior, design = inverse.T @ inverse, jnp.stack([jnp.ones_like(data["x"]), data["x"]], 1)

    def by_subject(rows: Array) -> Array:
        return jax.ops.segment_sum(rows, data["subject"], len(p["line"])) / p["sigma"] ** 2

    precision = prior[None] + by_subject(design[:, :, None] * design[:, None])
    return precision, (prior @ p["mu"])[None] + by_subject(design * data["y"][:, None])


def _counts(y: Array) -> tuple[Array, Array]:
    """The precision and information of each Poisson count about its log rate."""
    rate = y + 0.5
    return rate, rate * jnp.log(rate) - 0.5


def _process(p: Values, data: Any) -> tuple[Array, Array]:
    precision, h = _counts(data["y"])
    return jnp.linalg.inv(matern(p, data["x"])) + jnp.diag(precision), h


def _with_ends(size: int, inside: Any, ends: Any) -> Array:
    return jnp.concatenate([jnp.full(1, ends), jnp.full(size - 2, inside), jnp.full(1, ends)])


def _walk(p: Values, data: Any) -> tuple[Array, Array, Array]:
    (precision, h), step = _counts(data["y"]), p["sigma"] ** -2
    return _with_ends(len(h), 2, 1) * step + precision, -step, h


def _volatility(p: Values, data: Any) -> tuple[Array, Array, Array]:
    """Each return has a Fisher information of 1/2, and its score is taken at the rough path."""
    squares, phi, step = data["y"] ** 2, p["phi"], p["sigma"] ** -2
    sums, days = (jnp.convolve(v, jnp.ones(_WINDOW), "same") for v in (squares, squares**0))
    h = (jnp.log(sums / days) + squares * days / sums - 1) / 2
    pull = _with_ends(len(h), (1 - phi) ** 2, 1 - phi) * step * p["mu"]
    return _with_ends(len(h), 1 + phi**2, 1.0) * step + 0.5, -phi * step, h + pull


BY_HAND = {
    "horseshoe": Dense("beta", _horseshoe),
    "varying_slopes": Dense("line", _slopes),
    "random_walk": Tridiagonal("level", _walk),
    "gaussian_process": Dense("f", _process),
    "stochastic_volatility": Tridiagonal("h", _volatility),
}
