"""Summarises draws as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit.results.read import variables

if TYPE_CHECKING:
    import pandas as pd
    from xarray import Dataset, DataTree


def summary(
    draws: "DataTree | Dataset", names: Sequence[str] | None = None, prob: float = 0.9
) -> "pd.DataFrame":
    """The `mean`, `sd`, `median` and central interval (`low`, `high`) of each element.

    Args:
        draws: A fit, or the result of `predict`.
        names: The variables to describe. The default is all.
        prob: The interval's probability.
    """
    import pandas as pd

    if not 0 < prob < 1:
        raise ValueError(f"prob must lie strictly between 0 and 1, not {prob!r}.")
    dataset: Any = draws["posterior"].dataset if hasattr(draws, "children") else draws
    names = [names] if isinstance(names, str) else list(names or dataset.data_vars)
    for name in names:
        inputs.choice("variable", name, dataset.data_vars)
    tables = []
    for variable in variables(dataset.variables, names):
        x = variable.draws.reshape(-1, variable.draws.shape[2]).astype(float, copy=False)
        columns = [x.mean(0), x.std(0), *np.quantile(x, [0.5, (1 - prob) / 2, (1 + prob) / 2], 0)]
        index = [variable.element(i) for i in range(x.shape[1])]
        tables.append(pd.DataFrame(np.transpose(columns), index))
    return pd.concat(tables).set_axis(["mean", "sd", "median", "low", "high"], axis=1)
