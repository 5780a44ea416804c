"""Normal approximations to a posterior's peaks, and what they say of their masses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxfit._engine.linalg import fisher_covariance

_SAME_PEAK = 4  # A squared Mahalanobis distance.
_ROUNDS, _DRAWS_PER_DIM = 24, 8
_STEEP, _NARROWER = 3, 3  # A fall within one standard deviation, and what it divides that by.
_GOOD_ENOUGH = 1.0  # A Kullback-Leibler divergence from the next round's normal.
_STILL_RISING = 0.1  # A round that gains this much log mass is never the last.
_SETBACK = 3  # A round that loses this much log mass is undone, and is the last.
_MOST_STRETCH, _STEEPEST = 1e3, 1e5  # Bounds on a round's stretches and on its whitened gradients.
_JITTER = 1e-13  # On the correlations' diagonal.
_WALL = 16  # The curvature that a draw with no finite gradient stands for, in the normal's units.

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Peaks(NamedTuple):
    """The normal approximations at some points, with the log-density and its gradient there."""

    x: np.ndarray
    logdensity: np.ndarray
    gradient: np.ndarray
    covariance: np.ndarray

    def take(self, rows: np.ndarray) -> "Peaks":
        return Peaks(*(field[rows] for field in self))

    def put(self, rows: np.ndarray, other: "Peaks") -> None:
        for field, values in zip(self, other, strict=True):
            field[rows] = values

    @property
    def log_mass(self) -> np.ndarray:
        return self.logdensity + np.linalg.slogdet(self.covariance)[1] / 2

    @property
    def unshadowed(self) -> np.ndarray:
        """Which have no higher one within their own normal approximation, or within its.

        A straight slope has no curvature to measure distances by, so the gradient counts too.
        """
        gaps = self.x[None] - self.x[:, None]
        near = np.einsum("ijd,ijd->ij", gaps @ np.linalg.inv(self.covariance), gaps)
        near = np.maximum(near, np.einsum("ijd,id->ij", gaps**2, self.gradient**2))
        rank = np.argsort(np.argsort(-self.logdensity, kind="stable"))
        return ~((np.maximum(near, near.T) < _SAME_PEAK) & (rank[None] < rank[:, None])).any(1)


def _narrowed(evaluate: Evaluate, peaks: Peaks) -> np.ndarray:
    """Covariances along whose axes the density does not plunge, so draws stay in their mode."""
    axes, sides = np.linalg.cholesky(peaks.covariance).mT, np.array([1, -1])[:, None, None]
    peak, axis = np.indices(axes.shape[:2]).reshape(2, -1)
    for _ in range(_ROUNDS):
        logdensity = evaluate(peaks.x[peak] + sides * axes[peak, axis])[0]
        if (gentle := (logdensity > peaks.logdensity[peak] - _STEEP).any(0)).all():
            break
        peak, axis = peak[~gentle], axis[~gentle]
        axes[peak, axis] /= _NARROWER
    return axes.mT @ axes


def _correction(z: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """For standard normal draws and then their mirror images, and a density's gradients there.

    Returns the mean and the root of a normal half-way to the one that they fit, and the divergence
    of the whole way. A full step would overshoot for ever where the peak's top is flat.
    """
    scores = np.where(np.isfinite(scores).all(1, keepdims=True), scores, -_WALL * z)
    scores = np.clip(scores, -_STEEPEST, _STEEPEST)
    odd = np.subtract(*np.split(scores, 2)) / 2  # The even part would narrow it, towards any neck.
    variances, axes = np.linalg.eigh(fisher_covariance(z[: len(odd)], odd))
    stretch = np.sqrt(np.clip(variances, _MOST_STRETCH**-2, _MOST_STRETCH**2))
    shift = stretch * (scores.mean(0) @ axes)
    divergence = np.sum(np.log(stretch) ** 2 + shift**2 / 2)
    shift = np.clip(shift * stretch / 2, -stretch - 1, stretch + 1)
    return axes @ shift, axes * np.sqrt(stretch), divergence


def refine(evaluate: Evaluate, peaks: Peaks, rng: np.random.Generator) -> Peaks:
    """Fits each normal to the gradients at its own draws, where it is far from doing so.

    The curvature at a peak says little of a cusp, a flat top or heavy tails, and in many dimensions
    the mass lies far from the peak. `logdensity` becomes the top of the fitted normal.
    """
    dim = peaks.x.shape[1]
    half = rng.normal(size=(_DRAWS_PER_DIM * dim // 2, dim))
    z = np.vstack([half, -half])
    top = np.full(len(peaks.x), -np.inf)
    trial = Peaks(peaks.x.copy(), top, np.zeros_like(peaks.x), _narrowed(evaluate, peaks))
    kept, poor = trial.take(np.arange(len(top))), np.ones(len(top), bool)
    for _ in range(_ROUNDS):
        if not len(rows := np.flatnonzero(poor)):
            break
        roots = np.linalg.cholesky(trial.covariance[rows])
        logdensity, scores = evaluate(trial.x[rows, None] + z @ roots.mT)
        tops = np.where(np.isfinite(logdensity), logdensity, -np.inf) + np.sum(z**2, 1) / 2
        trial.logdensity[rows] = np.median(tops, 1)
        gain = trial.log_mass - kept.log_mass
        poor &= gain > -_SETBACK
        kept.put(poor, trial.take(poor))
        for k, root, white in zip(rows, roots, scores @ roots, strict=True):
            shift, stretch, divergence = _correction(z, white)
            poor[k] &= divergence > _GOOD_ENOUGH or _STILL_RISING < gain[k] < np.inf
            trial.x[k] += root @ shift
            trial.covariance[k] = root @ stretch @ (root @ stretch).T * (1 + _JITTER * np.eye(dim))
        distinct = kept.unshadowed
        kept, trial, poor = kept.take(distinct), trial.take(distinct), poor[distinct]
    return kept
