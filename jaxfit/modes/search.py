"""Finds a posterior's modes, by climbing from a model's guesses."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.config import float_limits
from jaxfit._engine.rows import Rows
from jaxfit.core.target import Target
from jaxfit.modes.mixture import COMPONENTS, Mixture

MAX_DIM = 64
_GUESSES, _CLIMBERS, _STEPS = 256, 32, 60
_SAME_GUESS = 0.05
_NEGLIGIBLE = 10  # In log mass, below the heaviest mode.
_WIDEST = 2.0  # The most that a peak's standard deviation may be.
_BARRIER = 1.0  # Peaks are one mode unless the log-density dips this much between them.
_FIRST_WIDTH = 0.1  # A peak's assumed standard deviation, before any curvature is known.
_SAME_PEAK = 4  # A squared Mahalanobis distance.
_OPTIMISM, _HOPELESS = 20, 50  # A climb ends if this many times its gain leaves it this far behind.
_LEAST_GAIN, _LEAST_DAMPING = 0.01, 1e-3  # Below either, a climb has arrived.
_FEWEST_CLIMBERS, _CHEAP = 6, 500  # Beyond that cost of a target, there are fewer climbers.

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _guess(target: Target, row: Array) -> Array:
    """The guess that `row` seeds. A coordinate that falls outside its support becomes 0."""
    assert target.model.guess is not None
    key = keys.threefry_key(jnp.resize(row, (2,)).astype(jnp.uint32))
    guess = target.model.guess(key, target.data)
    params = {name: jnp.asarray(guess[name], float) for name in jax.eval_shape(target.params, row)}
    return jnp.nan_to_num(target.unconstrain(params), posinf=0, neginf=0)


class Peaks(NamedTuple):
    """Points with their log-densities, and the normal approximation at each."""

    x: np.ndarray
    logdensity: np.ndarray
    step: np.ndarray  # Newton's.
    gain: np.ndarray  # What that step should add to the log-density.
    covariance: np.ndarray

    def take(self, rows: np.ndarray) -> "Peaks":
        return Peaks(*(field[rows] for field in self))

    @property
    def log_mass(self) -> np.ndarray:
        return self.logdensity + np.linalg.slogdet(self.covariance)[1] / 2


def _expand(evaluate: Evaluate, x: np.ndarray, width: np.ndarray) -> Peaks:
    """Differences the gradient over a small part of `width`. Negative curvature is flipped."""
    h, eye = float_limits().eps ** 0.3 * width, np.eye(x.shape[1])
    logdensity, g = evaluate(x[:, None] + np.vstack([0 * eye[0], eye]) * h[:, None])
    usable = np.isfinite(logdensity[:, 0]) & np.isfinite(g).all((1, 2))
    g = np.where(usable[:, None, None], g, 0.0)
    hessian = (g[:, :1] - g[:, 1:]) / h[..., None]
    units = (np.abs(np.einsum("kii->ki", hessian)) + _WIDEST**-2) ** -0.5
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2 * units[:, None] * units[..., None])
    vectors *= units[..., None]
    least = np.einsum("kij,kij->kj", vectors, vectors) / _WIDEST**2
    covariance = vectors / np.maximum(np.abs(values), least + 1e-12)[:, None] @ vectors.mT
    step = np.einsum("kij,kj->ki", covariance, g[:, 0])
    gain = np.einsum("ki,ki->k", step, g[:, 0]) / 2
    step /= np.maximum(1, np.abs(step).max(1, keepdims=True))
    return Peaks(x, np.where(usable, logdensity[:, 0], -np.inf), step, gain, covariance)


def _unshadowed(peaks: Peaks) -> np.ndarray:
    """Which have no higher one within their own normal approximation, or within its."""
    gaps = peaks.x[None] - peaks.x[:, None]
    near = np.einsum("ijd,ijd->ij", gaps @ np.linalg.inv(peaks.covariance), gaps)
    rank = np.argsort(np.argsort(-peaks.logdensity, kind="stable"))
    return ~((np.maximum(near, near.T) < _SAME_PEAK) & (rank[None] < rank[:, None])).any(1)


def _climb(evaluate: Evaluate, x: np.ndarray) -> Peaks:
    """Newton's method from all of `x` at once, with shorter steps for those that fall."""
    peaks, damping = _expand(evaluate, x, np.full_like(x, _FIRST_WIDTH)), np.ones(len(x))
    for _ in range(_STEPS):
        best = peaks.logdensity.max(initial=-np.inf)
        hopeful = peaks.logdensity + _OPTIMISM * peaks.gain + _HOPELESS > best
        alive = _unshadowed(peaks) & hopeful
        peaks, damping = peaks.take(alive), damping[alive]
        moving = np.flatnonzero((peaks.gain > _LEAST_GAIN) & (damping > _LEAST_DAMPING))
        if not len(moving):
            break
        old = peaks.take(moving)
        width = np.sqrt(np.einsum("kii->ki", old.covariance))
        new = _expand(evaluate, old.x + damping[moving, None] * old.step, width)
        higher = new.logdensity > old.logdensity
        for field, values in zip(peaks, new, strict=True):
            field[moving[higher]] = values[higher]
        damping[moving] = np.minimum(1, damping[moving] * np.where(higher, 2, 0.25))
    return peaks


def _promising(x: np.ndarray, logdensity: np.ndarray, count: int) -> np.ndarray:
    """The guesses that lie furthest from any better one, with a preference for good ones."""
    x = x[np.argsort(-np.nan_to_num(logdensity, nan=-np.inf), kind="stable")]
    lengths = np.einsum("nd,nd->n", x, x)
    gaps = np.sqrt(np.abs(lengths[:, None] + lengths - 2 * x @ x.T))
    isolation = np.where(np.tri(len(x), k=-1, dtype=bool), gaps, np.inf).min(1)
    rows = np.flatnonzero(isolation > _SAME_GUESS)
    return x[rows[np.argsort(-isolation[rows] / np.sqrt(np.arange(len(rows)) + 1))[:count]]]


def _modes(evaluate: Evaluate, peaks: Peaks) -> np.ndarray:
    """Numbers the peaks, with one number for those that no barrier parts."""
    first, second = np.triu_indices(len(peaks.x), 1)
    along = np.linspace(0.1, 0.9, 5)[:, None, None]
    lowest = evaluate(along * peaks.x[first] + (1 - along) * peaks.x[second])[0].min(0)
    joined = lowest > np.minimum(peaks.logdensity[first], peaks.logdensity[second]) - _BARRIER
    mode = np.arange(len(peaks.x))
    for i, j in reversed(list(zip(first[joined], second[joined], strict=True))):
        mode[mode == j] = i
    return np.unique(mode, return_inverse=True)[1]


class Search:
    """The search for a target's modes. Creating it starts its compilation."""

    def __init__(self, target: Target, value_and_grad: Rows) -> None:
        self.target, self.evaluate = target, functools.partial(value_and_grad, target)
        self.guess = target.model.guess and Rows(_guess, target, width=target.dim, most=_GUESSES)

    def __call__(self, rng: np.random.Generator, starts: np.ndarray, most: int) -> Mixture | None:
        """A component for each of the `most` heaviest peaks, or None if no climb found one."""
        evaluate = self.evaluate
        if self.guess:
            x = self.guess(self.target, rng.integers(2**24, size=(_GUESSES, self.target.dim)) * 1.0)
            x = x[np.unique(np.round(x / _SAME_GUESS), axis=0, return_index=True)[1]]
            # Much data makes each climb costly, and leaves only a few modes in contention.
            count = int(np.clip(_CLIMBERS * _CHEAP / self.target.cost, _FEWEST_CLIMBERS, _CLIMBERS))
            starts = np.vstack([_promising(x, evaluate(x)[0], count), starts])
        peaks = _climb(evaluate, starts.astype(float))
        if not len(mass := peaks.log_mass):
            return None
        heavy = np.argsort(-mass)[: min(most, COMPONENTS, np.sum(mass > mass.max() - _NEGLIGIBLE))]
        peaks = peaks.take(heavy)
        return Mixture.build(
            np.exp((mass[heavy] - mass.max()) / 2),  # Flattened, since it is only an estimate.
            peaks.x,
            peaks.covariance,
            _modes(evaluate, peaks),
        )
