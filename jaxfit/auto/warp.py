"""Makes skewed and heavy-tailed margins, such as that of a log scale, standard normal."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit.auto.layer import Evidence, Layer, gather, scatter
from jaxfit.core.bijectors import Values

_MIN_SLOPE = 0.05  # In standard deviations. It keeps either tail from going flat.
_PENALTY = 2.0  # For each term, in units of the noise that one term can fit.
_QUANTILES = 25
_NEWTON_STEPS, _NEWTON_TOLERANCE = 100, 1e-5
# The offset, with each choice of one or more of the three functions.
_SUBSETS = np.array([(1, *terms) for terms in np.ndindex(2, 2, 2) if any(terms)], bool)


def _basis(z: Any, xp: Any) -> tuple[list[Any], list[Any]]:
    """Three increasing functions of `z`, and their slopes: 1, and a smooth ramp to each side.

    A ramp's integral turns a normal tail into an exponential one. The left one alone is very
    nearly the quantile function of the log of a half-normal.
    """
    root = xp.sqrt(z**2 + 4)
    right, left = (root + z) / 2, (root - z) / 2
    log_right = xp.log(right)
    return [z, log_right + (right**2 - 1) / 2, log_right - (left**2 - 1) / 2], [1, right, left]


@dataclass(frozen=True, eq=False, repr=False)
class Warp(Layer):
    """An increasing map of each element: a median plus a positive sum of `_basis`."""

    names: tuple[str, ...]
    median: np.ndarray
    weights: np.ndarray  # (3, elements)

    @classmethod
    def initial(cls, names: tuple[str, ...], sizes: dict[str, int]) -> Self:
        """The identity."""
        size = sum(sizes[name] for name in names)
        return cls(names, np.zeros(size), np.outer([1.0, 0.0, 0.0], np.ones(size)))

    def __repr__(self) -> str:
        return f"Warp({', '.join(map(repr, self.names))})"

    @property
    def moved(self) -> tuple[str, ...]:
        return self.names

    def _value_and_slope(self, z: Array) -> tuple[Any, Any]:
        value, slope = (
            sum(weight * term for weight, term in zip(self.weights, terms, strict=True))
            for terms in _basis(z, jnp)
        )
        return self.median + value, slope

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        value, slope = self._value_and_slope(gather(values, self.names))
        return scatter(values, self.names, value), jnp.sum(jnp.log(slope))

    def inverse(self, values: Values, data: Any) -> Values:
        # The map is concave and then convex, so Newton's method converges from anywhere.
        def newton(z: Array, goal: Array) -> Array:
            value, slope = self._value_and_slope(z)
            return z - (value - goal) / slope

        goal = gather(values, self.names)
        _, z, _ = jax.lax.while_loop(
            lambda s: (s[0] < _NEWTON_STEPS) & jnp.any(jnp.abs(s[1] - s[2]) > _NEWTON_TOLERANCE),
            lambda s: (s[0] + 1, newton(s[1], jax.lax.stop_gradient(goal)), s[1]),
            (0, jnp.zeros_like(goal), jnp.ones_like(goal)),
        )
        return scatter(values, self.names, newton(z, goal))

    def statistics(self, values: Values, data: Any) -> tuple[()]:
        return ()

    def fit(self, evidence: Evidence) -> Self:
        """Matches quantiles, with the fewest ramps that the draws clearly call for."""
        if not evidence.settled:
            return self
        draws = evidence.draws
        n, normal = len(draws), NormalDist()  # SciPy's would add 0.3 s to every process.
        z = np.linspace(-1, 1, _QUANTILES) * normal.inv_cdf(1 - 1 / n)
        ordered = np.sort(draws, axis=0)
        quantiles = ordered[np.clip([round(normal.cdf(at) * (n + 1)) for at in z], 1, n) - 1].T
        centre, spread = quantiles[:, len(z) // 2], ordered.std(0)
        spread = np.where(spread > 0, spread, self.weights.sum(0))
        best = _match_quantiles(z, (quantiles - centre[:, None]) / spread[:, None], _PENALTY / n)
        return replace(self, median=centre + spread * best[:, 0], weights=spread * best[:, 1:].T)


def _match_quantiles(z: np.ndarray, quantiles: np.ndarray, penalty: float) -> np.ndarray:
    """For each row of `quantiles`, an offset and three weights that are not negative."""
    # Errors count in units of z, and less in the tails, where a quantile is poorly known.
    smooth = np.exp(-((z[:, None] - z) ** 2))
    slope = np.gradient(quantiles, z, axis=1) @ (smooth / smooth.sum(0)) + _MIN_SLOPE
    trust = np.exp(-(z**2) / 4)
    weight = trust / trust.sum() / slope**2

    design, rest = np.column_stack([np.ones_like(z), *_basis(z, np)[0]]), quantiles - _MIN_SLOPE * z
    # A term that is left out has a row of the identity, and so a weight of zero.
    gram = np.tensordot(weight, design[:, :, None] * design[:, None], 1)[:, None]
    gram = np.where(_SUBSETS[:, :, None] & _SUBSETS[:, None], gram, np.eye(4))
    moments = ((weight * rest) @ design)[:, None] * _SUBSETS
    fitted = np.linalg.solve(gram, moments[..., None])[..., 0]
    loss = np.einsum("eq,esq->es", weight, (rest[:, None] - fitted @ design.T) ** 2)
    loss += penalty * (_SUBSETS.sum(1) + _SUBSETS[:, 2:].any(1))
    loss = np.where((fitted[..., 1:] >= 0).all(2) & np.isfinite(loss), loss, np.inf)
    best = fitted[np.arange(len(loss)), loss.argmin(1)]
    return np.where(np.isfinite(loss.min(1))[:, None], best, 0.0) + np.array([0, _MIN_SLOPE, 0, 0])
