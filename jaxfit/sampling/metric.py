"""The metric: a scale for each coordinate and a stretch along a few directions."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxfit._engine.linalg import fisher_covariance

_CHUNK = 4  # Directions applied at a time.
_CUTOFF = 1.25  # A low-rank metric leaves out directions stretched by less than this.


class Metric(NamedTuple):
    """The inverse mass matrix L L', with L = diag(scale) (I + sum_k (stretch_k - 1) u_k u_k').

    Its shapes depend on a capacity alone, so another rank compiles nothing. Diagonal metrics
    have capacity 0, and dense ones as many directions as dimensions.
    """

    scale: Any
    directions: Any  # (capacity, dim), orthonormal
    stretch: Any  # (capacity,)
    rank: Any  # The stretch is 1 from this direction on.

    @classmethod
    def identity(cls, dim: int, capacity: int) -> Self:
        padded = -(-capacity // _CHUNK) * _CHUNK
        return cls(np.ones(dim), np.zeros((padded, dim)), np.ones(padded), np.array(0))

    def _stretched(self, v: Array) -> Array:
        if not len(self.stretch):
            return v
        directions = self.directions.reshape(-1, _CHUNK, len(v))
        gain = self.stretch.reshape(-1, _CHUNK) - 1

        def add(k: Array, v: Array) -> Array:
            along = gain[k] * (directions[k] * v[None]).sum(1)
            return v + sum(along[j] * directions[k, j] for j in range(_CHUNK))

        return jax.lax.fori_loop(0, -(-self.rank // _CHUNK), add, v)

    def velocity(self, momentum: Array) -> Array:
        """L p, for a momentum with a standard normal distribution."""
        return self.scale * self._stretched(momentum)

    def whiten(self, x: Array) -> Array:
        """The inverse of `velocity`."""
        return self._replace(stretch=1 / self.stretch)._stretched(x / self.scale)

    def force(self, gradient: Array) -> Array:
        """L' g: a gradient, in the momentum's coordinates."""
        return self._stretched(self.scale * gradient)


def _within_chains(values: np.ndarray) -> np.ndarray:
    """Deviations from each chain's own mean, so that chains apart do not inflate the metric."""
    return (values - values.mean(1, keepdims=True)).reshape(-1, values.shape[-1])


def _usable(scale: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scale) & (scale > 0), scale, fallback)


def from_variances(previous: Metric, draws: np.ndarray) -> Metric:
    """The standard diagonal metric, from draws with axes (chain, draw, coordinate).

    Like Stan's it is shrunk by five pseudo-draws, but towards the previous metric, which keeps
    it free of the parameters' units.
    """
    deviations = _within_chains(draws)
    squares = np.einsum("nd,nd->d", deviations, deviations) + 5e-3 * previous.scale**2
    return previous._replace(
        scale=_usable(np.sqrt(squares / (len(deviations) + 5)), previous.scale)
    )


def _subspace(rows: np.ndarray, size: int) -> np.ndarray:
    """An orthonormal basis for about the leading `size` principal directions, as columns."""
    basis = rows[np.linspace(0, len(rows) - 1, size).astype(int)].T
    for _ in range(2):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return basis


def _search_space(x: np.ndarray, g: np.ndarray, size: int) -> np.ndarray:
    """Where to look for stretches: x + g shows mild ones, and x and g pin down extreme ones."""
    extreme = max(1, size // 4)
    parts = _subspace(x + g, size), _subspace(x, extreme), _subspace(g, extreme)
    return np.linalg.qr(np.hstack(parts))[0]


def from_scores(
    previous: Metric, draws: np.ndarray, scores: np.ndarray, *, dense: bool = False
) -> Metric:
    """The metric under which draws and their gradients look most like a standard normal's.

    It minimises the Fisher divergence, as nutpie's does, and is exact for a normal posterior
    from few draws.
    """
    x, g = _within_chains(draws), _within_chains(scores)
    (n, dim), capacity = x.shape, len(previous.stretch)
    with np.errstate(all="ignore"):
        scale = (np.einsum("nd,nd->d", x, x) / np.einsum("nd,nd->d", g, g)) ** 0.25
    metric = Metric.identity(dim, capacity)._replace(scale=_usable(scale, previous.scale))
    size = min(dim, capacity, n // 4)
    if size < 2 or not np.all(metric.scale == scale):
        return metric

    x, g = x / metric.scale, g * metric.scale
    if not dense and np.sum((x + g) ** 2) / n < (_CUTOFF - 1 / _CUTOFF) ** 2:
        return metric  # No direction can be stretched by as much as the cutoff.
    basis = np.eye(dim) if dim <= min(2 * size, n // 4) else _search_space(x, g, size)
    variances, vectors = np.linalg.eigh(fisher_covariance(x @ basis, g @ basis))
    stretch = np.sqrt(np.maximum(variances, 1e-15 * variances[-1]))

    # One wide direction inflates every coordinate's scale. Undo that for the other directions.
    if basis.shape[1] < dim:
        rest_x, rest_g = (v - v @ basis @ basis.T for v in (x, g))
        common = _usable((np.vdot(rest_x, rest_x) / np.vdot(rest_g, rest_g)) ** 0.25, np.ones(()))
    else:
        common = np.median(stretch)
    return _assemble(metric.scale * common, basis @ vectors, stretch / common, capacity, dense)


def from_covariance(previous: Metric, covariance: np.ndarray) -> Metric:
    """The metric nearest to a covariance, with the capacity of `previous`."""
    scale = np.sqrt(np.diag(covariance))
    variances, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    stretch = np.sqrt(np.maximum(variances, 1e-15))
    return _assemble(scale, vectors, stretch, len(previous.stretch), dense=False)


def _assemble(
    scale: np.ndarray, directions: np.ndarray, stretch: np.ndarray, capacity: int, dense: bool
) -> Metric:
    """Keeps the columns of `directions` that are stretched most."""
    metric, strength = Metric.identity(len(scale), capacity), np.abs(np.log(stretch))
    needed = min(capacity, len(stretch) if dense else np.sum(strength > np.log(_CUTOFF)))
    kept = np.argsort(-strength)[: -(-needed // _CHUNK) * _CHUNK]
    metric.directions[: len(kept)] = directions[:, kept].T
    metric.stretch[: len(kept)] = stretch[kept]
    return metric._replace(scale=scale, rank=np.array(len(kept)))


class Misfit(NamedTuple):
    """How far some draws are from a standard normal's, under a metric."""

    shape: float = np.inf  # The Fisher divergence.
    drift: float = np.inf  # The largest mean gradient, which is near 0 once the chains settle.


def misfit(metric: Metric, draws: np.ndarray, scores: np.ndarray) -> Misfit:
    directions, stretch = metric.directions[: metric.rank], metric.stretch[: metric.rank]

    def stretched(v: np.ndarray, by: np.ndarray) -> np.ndarray:
        return v + (v @ directions.T * (by - 1)) @ directions

    x, g = _within_chains(draws) / metric.scale, _within_chains(scores) * metric.scale
    residual = stretched(x, 1 / stretch) + stretched(g, stretch)
    drift = stretched(scores.mean((0, 1)) * metric.scale, stretch)
    result = Misfit(np.vdot(residual, residual) / len(x), np.abs(drift).max())
    return result if np.isfinite(result).all() else Misfit()
