"""Where a parameter lives, and the standard map onto that set from the real line."""

import abc
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs
from jaxfit._engine.pytree import Pytree

Shape = int | tuple[int, ...]


@dataclass(frozen=True, eq=False, init=False)
class Support(Pytree, abc.ABC):
    """A set of arrays of one shape."""

    shape: tuple[int, ...]

    def __init__(self, shape: Shape = ()) -> None:
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        vars(self)["shape"] = tuple(inputs.count("A parameter's size", n, 1) for n in sizes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def free_shape(self) -> tuple[int, ...]:
        """That of the real coordinates, which are fewer where the elements are tied together."""
        return self.shape

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf, np.inf

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(np.asarray(self.bounds[1])).all())

    def _number(self, name: str, value: ArrayLike | None) -> np.ndarray | None:
        """A setting for all elements, or for each."""
        if value is None:
            return None
        array = np.array(value, float)
        if array.shape not in {(), self.shape}:
            raise ValueError(f"{name} must be a scalar or have shape {self.shape}.")
        positive = name == "scale"
        ok = np.isfinite(array) & ((array > 0) | (not positive))
        inputs.require(name, array, ok, "must be positive" if positive else "must be finite")
        return array

    def admit(self, name: str, value: Any) -> Any:
        """`value` as a float array, or an error if it is not in this set."""
        traced = isinstance(value, jax.core.Tracer)
        value = value if traced else inputs.array(name, value).astype(float)
        if value.shape != self.shape:
            raise ValueError(f"{name} must have shape {self.shape}, not {value.shape}.")
        if not traced:
            low, high = self.bounds
            inside = (value > low) & (value < high)
            inputs.require(name, value, inside, f"must lie strictly between {low} and {high}")
        return value

    @abc.abstractmethod
    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        """The value at real coordinates `u`, and the log-determinant of that map."""

    @abc.abstractmethod
    def unconstrain(self, x: Array) -> Array:
        """The real coordinates of `x`, which are not finite outside the support."""


@dataclass(frozen=True, eq=False, init=False)
class Real(Support):
    """Any real numbers: `Real()`, `Real(18)` or `Real((3, 4))`.

    `loc` and `scale` say roughly where the values are, and are no prior. They are sampled as
    (x - loc) / scale, so that extreme units cost nothing.
    """

    loc: np.ndarray | None
    scale: np.ndarray | None

    def __init__(
        self, shape: Shape = (), loc: ArrayLike | None = None, scale: ArrayLike | None = None
    ) -> None:
        super().__init__(shape)
        vars(self).update(loc=self._number("loc", loc), scale=self._number("scale", scale))

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        x, log_det = _stretch(u, self.scale)
        return x if self.loc is None else self.loc + x, log_det

    def unconstrain(self, x: Array) -> Array:
        x = x if self.loc is None else x - self.loc
        return x if self.scale is None else x / self.scale


@dataclass(frozen=True, eq=False, init=False)
class Positive(Support):
    """Positive numbers, sampled as their logarithms, or as those of x / `scale`."""

    scale: np.ndarray | None

    def __init__(self, shape: Shape = (), scale: ArrayLike | None = None) -> None:
        super().__init__(shape)
        vars(self)["scale"] = self._number("scale", scale)

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return 0, np.inf

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        x, log_det = _stretch(jnp.exp(u), self.scale)
        return x, jnp.sum(u) + log_det

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x if self.scale is None else x / self.scale)


def _stretch(u: Array, scale: np.ndarray | None) -> tuple[Array, ArrayLike]:
    if scale is None:
        return u, 0.0
    return scale * u, jnp.sum(jnp.log(scale)) * (u.size // scale.size)


@dataclass(frozen=True, eq=False, init=False)
class Interval(Support):
    """Numbers between two finite bounds, sampled as the log-odds of their position."""

    low: np.ndarray
    high: np.ndarray

    def __init__(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> None:
        super().__init__(shape)
        lower, upper = np.asarray(low, float), np.asarray(high, float)
        if not np.all(np.isfinite(lower) & np.isfinite(upper) & (lower < upper)):
            raise ValueError(f"An Interval needs finite bounds with low < high, not {low}, {high}.")
        vars(self).update(low=self._number("low", lower), high=self._number("high", upper))

    def __repr__(self) -> str:
        return f"Interval({self.low}, {self.high}, shape={self.shape})"

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return self.low, self.high

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        # Measured from the nearer bound, so that neither end loses precision.
        upper = u >= 0
        log_odds = jnp.where(upper, -u, u)
        odds = jnp.exp(log_odds)
        width = self.high - self.low
        gap = width * odds / (1 + odds)
        log_slope = jnp.log(width) + log_odds - 2 * jnp.log1p(odds)
        return jnp.where(upper, self.high - gap, self.low + gap), jnp.sum(log_slope)

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x - self.low) - jnp.log(self.high - x)
