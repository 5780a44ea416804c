"""Estimates of the metric, from draws with axes (chain, draw, coordinate)."""

from typing import NamedTuple

import numpy as np

from jaxfit._engine.linalg import fisher_covariance
from jaxfit.kernels.metric import CHUNK, Metric

_DRAWS_PER_DIRECTION = 4  # A low-rank metric estimates no more directions than this allows.
_PSEUDO_DRAWS, _SHRINKAGE = 5, 1e-3  # Stan's regularisation of the variances.
_POWER_STEPS = 2  # Of subspace iteration.
_EXTREME_SHARE = 1 / 4  # Of the capacity: how many directions draws and gradients each add.
_LEAST_VARIANCE = 1e-15  # As a share of the largest.
_LEAST_SPREAD = 1e-6  # A direction in which neither draws nor gradients vary adds no volume.


def within_chains(values: np.ndarray) -> np.ndarray:
    """Deviations from each chain's own mean, so that chains apart do not inflate the metric."""
    return (values - values.mean(1, keepdims=True)).reshape(-1, values.shape[-1])


def _usable(scale: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(scale) & (scale > 0), scale, fallback)


def from_variances(previous: Metric, draws: np.ndarray) -> Metric:
    """The standard diagonal metric.

    Like Stan's it is shrunk by five pseudo-draws, but towards the previous metric, which keeps
    it free of the parameters' units.
    """
    deviations = within_chains(draws)
    squares = np.einsum("nd,nd->d", deviations, deviations)
    squares += _PSEUDO_DRAWS * _SHRINKAGE * previous.scale**2
    scale = np.sqrt(squares / (len(deviations) + _PSEUDO_DRAWS))
    return previous.diagonal(draws.mean((0, 1)), _usable(scale, previous.scale))


def draws_needed(like: Metric) -> int:
    """How many let `from_scores` fill its capacity, with some to spare."""
    return (_DRAWS_PER_DIRECTION + 1) * len(like.stretch)


def _subspace(rows: np.ndarray, size: int) -> np.ndarray:
    """An orthonormal basis for about the leading `size` principal directions, as columns."""
    basis = rows[np.linspace(0, len(rows) - 1, size).astype(int)].T
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return basis


def _search_space(x: np.ndarray, g: np.ndarray, size: int) -> np.ndarray:
    """Where to look for stretches: x + g shows mild ones, and x and g pin down extreme ones."""
    extreme = max(1, int(size * _EXTREME_SHARE))
    parts = _subspace(x + g, size), _subspace(x, extreme), _subspace(g, extreme)
    return np.linalg.qr(np.hstack(parts))[0]


def from_scores(previous: Metric, draws: np.ndarray, scores: np.ndarray) -> Metric:
    """The metric under which draws and their gradients look most like a standard normal's.

    It minimises the Fisher divergence, the mean of |z + gradient|^2, as nutpie's does. For a
    covariance C that means C cov(gradient) C = cov(x), which is exact for a normal posterior from
    few draws.
    """
    x, g = within_chains(draws), within_chains(scores)
    (n, dim), capacity = x.shape, len(previous.stretch)
    with np.errstate(all="ignore"):
        scale = (np.einsum("nd,nd->d", x, x) / np.einsum("nd,nd->d", g, g)) ** 0.25
    metric = previous.diagonal(draws.mean((0, 1)), _usable(scale, previous.scale))
    size = min(dim, capacity, n // _DRAWS_PER_DIRECTION)
    if size < 2 or not np.all(metric.scale == scale):
        return metric

    x, g = x / metric.scale, g * metric.scale
    if np.sum((x + g) ** 2) / n < (metric.least_stretch - 1 / metric.least_stretch) ** 2:
        return metric  # No direction can be stretched by that much.
    basis = (
        np.eye(dim)
        if dim <= min(2 * size, n // _DRAWS_PER_DIRECTION)
        else _search_space(x, g, size)
    )
    variances, vectors = np.linalg.eigh(fisher_covariance(x @ basis, g @ basis))
    stretch = np.sqrt(np.maximum(variances, _LEAST_VARIANCE * variances[-1]))

    # One wide direction inflates every coordinate's scale. Undo that for the other directions.
    if basis.shape[1] < dim:
        rest_x, rest_g = (v - v @ basis @ basis.T for v in (x, g))
        common = _usable((np.vdot(rest_x, rest_x) / np.vdot(rest_g, rest_g)) ** 0.25, np.ones(()))
    else:
        common = np.median(stretch)
    return _stretch(metric._replace(scale=metric.scale * common), basis @ vectors, stretch / common)


def from_covariance(previous: Metric, mean: np.ndarray, covariance: np.ndarray) -> Metric:
    """The metric nearest to a covariance, with the capacity of `previous`."""
    scale = np.sqrt(np.diag(covariance))
    variances, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    stretch = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
    return _stretch(previous.diagonal(mean, scale), vectors, stretch)


def _stretch(diagonal: Metric, directions: np.ndarray, stretch: np.ndarray) -> Metric:
    """A diagonal metric, with the columns of `directions` that are stretched most."""
    strength, capacity = np.abs(np.log(stretch)), len(diagonal.stretch)
    needed = min(capacity, np.sum(strength >= np.log(diagonal.least_stretch)))
    kept = np.argsort(-strength)[: -(-needed // CHUNK) * CHUNK]
    return diagonal._replace(
        directions=np.concatenate([directions[:, kept].T, diagonal.directions[len(kept) :]]),
        stretch=np.concatenate([stretch[kept], diagonal.stretch[len(kept) :]]),
        rank=np.array(len(kept)),
    )


def log_volumes(draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each chain, the log determinant of the metric that would fit it alone.

    With its mean log-density that makes the log mass of its mode, up to a constant. It is exact for
    a normal mode, from more draws than dimensions.
    """
    x, g = (np.nan_to_num(v - v.mean(1, keepdims=True)) for v in (draws, scores))
    scale = _usable(np.sqrt(x.std(1, keepdims=True) / g.std(1, keepdims=True)), np.ones(()))
    spread, curvature = (np.linalg.svdvals(v) + _LEAST_SPREAD for v in (x / scale, g * scale))
    return np.log(scale).sum((1, 2)) + np.log(spread / curvature).sum(1) / 2


class Misfit(NamedTuple):
    """How far some draws are from a standard normal's, under a metric."""

    divergence: float = np.inf  # Fisher's.
    drift: float = np.inf  # The largest mean gradient, which is near 0 once the chains settle.
    coverage: float = 0.0  # The least variance of the draws, which is near 1 once they spread out.


def _stretched(metric: Metric, rows: np.ndarray, power: int) -> np.ndarray:
    directions, stretch = metric.directions[: metric.rank], metric.stretch[: metric.rank]
    return rows + (rows @ directions.T * (stretch**power - 1)) @ directions


def whitened(metric: Metric, deviations: np.ndarray) -> np.ndarray:
    """`Metric.whiten` for many rows, on the host."""
    return _stretched(metric, deviations / metric.scale, -1)


def misfit(metric: Metric, draws: np.ndarray, scores: np.ndarray) -> Misfit:
    x = whitened(metric, within_chains(draws))
    residual = x + _stretched(metric, within_chains(scores) * metric.scale, 1)
    drift = _stretched(metric, scores.mean((0, 1)) * metric.scale, 1)
    coverage = np.mean(np.hstack([x, x @ metric.directions[: metric.rank].T]) ** 2, 0).min()
    result = Misfit(np.vdot(residual, residual) / len(x), np.abs(drift).max(), coverage)
    return result if np.isfinite(result).all() else Misfit()
