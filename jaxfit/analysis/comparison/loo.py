"""Leave-one-out predictions by ArviZ's Pareto-smoothed importance sampling, in bounded memory."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxfit._engine.process import WARNINGS

_SMOOTHED = 1000  # At least this many points are smoothed: those with the most extreme ratios.
_MILD = 10  # The others' largest importance ratio is at most this many times their mean.
_AT_ONCE = 2**24  # Numbers.

# Yields the pointwise log likelihood in blocks with axes (draw, ...).
Blocks = Callable[[], Iterator[np.ndarray]]


class Loo(NamedTuple):
    """Each observation's figures. `pareto_k` is NaN where no smoothing was needed."""

    elpd: np.ndarray
    lpd: np.ndarray
    pareto_k: np.ndarray
    good_k: float
    example: Any  # ArviZ's own result, for some of the observations.


def columns(blocks: Blocks, rows: np.ndarray) -> np.ndarray:
    """Some observations' terms, with axes (draw, observation)."""
    return np.concatenate([block.reshape(len(block), -1)[:, rows] for block in blocks()])


def psis(blocks: Blocks, chains: int) -> Loo | None:
    """None for draws that cannot be scored."""
    from arviz_stats.base import array_stats

    totals, (low, high, ratios, densities) = (
        [np.zeros(0)],
        np.array([[np.inf], [-np.inf], [0], [0]]),
    )
    for block in blocks():
        terms = block.reshape(len(block), -1)
        totals.append(terms.sum(1))
        if not np.isfinite(totals[-1]).all():
            return None
        lower, higher = np.minimum(low, terms.min(0)), np.maximum(high, terms.max(0))
        ratios = ratios * np.exp(lower - low) + np.exp(lower - terms).sum(0)
        densities = densities * np.exp(high - higher) + np.exp(terms - higher).sum(0)
        low, high = lower, higher
    total = np.concatenate(totals).reshape(chains, -1)
    if total.shape[1] < 25 or np.all(low == high):
        return None

    extreme = total.size / ratios
    elpd, lpd = low + np.log(extreme), high + np.log(densities / total.size)
    efficiency = np.nan_to_num(array_stats.ess(total, method="mean", relative=True))
    varying = np.flatnonzero(high - low > 1e-9)
    smoothed = varying[np.argsort(-extreme[varying])[: max(_SMOOTHED, np.sum(extreme > _MILD))]]
    pareto_k = np.full(len(elpd), np.nan)
    for rows in np.array_split(np.sort(smoothed), len(smoothed) * total.size // _AT_ONCE + 1):
        chosen = columns(blocks, rows).reshape(*total.shape, -1)
        result = _arviz(chosen, float(np.clip(efficiency, 0.05, 1)))
        elpd[rows], pareto_k[rows] = result.elpd_i.values, result.pareto_k.values
    return Loo(elpd, lpd, pareto_k, float(result.good_k), result)


def _arviz(terms: np.ndarray, efficiency: float) -> Any:
    import xarray as xr
    from arviz_stats import loo

    data = xr.Dataset({"terms": (("chain", "draw", "row"), terms)})
    with WARNINGS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        return loo(xr.DataTree.from_dict({"log_likelihood": data}), pointwise=True, reff=efficiency)
