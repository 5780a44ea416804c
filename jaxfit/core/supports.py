"""Where a parameter lives, and the standard map onto that set from the real line."""

import abc
import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs
from jaxfit._engine.pytree import Pytree

Shape = int | tuple[int, ...]

ROUNDING = 2e-3  # How far a given value may miss an equation, as one typed with three digits does.


class Support(Pytree, abc.ABC):
    """A set of arrays of one shape, and a map onto it from real coordinates.

    A subclass defines `constrain` and `unconstrain`. It gives `bounds` if it has any, and
    `free_shape` if its elements are tied together. Its floats and arrays are traced. Test it with
    `jaxfit.check`.

    Example:
        class Negative(jaxfit.Support):
            bounds = -math.inf, 0.0

            def constrain(self, u):
                return -jnp.exp(u), jnp.sum(u)

            def unconstrain(self, x):
                return jnp.log(-x)
    """

    shape: tuple[int, ...] = ()

    def __init__(self, shape: Shape = ()) -> None:
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        vars(self)["shape"] = tuple(inputs.count("A parameter's size", n, 1) for n in sizes)

    def __post_init__(self) -> None:
        """For a subclass that is a dataclass."""
        Support.__init__(self, self.shape)

    def __repr__(self) -> str:
        settings = (f"{name}={value}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"

    @abc.abstractmethod
    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        """The value at real coordinates `u`, and log |det| of the map to its `free_elements`."""

    @abc.abstractmethod
    def unconstrain(self, x: Array) -> Array:
        """The real coordinates of `x`, which are not finite outside the bounds."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def free_shape(self) -> tuple[int, ...]:
        """That of the real coordinates, which are fewer where the elements are tied together."""
        return self.shape

    @property
    def free_size(self) -> int:
        return math.prod(self.free_shape)

    def free_elements(self, x: Array) -> Array:
        """The elements of `x` that fix the others. A density is with respect to these.

        By default they are the first ones along the last axis.
        """
        rows = math.prod(self.shape[:-1])
        return x if self.free_size == self.size else x[..., : self.free_size // rows]

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest value of all elements, or of each."""
        return -np.inf, np.inf

    @property
    def is_bounded(self) -> bool:
        """Whether any element has a finite bound, beyond having to be positive."""
        low, high = self.bounds
        return bool(np.any(np.isfinite(high) | (np.isfinite(low) & np.not_equal(low, 0))))

    def admit(self, name: str, value: Any) -> Any:
        """`value` as a float array, or an error if it is not in this set."""
        traced = isinstance(value, jax.core.Tracer)
        value = value if traced else inputs.array(name, value).astype(float)
        if value.shape != self.shape:
            raise ValueError(f"{name} must have shape {self.shape}, not {value.shape}.")
        if not traced:
            self._require_member(name, value)
        return value

    def _require_member(self, name: str, x: np.ndarray) -> None:
        """A member is what the round trip leaves alone."""
        free = self.unconstrain(jnp.asarray(x))
        error, unit = np.abs(self.constrain(free)[0] - x).max(), np.abs(x).max() or 1.0
        if not (np.isfinite(free).all() and error <= ROUNDING * unit):
            raise ValueError(f"{name} must lie inside its support, {self!r}, but is {x}.")


class Elementwise(Support):
    """A support that is no more than its bounds."""

    def _require_member(self, name: str, x: np.ndarray) -> None:
        low, high = self.bounds
        inside = (x > low) & (x < high)
        inputs.require(name, x, inside, f"must lie strictly between {low} and {high}")

    def _setting(self, name: str, value: ArrayLike) -> np.ndarray:
        """One number for all elements, or one for each."""
        array = np.array(value, float)
        if array.shape not in {(), self.shape}:
            raise ValueError(f"{name} must be a scalar or have shape {self.shape}.")
        return array

    def _number(self, name: str, value: ArrayLike | None) -> np.ndarray | None:
        """An optional setting that is finite."""
        if value is None:
            return None
        array, positive = self._setting(name, value), name == "scale"
        ok = np.isfinite(array) & ((array > 0) | (not positive))
        inputs.require(name, array, ok, "must be positive" if positive else "must be finite")
        return array


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Real(Elementwise):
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

    @classmethod
    def behind(cls, support: Support) -> Self:
        """The coordinates of another support. It may have none, as a simplex of one element."""
        coordinates = cls()
        vars(coordinates)["shape"] = tuple(support.free_shape)
        return coordinates

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        x, log_det = _stretch(u, self.scale)
        return x if self.loc is None else self.loc + x, log_det

    def unconstrain(self, x: Array) -> Array:
        x = x if self.loc is None else x - self.loc
        return x if self.scale is None else x / self.scale


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Positive(Elementwise):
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


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Interval(Elementwise):
    """Numbers between two bounds, either of which may be infinite, also for some elements only.

    They are sampled as the log-odds of their position, or as the log of their distance from the
    one finite bound.
    """

    low: np.ndarray
    high: np.ndarray
    _finite: bool  # Static, so that finite bounds pay nothing for the other cases.

    def __init__(self, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> None:
        super().__init__(shape)
        vars(self).update(low=self._setting("low", low), high=self._setting("high", high))
        if not np.all(self.low < self.high):
            raise ValueError(f"An Interval needs bounds with low < high, not {low}, {high}.")
        vars(self)["_finite"] = bool(np.isfinite([*self.low.flat, *self.high.flat]).all())

    def __repr__(self) -> str:
        return f"Interval({self.low}, {self.high}, shape={self.shape})"

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return self.low, self.high

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        x, log_slope = (_between if self._finite else _within)(u, self.low, self.high)
        return x, jnp.sum(log_slope)

    def unconstrain(self, x: Array) -> Array:
        floor, ceiling = jnp.isfinite(self.low), jnp.isfinite(self.high)
        above, below = jnp.where(floor, x - self.low, 1.0), jnp.where(ceiling, self.high - x, 1.0)
        return jnp.where(floor | ceiling, jnp.log(above) - jnp.log(below), x)


def _between(u: Array, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    """The logistic map and its log-slope. Measured from the nearer bound, it loses no precision."""
    upper = u >= 0
    log_odds = jnp.where(upper, -u, u)
    odds = jnp.exp(log_odds)
    width = jnp.subtract(high, low)
    gap = width * odds / (1 + odds)
    log_slope = jnp.log(width) + log_odds - 2 * jnp.log1p(odds)
    return jnp.where(upper, high - gap, low + gap), log_slope


def _within(u: Array, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    """`_between`, for bounds that may be infinite. No infinity may reach a gradient."""
    floor, ceiling = jnp.isfinite(low), jnp.isfinite(high)
    both, one = floor & ceiling, floor ^ ceiling
    inner, log_slope = _between(u, jnp.where(both, low, 0.0), jnp.where(both, high, 1.0))
    log_gap = jnp.where(one, jnp.where(floor, u, -u), 0.0)
    gap = jnp.exp(log_gap)
    outer = jnp.where(one, jnp.where(floor, low + gap, high - gap), u)
    return jnp.where(both, inner, outer), jnp.where(both, log_slope, log_gap)
