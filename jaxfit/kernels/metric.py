"""The metric: the affine map that whitens a posterior, and kernels that run under it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.kernels.base import Density, Info, Kernel, State, select

CHUNK = 4  # Directions applied at a time.


class Metric(NamedTuple):
    """x = mean + L z, with L = diag(scale) (I + sum_k (stretch_k - 1) u_k u_k').

    L L' is the inverse mass matrix. The shapes depend on a capacity alone, so another rank
    compiles nothing. A diagonal metric has capacity 0, and a dense one a direction for each
    dimension.
    """

    mean: Any
    scale: Any
    directions: Any  # The orthonormal u_k, as (capacity, dim).
    stretch: Any  # (capacity,)
    rank: Any  # The stretch is 1 from this direction on.
    least_stretch: Any  # A fit leaves out the directions that it would stretch by less.

    @classmethod
    def identity(cls, dim: int, capacity: int = 0, least_stretch: float = 1.0) -> Self:
        padded = -(-capacity // CHUNK) * CHUNK
        directions, stretch = np.zeros((padded, dim)), np.ones(padded)
        return cls(np.zeros(dim), np.ones(dim), directions, stretch, np.array(0), least_stretch)

    def diagonal(self, mean: np.ndarray, scale: np.ndarray) -> Self:
        """A metric of the same capacity that stretches no direction."""
        blank = self.identity(len(scale), len(self.stretch), self.least_stretch)
        return blank._replace(mean=mean, scale=scale)

    def _stretched(self, v: Array, stretch: Array) -> Array:
        if not len(stretch):
            return v
        directions, gain = (
            self.directions.reshape(-1, CHUNK, len(v)),
            stretch.reshape(-1, CHUNK) - 1,
        )

        def add(k: Array, v: Array) -> Array:
            along = gain[k] * (directions[k] * v[None]).sum(1)
            return v + sum(along[j] * directions[k, j] for j in range(CHUNK))

        return jax.lax.fori_loop(0, -(-self.rank // CHUNK), add, v)

    def colour(self, z: Array) -> Array:
        """L z."""
        return self.scale * self._stretched(z, self.stretch)

    def whiten(self, x: Array) -> Array:
        """The inverse of `colour`."""
        return self._stretched(x / self.scale, 1 / self.stretch)

    def whiten_gradient(self, gradient: Array) -> Array:
        """L' g."""
        return self._stretched(self.scale * gradient, self.stretch)

    def colour_gradient(self, gradient: Array) -> Array:
        """The inverse of `whiten_gradient`."""
        return self._stretched(gradient, 1 / self.stretch) / self.scale

    def whiten_density(self, density: Density) -> Density:
        """The density of z."""

        def value_and_grad(z: Array) -> tuple[Array, Array]:
            logdensity, gradient = density.value_and_grad(self.mean + self.colour(z))
            return logdensity, self.whiten_gradient(gradient)

        return Density(value_and_grad)


class Whitened(Kernel):
    """A kernel under a metric. It takes and returns states in the posterior's own coordinates."""

    def __init__(self, kernel: Kernel, metric: Metric) -> None:
        self.kernel, self.metric = kernel, metric

    def _given(self, state: State, density: Density) -> tuple[State, Density]:
        metric = self.metric
        if self.kernel.applies_metric:
            return state, Density(density.value_and_grad, metric)
        z, gradient = metric.whiten(state.position - metric.mean), state.gradient
        white = state.at(z, state.logdensity, metric.whiten_gradient(gradient))
        return white, metric.whiten_density(density)

    def init(self, key: Array, state: State, density: Density) -> Any:
        return self.kernel.init(key, *self._given(state, density))

    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        start, density = self._given(state, density)
        end, info = self.kernel.step(key, start, density, step_size)
        if self.kernel.applies_metric:
            return end, info
        stayed = jnp.all(end.position == start.position)  # Rounding must not move it then.
        x = select(stayed, state.position, self.metric.mean + self.metric.colour(end.position))
        return end.at(x, end.logdensity, self.metric.colour_gradient(end.gradient)), info
