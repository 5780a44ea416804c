"""Summarises draws as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit.diagnostics.convergence import convergence, is_constant, mean_error
from jaxfit.diagnostics.verdict import MIN_DRAWS
from jaxfit.results.read import variables

if TYPE_CHECKING:
    import pandas as pd
    from xarray import Dataset, DataTree


_ESTIMATES = "mean", "sd", "median", "low", "high"
_DIAGNOSTICS = "r_hat", "ess_bulk", "ess_tail", "mcse_mean"


def _estimates(draws: np.ndarray, prob: float) -> list[np.ndarray]:
    x = draws.reshape(-1, draws.shape[2]).astype(float, copy=False)
    with np.errstate(invalid="ignore"):
        return [x.mean(0), x.std(0), *np.quantile(x, [0.5, (1 - prob) / 2, (1 + prob) / 2], 0)]


def _diagnostics(draws: np.ndarray, superchains: int) -> np.ndarray:
    columns = np.full((len(_DIAGNOSTICS), draws.shape[2]), np.nan)
    if draws.shape[1] >= MIN_DRAWS and (varying := ~is_constant(draws)).any():
        values = np.moveaxis(draws if varying.all() else draws[..., varying], -1, 0)
        columns[:, varying] = [*convergence(values, superchains), mean_error(values)]
    return columns


def summary(
    draws: "DataTree | Dataset", names: Sequence[str] | None = None, prob: float = 0.9
) -> "pd.DataFrame":
    """The `mean`, `sd`, `median` and central interval (`low`, `high`) of each element.

    A fit also gets ArviZ's `r_hat`, `ess_bulk`, `ess_tail` and `mcse_mean`, as `diagnose` has
    them. They are NaN for a constant, and for fewer than 8 draws a chain.

    Args:
        draws: A fit, one of its groups, or a Dataset such as the result of `predict`.
        names: The variables to describe. The default is all.
        prob: The interval's probability.
    """
    import pandas as pd

    if not 0 < prob < 1:
        raise ValueError(f"prob must lie strictly between 0 and 1, not {prob!r}.")
    tree: Any = draws if hasattr(draws, "children") else None
    dataset: Any = draws if tree is None else tree.children.get("posterior", tree).dataset
    if not {"chain", "draw"} <= set(getattr(dataset, "dims", ())):
        raise ValueError("Expected a fit or predictions, with the axes chain and draw.")
    names = [names] if isinstance(names, str) else list(names or dataset.data_vars)
    for name in names:
        inputs.choice("variable", name, dataset.data_vars)
    tables = []
    for variable in variables(dataset.variables, names):
        columns = dict(zip(_ESTIMATES, _estimates(variable.draws, prob), strict=True))
        if tree is not None:
            found = _diagnostics(variable.draws, int(tree.root.attrs.get("superchains", 0)))
            columns |= zip(_DIAGNOSTICS, found, strict=True)
        index = [variable.element(i) for i in range(variable.draws.shape[2])]
        tables.append(pd.DataFrame(columns, index))
    return pd.concat(tables)
