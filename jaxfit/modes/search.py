"""Finds a posterior's modes, by climbing from a model's guesses."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.rows import Rows
from jaxfit.core.bijectors import Values
from jaxfit.core.target import Target
from jaxfit.modes.climb import climb
from jaxfit.modes.mixture import COMPONENTS, Mixture
from jaxfit.modes.peaks import Evaluate, Peaks, refine

MAX_DIM = 64
_GUESSES, _CLIMBERS = 256, 32
_SAME_GUESS = 1e-4  # In spans.
_NEGLIGIBLE, _NEGLIGIBLE_PER_DIM = 10, 1 / 3  # In log mass, below the heaviest. The larger counts.
_BARRIER = 1.0  # Peaks are one mode unless the log-density dips this much between them...
_UNLIKE = 4.0  # ...or their widths alone put this Bhattacharyya distance between them.
_FEWEST_CLIMBERS, _CHEAP = 6, 500  # Beyond that cost of a target, there are fewer climbers.


class Found(NamedTuple):
    """The heaviest peak of each mode, in order of mass, and then the modes' other peaks."""

    peaks: Peaks
    mode: np.ndarray

    @property
    def places(self) -> np.ndarray:
        """Of the modes."""
        return self.peaks.x[: self.mode.max() + 1]

    @property
    def mass(self) -> np.ndarray:
        """Each mode's share, roughly."""
        log_mass = self.peaks.log_mass[: len(self.places)]
        return np.exp(log_mass - np.logaddexp.reduce(log_mass))

    def mixture(self, most: int = COMPONENTS) -> Mixture:
        """A component for each of the first `most` peaks."""
        rows = np.arange(min(most, COMPONENTS, len(self.mode)))
        peaks = self.peaks.take(rows)
        weight = np.exp((peaks.log_mass - peaks.log_mass[0]) / 2)  # Flattened, since it is rough.
        return Mixture.build(weight, peaks.x, peaks.covariance, self.mode[rows])


def _guess(target: Target, row: Array) -> tuple[Array, Values]:
    """The guess that `row` seeds. A coordinate that falls outside its support becomes 0.

    Also returns the parameters at `row`, which would otherwise take a program of their own.
    """
    assert target.model.guess is not None
    key = keys.threefry_key(jnp.resize(row, (2,)).astype(jnp.uint32))
    guess, at_row = target.model.guess(key, target.data), target.params(row)
    params = {name: jnp.asarray(guess[name], float) for name in at_row}
    return jnp.nan_to_num(target.unconstrain(params), posinf=0, neginf=0), at_row


def _promising(x: np.ndarray, logdensity: np.ndarray, count: int) -> np.ndarray:
    """The rows that lie furthest from any better one, with a preference for good ones."""
    order = np.argsort(-np.nan_to_num(logdensity, nan=-np.inf), kind="stable")
    x = x[order]
    lengths = np.einsum("nd,nd->n", x, x)
    gaps = np.sqrt(np.abs(lengths[:, None] + lengths - 2 * x @ x.T))
    isolation = np.where(np.tri(len(x), k=-1, dtype=bool), gaps, np.inf).min(1)
    rows = np.flatnonzero(isolation > _SAME_GUESS)
    return order[rows[np.argsort(-isolation[rows] / np.sqrt(np.arange(len(rows)) + 1))[:count]]]


def _dips(evaluate: Evaluate, x: np.ndarray) -> np.ndarray:
    """For each point and each earlier one, how far the log-density between falls below both."""
    later, earlier = np.tril_indices(len(x), -1)
    # Even steps could all land on other modes, and would miss a dip beside a narrow peak.
    along = np.sin(np.linspace(0, np.pi / 2, 8))[:, None, None] ** 2
    path = evaluate(along * x[earlier] + (1 - along) * x[later])[0]
    dips = np.full((len(x), len(x)), np.inf)
    dips[later, earlier] = np.minimum(path[0], path[-1]) - path[1:-1].min(0)
    return dips


def _grouped(evaluate: Evaluate, peaks: Peaks) -> Found:
    """Gives each peak the mode of a heavier one that nothing parts it from. They come by mass.

    One with no dip at all on its way to a heavier one is only another part of the same hill.
    """
    dips = _dips(evaluate, peaks.x)
    own = ~(dips <= 0).any(1)
    peaks, mode = peaks.take(own), np.arange(own.sum())
    for later, earlier in np.argwhere(dips[own][:, own] < _BARRIER):
        a, b = peaks.covariance[[later, earlier]]
        if np.linalg.slogdet([(a + b) / 2, a, b])[1] @ [1 / 2, -1 / 4, -1 / 4] < _UNLIKE:
            mode[later] = min(mode[later], mode[earlier])
    order = np.argsort(mode != np.arange(len(mode)), kind="stable")
    return Found(peaks.take(order), np.unique(mode, return_inverse=True)[1][order])


class Search:
    """The search for a target's modes. Creating it starts its compilation."""

    def __init__(self, target: Target, value_and_grad: Rows) -> None:
        self.target, self.value_and_grad = target, value_and_grad
        self.guess = target.model.guess and Rows(_guess, target, width=target.dim, most=_GUESSES)

    def _evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logdensity, gradient = self.value_and_grad(self.target, x)
        return logdensity.astype(float), gradient.astype(float)

    def params(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """The model's parameters at each row of `x`."""
        assert self.guess
        return self.guess(self.target, x)[1]

    def _guesses(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Those worth climbing from, and the span of all: their mean distance from the median."""
        assert self.guess
        seeds = rng.integers(2**24, size=(_GUESSES, self.target.dim)) * 1.0
        x = self.guess(self.target, seeds)[0].astype(float)
        centred = x - np.median(x, 0)
        span = np.abs(centred).mean(0)
        z = centred / np.where(span > 0, span, 1)
        rows = np.unique(np.round(z / _SAME_GUESS), axis=0, return_index=True)[1]
        # Much data makes each climb costly, and leaves only a few modes in contention.
        count = int(np.clip(_CLIMBERS * _CHEAP / self.target.cost, _FEWEST_CLIMBERS, _CLIMBERS))
        return x[rows[_promising(z[rows], self._evaluate(x[rows])[0], count)]], span

    def __call__(self, rng: np.random.Generator, starts: np.ndarray) -> Found | None:
        """Climbs from the guesses and from `starts`. None if no climb found a peak."""
        evaluate, dim = self._evaluate, self.target.dim
        guesses, span = self._guesses(rng) if self.guess else (np.empty((0, dim)), np.zeros(dim))
        peaks = climb(evaluate, np.vstack([guesses, starts]), span)
        peaks = refine(evaluate, peaks, rng) if len(peaks.x) > 1 else peaks
        if not np.isfinite(mass := peaks.log_mass).any():
            return None
        real = np.sum(mass > mass.max() - max(_NEGLIGIBLE, _NEGLIGIBLE_PER_DIM * dim))
        return _grouped(evaluate, peaks.take(np.argsort(-mass)[:real]))
