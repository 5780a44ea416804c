"""Ranks fits by their leave-one-out predictions."""

import dataclasses
import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine.progress import steps
from jaxfit.analysis.comparison.loo import Loo, psis
from jaxfit.analysis.comparison.observations import require_same_observations
from jaxfit.analysis.comparison.repair import Refitter
from jaxfit.analysis.origin import find_posterior
from jaxfit.analysis.pointwise import pointwise
from jaxfit.diagnostics import SamplingWarning, diagnose
from jaxfit.posterior import Posterior
from jaxfit.results.read import omitted

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree

_METHODS = {"stacking": "stacking", "pseudo-bma": "pseudo-BMA", "bb-pseudo-bma": "BB-pseudo-BMA"}
_COLUMNS = "rank elpd se p elpd_diff dse weight pareto_k repaired ok"
_REPAIRED = 0.5  # From this Pareto k on, smoothing has a bias that adds up over the points.
_MOST_BOOTSTRAPPED = 100_000  # The bootstrap holds 1,000 weights for each observation.


def compare(
    fits: Mapping[Any, "DataTree"],
    method: str = "stacking",
    *,
    refits: int | None = None,
    posteriors: Mapping[Any, Posterior] | None = None,
    progress: bool | None = None,
) -> "pd.DataFrame":
    """Ranks fits of the same data by ArviZ's PSIS-LOO, best first.

    A point whose Pareto k is above 0.5 is repaired by an exact refit. A fit that fails `diagnose`
    comes last and gets no weight, whatever its score.

    Args:
        fits: Results of `sample`, by name.
        method: The weights: "stacking", "pseudo-bma", or "bb-pseudo-bma" for pseudo-BMA with the
            Bayesian bootstrap.
        refits: The most refits for each fit. The default is 100, or fewer for a costly model.
        posteriors: By name. Only saved fits of your own models need them, to be repaired.
        progress: Whether to show a bar for the refits.

    Returns:
        A row for each name: `rank`, `elpd` and its `se`, the effective number of parameters `p`,
        `elpd_diff` from the first row and its `dse`, `weight`, the largest `pareto_k` that is
        left, the rows that were `repaired`, and whether the fit is `ok`.

    Warns:
        SamplingWarning: For a fit that fails, or has points that could not be repaired.
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('compare takes a dict of fits by name, such as {"a": fit_a, "b": fit_b}.')
    inputs.choice("method", method := str(method).lower(), _METHODS)
    refits = None if refits is None else inputs.count("refits", refits, 0)
    names = sorted(fits, key=str)  # The caller's order must not matter.
    ok = {name: diagnose(fits[name]).ok for name in names}
    posts = {name: find_posterior(fits[name], (posteriors or {}).get(name)) for name in names}
    blocks = {n: functools.partial(pointwise, fits[n], post=posts[n]) for n in names}
    count = _count_terms(fits, blocks)
    require_same_observations(fits, posts)
    if count > _MOST_BOOTSTRAPPED and method == "bb-pseudo-bma":
        raise ValueError(f'{method} takes at most {_MOST_BOOTSTRAPPED:,} rows. Use "stacking".')

    scores, repaired = {}, {}
    for name in names:
        if score := psis(blocks[name], fits[name]["posterior"].sizes["chain"]):
            scores[name], post = score, posts[name]
            if ok[name] and post and _above(score, _REPAIRED):
                repaired[name] = _repair(score, Refitter(fits[name], post, refits), progress)
    ok = {name: ok[name] and name in scores for name in names}
    names.sort(key=lambda n: (not ok[n], -scores[n].elpd.sum() if n in scores else np.inf))
    weights = _weights({name: scores[name] for name in names if ok[name]}, method)

    rows: dict[Any, dict[str, Any]] = {}
    for rank, name in enumerate(names):
        rows[name] = {"rank": rank, "weight": weights.get(name, 0.0), "ok": ok[name]}
        rows[name] |= {"repaired": repaired.get(name, ())}
        if name in scores:
            rows[name] |= _summary(scores[name], scores[names[0]])
        if not ok[name]:
            message = f"{name!r} fails its verdict, so it is ranked last. See jaxfit.diagnose."
            warnings.warn(message, SamplingWarning, stacklevel=2)
        elif high := sorted(_above(scores[name], scores[name].good_k)):
            advice = "Allow more refits" if posts[name] else "Pass posteriors= to repair them"
            message = f"The elpd of {name!r} is unreliable: Pareto k is too high in rows {high}."
            warnings.warn(f"{message} {advice}.", SamplingWarning, stacklevel=2)
    return pd.DataFrame(list(rows.values()), index=names, columns=_COLUMNS.split())


def _count_terms(fits: Mapping[Any, "DataTree"], blocks: Mapping[Any, Any]) -> int:
    """How many terms each log likelihood has. That must be the same for all."""
    shapes = {}
    for name, fit in fits.items():
        if "log_likelihood" not in [*fit.children, *omitted(fit)]:
            raise ValueError(f"{name!r} has no pointwise log likelihood.")
        shapes[name] = next((block.shape[1:] for block in blocks[name]()), ())
        if math.prod(shapes[name]) < 2:
            raise ValueError(
                f"The log likelihood of {name!r} is a single number, so no observation can be left "
                "out. log_likelihood must return a term for each observation, and not their sum."
            )
    named = {name: sorted(_variables(fit), key=str) for name, fit in fits.items()}
    if any(len(a) > 1 and a != b != [] for a, b in itertools.permutations(named.values(), 2)):
        raise ValueError(
            f"Several observed variables are matched by their names, which differ: {named}."
        )
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The fits are of different data: their observations number {shapes}.")
    return math.prod(shapes[name])


def _variables(fit: "DataTree") -> list[Any]:
    return list(fit["log_likelihood"].data_vars) if "log_likelihood" in fit.children else []


def _above(score: Loo, k: float) -> list[int]:
    """The rows whose Pareto k is above `k`, or above ArviZ's limit for few draws, worst first."""
    return np.argsort(-score.pareto_k)[: np.sum(score.pareto_k > min(k, score.good_k))].tolist()


def _repair(score: Loo, refit: Refitter, progress: bool | None) -> tuple[int, ...]:
    """Writes exact values into `score`, and returns their rows."""
    rows = []
    for row in steps(progress, "refits", _above(score, _REPAIRED)[: refit.left]):
        if np.isfinite(exact := refit(row)):
            score.elpd[row], score.pareto_k[row] = exact, np.nan
            rows.append(row)
    return tuple(sorted(rows))


def _standard_error(terms: np.ndarray) -> float:
    """Of their sum. ArviZ's own differs between its versions, by sqrt(n / (n - 1))."""
    return float(np.sqrt(terms.size * terms.var()))


def _summary(score: Loo, best: Loo) -> dict[str, float]:
    return {
        "elpd": score.elpd.sum(),
        "se": _standard_error(score.elpd),
        "p": (score.lpd - score.elpd).sum(),
        "elpd_diff": (score.elpd - best.elpd).sum(),
        "dse": _standard_error(score.elpd - best.elpd),
        "pareto_k": np.fmax.reduce(score.pareto_k),
    }


def _weights(scores: dict[Any, Loo], method: str) -> dict[Any, float]:
    from arviz_stats import compare as arviz_compare
    from xarray import DataArray

    if len(scores) < 2:
        return dict.fromkeys(scores, 1.0)
    # Weights depend on differences alone. Without the common level, exp(elpd) cannot underflow.
    level = np.max([score.elpd for score in scores.values()], axis=0)
    numbered = {
        str(i): dataclasses.replace(
            score.example,
            elpd=(score.elpd - level).sum(),
            elpd_i=DataArray(score.elpd - level, dims="row"),
            pareto_k=DataArray(np.nan_to_num(score.pareto_k), dims="row"),
            n_data_points=len(level),
        )
        for i, score in enumerate(scores.values())
    }
    # ArviZ 1 rounds its table unless told not to. ArviZ 0.8 neither rounds nor takes the option.
    rounds = "round_to" in inspect.signature(arviz_compare).parameters
    table = arviz_compare(
        numbered, method=_METHODS[method], **({"round_to": "none"} if rounds else {})
    )
    return {name: max(0.0, float(table.loc[str(i), "weight"])) for i, name in enumerate(scores)}
