"""The check inside `sample`, which has to cost little beside a run of a few milliseconds.

Ranks and autocorrelations are too slow for that. So batch means pick out the elements that might
fail, and only the worst few of those get ArviZ's statistics.
"""

from typing import TYPE_CHECKING

import numpy as np

from jaxfit.diagnostics.verdict import MAX_RHAT, MIN_ESS, Diagnosis, free_elements, judge
from jaxfit.results.read import parameters

if TYPE_CHECKING:
    from xarray import DataTree

_BATCHES = 8  # For each half of each chain.
_MOST_DRAWS = 1024  # For each chain. Thinning can only make a chain look worse.
_MOST_SUSPECTS = 4


def _suspicion(draws: np.ndarray) -> np.ndarray:
    """For each element, a number that is above 1 if R-hat or ESS is anywhere near its limit."""
    chains, length, size = draws.shape
    if length < 8 * _BATCHES:
        return np.full(size, np.inf)
    draws = draws[:, :: max(1, length // _MOST_DRAWS)]
    batch = draws.shape[1] // (2 * _BATCHES)
    draws = draws[:, : 2 * _BATCHES * batch].reshape(2 * chains, _BATCHES, batch, size)
    flat = draws.reshape(-1, size)
    ordered = np.sort(flat[:: len(flat) // 400 + 1], axis=0)
    cuts = ordered[(np.array([0.05, 0.5, 0.95]) * len(ordered)).astype(int)]

    below = (
        np.stack([np.einsum("cbnd->cbd", draws < cut, dtype=np.float32) for cut in cuts]) / batch
    )
    shares = np.concatenate([below, below[2:] - below[:1]])  # The last one measures the spread.
    mean = shares.mean((1, 2))
    with np.errstate(all="ignore"):
        variance = mean * (1 - mean)
        ess = variance * shares[0, ..., 0].size / shares.var((1, 2), ddof=1)
        r_hat_excess = (shares.mean(2).var(1, ddof=1) / variance / 2)[1::2].max(0)
        suspicion = np.maximum(1.5 * MIN_ESS / ess.min(0), r_hat_excess / (0.6 * (MAX_RHAT - 1)))
    return np.where(np.isfinite(suspicion + flat.sum(0)), suspicion, np.inf)


def _end_to_end(draws: np.ndarray, superchains: int) -> np.ndarray:
    """Each superchain as one long chain."""
    if not 0 < superchains < len(draws):
        return draws
    step, size = max(1, len(draws) * draws.shape[1] // (superchains * _MOST_DRAWS)), draws.shape[2]
    chains = draws[: len(draws) // superchains * superchains, ::step]
    return np.stack([chains[k::superchains].reshape(-1, size) for k in range(superchains)])


def screen(fit: "DataTree") -> Diagnosis:
    """A quick `diagnose`. It never fails a run that `diagnose` passes."""
    found = parameters(fit)
    superchains = int(fit.attrs.get("superchains", 0))
    scores = [
        np.where(free, _suspicion(_end_to_end(parameter.draws, superchains)), 0)
        for parameter, free in zip(found, free_elements(fit, found), strict=True)
    ]
    ranked = np.argsort(-np.concatenate(scores), kind="stable")[:_MOST_SUSPECTS]
    starts = np.cumsum([0, *map(len, scores)])
    examined = []
    for parameter, score, start in zip(found, scores, starts, strict=False):
        own = ranked[(ranked >= start) & (ranked < start + len(score))] - start
        examined.append((parameter, own[score[own] > 1]))
    return judge(fit, examined)
