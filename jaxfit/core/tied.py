"""Supports whose elements are tied together along the last axis. Earlier axes are a batch.

Each map takes the origin to the middle of its set, in arithmetic that fits in one XLA kernel.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs
from jaxfit.core.supports import ROUNDING, Shape, Support
from jaxfit.densities import softplus


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Tied(Support):
    """A support that has no scalars."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        if not self.shape:
            kind = type(self).__name__
            raise ValueError(f"{kind} needs a size, as in {kind}(3).")


def _require_near(name: str, found: np.ndarray, wanted: float, unit: ArrayLike = 1.0) -> None:
    near = np.abs(found - wanted) <= np.multiply(ROUNDING, unit)
    inputs.require(name, found, near, f"must be {wanted}")


class SumToZero(Tied):
    """Vectors that sum to zero, such as the effects of a factor beside an intercept.

    The map is a reflection, which keeps lengths and angles. So independent normals on all
    elements are independent normals in the real coordinates.
    """

    @property
    def free_shape(self) -> tuple[int, ...]:
        return *self.shape[:-1], self.shape[-1] - 1

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        size = self.shape[-1]
        last = -jnp.sum(u, -1, keepdims=True) / math.sqrt(size)
        x = jnp.concatenate([u + last / (math.sqrt(size) + 1), last], -1)
        return x, -math.prod(self.shape[:-1]) * math.log(size) / 2

    def unconstrain(self, x: Array) -> Array:
        x = x - jnp.mean(x, -1, keepdims=True)
        return x[..., :-1] - x[..., -1:] / (math.sqrt(self.shape[-1]) + 1)

    def _require_member(self, name: str, x: np.ndarray) -> None:
        inputs.require(name, x, np.isfinite(x), "must be finite")
        _require_near(f"The sum of {name}", x.sum(-1), 0, np.linalg.norm(x, axis=-1))


class Simplex(Tied):
    """Positive vectors that sum to one, sampled as each element's log-odds against the later ones.

    Under any Dirichlet distribution these are independent, however uneven the shares are.
    """

    @property
    def free_shape(self) -> tuple[int, ...]:
        return *self.shape[:-1], self.shape[-1] - 1

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return 0, 1

    @property
    def _even(self) -> np.ndarray:
        """The log-odds of equal shares."""
        return np.broadcast_to(-np.log(np.arange(self.shape[-1] - 1, 0, -1)), self.free_shape)

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        log_odds, zero = self._even + u, jnp.zeros((*self.shape[:-1], 1))
        log_rest = jnp.cumsum(-softplus(log_odds), -1)  # Of what is left after each element.
        last = jnp.concatenate([zero, log_rest], -1)[..., -1:]
        logs = jnp.concatenate([log_odds + log_rest, last], -1)
        return jnp.exp(logs), jnp.sum(logs)

    def unconstrain(self, x: Array) -> Array:
        rest = jax.lax.cumsum(x, x.ndim - 1, reverse=True)[..., 1:]
        return jnp.log(x[..., :-1]) - jnp.log(rest) - self._even

    def _require_member(self, name: str, x: np.ndarray) -> None:
        inputs.require(name, x, x > 0, "must be positive")
        _require_near(f"The sum of {name}", x.sum(-1), 1)


class Ordered(Tied):
    """Increasing vectors, sampled as their middle element and the logarithms of their gaps.

    The data say least about the outer elements, as with the cutpoints of rare categories. Measured
    from the middle, no other element depends on those.
    """

    @property
    def _middle(self) -> int:
        return (self.shape[-1] - 1) // 2

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        lower, middle, upper = jnp.split(u, [self._middle, self._middle + 1], -1)
        below = jax.lax.cumsum(jnp.exp(lower), u.ndim - 1, reverse=True)
        x = jnp.concatenate([middle - below, middle, middle + jnp.cumsum(jnp.exp(upper), -1)], -1)
        return x, jnp.sum(lower) + jnp.sum(upper)

    def unconstrain(self, x: Array) -> Array:
        lower, upper = jnp.split(jnp.log(jnp.diff(x)), [self._middle], -1)
        return jnp.concatenate([lower, x[..., self._middle, None], upper], -1)

    def _require_member(self, name: str, x: np.ndarray) -> None:
        inputs.require(name, x, np.isfinite(x), "must be finite")
        inputs.require(name, x, np.diff(x, prepend=-np.inf) > 0, "must increase strictly")


class CorrelationCholesky(Tied):
    """Lower Cholesky factors L of correlation matrices L L'. `CorrelationCholesky(5)` is 5 by 5.

    They are sampled as the Fisher transforms of their partial correlations, which are independent
    under an LKJ prior. With z = tanh(v), L[i, j] = z[i, j] prod_{k < j} sqrt(1 - z[i, k]^2).
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        vars(self)["shape"] = *self.shape, self.shape[-1]

    @property
    def free_shape(self) -> tuple[int, ...]:
        return *self.shape[:-2], math.comb(self.shape[-1], 2)

    def free_elements(self, x: Array) -> Array:
        return x[..., *np.tril_indices(self.shape[-1], -1)]

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return -1, 1

    @property
    def _units(self) -> np.ndarray:
        """About the spread of each v under a uniform prior, so that no start is near singular."""
        size = self.shape[-1]
        return np.broadcast_to((size - 1 - np.tril_indices(size, -1)[1]) ** -0.5, self.free_shape)

    def _below(self, elements: Array) -> Array:
        """Matrices with these below the diagonal, and zeros elsewhere."""
        places = np.tril_indices(self.shape[-1], -1)
        return jnp.zeros(self.shape).at[..., *places].set(elements, unique_indices=True)

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        v = u * self._units
        log_sech = math.log(2) + v - softplus(2 * v)
        steps = self._below(log_sech)
        log_length = jnp.cumsum(steps, -1) - steps  # Of the part of the row from here on.
        z = self._below(jnp.tanh(v)) + np.broadcast_to(np.eye(self.shape[-1]), self.shape)
        # Each sech is squared in its own element's slope, and scales the later ones in its row.
        rows, columns = np.tril_indices(self.shape[-1], -1)
        powers = np.broadcast_to(rows - columns + 1.0, self.free_shape)
        return z * jnp.exp(log_length), jnp.sum(powers * log_sech) + np.log(self._units).sum()

    def unconstrain(self, x: Array) -> Array:
        squares = jax.lax.cumsum(jnp.tril(x) ** 2, x.ndim - 1, reverse=True)
        rest = jnp.sqrt(self.free_elements(jnp.roll(squares, -1, -1)))
        return jnp.arcsinh(self.free_elements(x) / rest) / self._units

    def _require_member(self, name: str, x: np.ndarray) -> None:
        inputs.require(name, x, np.abs(np.triu(x, 1)) <= ROUNDING, "must be 0 above its diagonal")
        diagonal = np.diagonal(x, axis1=-2, axis2=-1)
        inputs.require(f"The diagonal of {name}", diagonal, diagonal > 0, "must be positive")
        _require_near(f"The length of each row of {name}", np.linalg.norm(x, axis=-1), 1)
