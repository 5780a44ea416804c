"""ArviZ's rank-normalised R-hat, bulk ESS and tail ESS, for many elements at once.

ArviZ would rank each element three times, one by one, and that is most of its time. So the draws
are split and ranked here, and ArviZ takes it from there.
"""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit._engine.process import WARNINGS, cores, pool

_TAILS = 0.05, 0.95
_CHUNK = 100_000  # Numbers.
_LAST_PLACES = 16  # By which rounding may move an element that a formula keeps constant.


@functools.lru_cache(maxsize=1)
def _scores(count: int) -> np.ndarray:
    """Blom's normal score of each rank and half rank."""
    return scipy.special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normalised(values: np.ndarray) -> np.ndarray:
    """Each element's draws as the normal scores of their ranks. Ties share their mean rank."""
    flat = values.reshape(len(values), -1)
    order = flat.argsort() + flat.shape[1] * np.arange(len(flat))[:, None]
    ordered, fresh = flat.take(order), np.ones(flat.shape, bool)
    fresh[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(fresh)
    ties, scores = np.diff(first, append=flat.size), np.empty(flat.size)
    twice_rank = 2 * (first % flat.shape[1]) + ties - 1
    scores[order.ravel()] = _scores(flat.shape[1])[twice_rank].repeat(ties)
    return scores.reshape(values.shape)


def _halves(values: np.ndarray) -> np.ndarray:
    half = values.shape[2] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def _statistics(values: np.ndarray, superchains: int) -> np.ndarray:
    from arviz_stats.base import array_stats

    split = _halves(values)
    compared, located, r_hat = split, (bulk := _normalised(split)), array_stats.rhat
    if superchains and (whole := values.shape[1] // superchains * superchains) > superchains:
        ids = np.arange(2 * whole) % superchains
        r_hat = functools.partial(array_stats.rhat_nested, superchain_ids=ids)
        if whole < values.shape[1]:  # Chains that fill no whole round are left out.
            located = _normalised(compared := _halves(values[:, :whole]))
    folded = _normalised(np.abs(compared - np.median(compared, (1, 2), keepdims=True)))
    r_hats = r_hat(np.stack([located, folded]), method="identity")
    below = split <= np.quantile(values, _TAILS, (1, 2), keepdims=True)
    ess = array_stats.ess(np.stack([bulk, *below]), method="identity")
    return np.stack([np.fmax(*r_hats), ess[0], ess[1:].min(0)])


def _mean_error(values: np.ndarray) -> np.ndarray:
    from arviz_stats.base import array_stats

    unit = values.std((1, 2))  # In tiny units, ArviZ takes any draws for a constant.
    return unit * array_stats.mcse(values / unit[:, None, None], method="mean")


def is_constant(draws: np.ndarray) -> np.ndarray:
    """Which elements have one value up to rounding, in draws with axes (chain, draw, element)."""
    first = draws[:1, :1] * 1.0
    with np.errstate(invalid="ignore"):
        rounding = _LAST_PLACES * np.spacing(np.abs(first))
        near = (np.abs(draws[:, -1:] - first) <= rounding).all((0, 1))  # A quick look comes first.
        near[near] = (np.abs(draws[..., near] - first[..., near]) <= rounding[..., near]).all(
            (0, 1)
        )
    return near


def _each(fn: Callable[[np.ndarray], np.ndarray], count: int, values: np.ndarray) -> np.ndarray:
    """`count` statistics of each element, or NaN for one that is constant or not finite."""

    def of(chunk: np.ndarray) -> np.ndarray:
        chunk, result = np.ascontiguousarray(chunk, float), np.full((count, len(chunk)), np.nan)
        usable = np.isfinite(chunk).all((1, 2)) & (chunk != chunk[:, :1, :1]).any((1, 2))
        if usable.any():
            with np.errstate(all="ignore"):
                result[:, usable] = fn(chunk[usable])
        return result

    chunks = np.array_split(values, min(len(values), values.size // _CHUNK + 1))
    # ArviZ silences warnings for a moment, which two threads at once can make permanent.
    with WARNINGS, warnings.catch_warnings():
        return np.hstack(list(pool(cores(), "diagnostics").map(of, chunks)))


def convergence(values: np.ndarray, superchains: int) -> np.ndarray:
    """The three statistics of draws with axes (element, chain, draw). R-hat may be nested."""
    return _each(functools.partial(_statistics, superchains=superchains), 3, values)


def mean_error(values: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of each element's mean."""
    return _each(_mean_error, 1, values)[0]
