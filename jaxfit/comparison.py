"""Ranks fits by their leave-one-out predictions."""

import inspect
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit import _inputs
from jaxfit.diagnostics import SamplingWarning, diagnose

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree

_METHODS = {"stacking": "stacking", "pseudo-bma": "pseudo-BMA", "bb-pseudo-bma": "BB-pseudo-BMA"}


def compare(fits: Mapping[Any, "DataTree"], method: str = "stacking") -> "pd.DataFrame":
    """Ranks fits of the same data by ArviZ's PSIS-LOO, best first.

    A fit that fails `diagnose` comes last and gets no weight, whatever its score.

    Args:
        fits: Results of `sample`, by name.
        method: The weights: "stacking", "pseudo-bma", or "bb-pseudo-bma" for pseudo-BMA with the
            Bayesian bootstrap.

    Returns:
        A row for each name: `rank`, `elpd` and its `se`, the effective number of parameters `p`,
        `elpd_diff` from the first row and its `dse`, `weight`, the largest `pareto_k`, and
        whether the fit is `ok`.

    Warns:
        SamplingWarning: For a fit that fails, or whose Pareto k is too high to trust its elpd.
    """
    import pandas as pd

    if not isinstance(fits, Mapping) or not fits:
        raise ValueError('compare takes a dict of fits by name, such as {"a": fit_a, "b": fit_b}.')
    _inputs.choice("method", method := str(method).lower(), _METHODS)
    names = sorted(fits, key=str)  # The caller's order must not matter.
    ok = {name: diagnose(fits[name]).ok for name in names}
    _require_same_data(fits)
    scores = {name: score for name in names if (score := _loo(fits[name])) is not None}
    ok = {name: ok[name] and name in scores for name in names}
    names.sort(key=lambda name: (not ok[name], -scores[name].elpd if name in scores else np.inf))
    weights = _weights({name: scores[name] for name in names if ok[name]}, method)

    rows = {}
    for rank, name in enumerate(names):
        rows[name] = {"rank": rank, "weight": weights.get(name, 0.0), "ok": ok[name]}
        if name in scores:
            rows[name] |= _summary(scores[name], scores[names[0]])
        if not ok[name]:
            message = f"{name!r} fails its verdict, so it is ranked last. See jaxfit.diagnose."
            warnings.warn(message, SamplingWarning, stacklevel=2)
        elif high := np.flatnonzero(scores[name].pareto_k > scores[name].good_k).tolist():
            message = f"The elpd of {name!r} is unreliable: Pareto k is too high in rows {high}."
            warnings.warn(message, SamplingWarning, stacklevel=2)
    columns = ["rank", "elpd", "se", "p", "elpd_diff", "dse", "weight", "pareto_k", "ok"]
    return pd.DataFrame(list(rows.values()), index=names, columns=columns)


def _pointwise(name: Any, fit: "DataTree") -> Any:
    variables = list(fit["log_likelihood"].data_vars) if "log_likelihood" in fit.children else []
    if len(variables) != 1:
        raise ValueError(f"{name!r} needs one pointwise log likelihood, but has {len(variables)}.")
    return fit["log_likelihood"].dataset[variables[0]]


def _require_same_data(fits: Mapping[Any, "DataTree"]) -> None:
    shapes = {name: _pointwise(name, fit).shape[2:] for name, fit in fits.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"The fits are of different data: their observations number {shapes}.")
    seen: dict[Any, tuple[Any, np.ndarray]] = {}
    for name, fit in fits.items():
        observed = fit["observed_data"].data_vars if "observed_data" in fit.children else {}
        for key, array in observed.items():
            first, values = seen.setdefault(key, (name, array.values))
            if array.shape == values.shape == shapes[name] and np.any(array.values != values):
                raise ValueError(
                    f"{first!r} and {name!r} are fits of different data: {key!r} differs. If that "
                    "is only a predictor, name the observations with Model(observed=...)."
                )


def _loo(fit: "DataTree") -> Any:
    """ArviZ's result, or None for draws that it cannot score."""
    from arviz_stats import loo
    from arviz_stats.base import array_stats

    terms = _pointwise(None, fit).values
    if terms.shape[1] < 25 or not np.isfinite(terms).all() or np.all(terms == terms[:1, :1]):
        return None
    efficiency = array_stats.ess(
        terms.reshape(*terms.shape[:2], -1).sum(-1), method="mean", relative=True
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter of Pareto")
        return loo(fit, pointwise=True, reff=float(np.clip(np.nan_to_num(efficiency), 0.05, 1)))


def _standard_error(terms: np.ndarray) -> float:
    """Of their sum. ArviZ's own differs between its versions, by sqrt(n / (n - 1))."""
    return float(np.sqrt(terms.size * terms.var()))


def _summary(score: Any, best: Any) -> dict[str, float]:
    difference = score.elpd_i.values - best.elpd_i.values
    return {
        "elpd": score.elpd,
        "se": _standard_error(score.elpd_i.values),
        "p": score.p,
        "elpd_diff": difference.sum(),
        "dse": _standard_error(difference),
        "pareto_k": float(score.pareto_k.max()),
    }


def _weights(scores: dict[Any, Any], method: str) -> dict[Any, float]:
    from arviz_stats import compare as arviz_compare

    if len(scores) < 2:
        return dict.fromkeys(scores, 1.0)
    # ArviZ 1 rounds its table unless told not to. ArviZ 0.8 neither rounds nor takes the option.
    rounds = "round_to" in inspect.signature(arviz_compare).parameters
    numbered = {str(i): score for i, score in enumerate(scores.values())}
    table = arviz_compare(
        numbered, method=_METHODS[method], **({"round_to": "none"} if rounds else {})
    )
    return {name: max(0.0, float(table.loc[str(i), "weight"])) for i, name in enumerate(scores)}
