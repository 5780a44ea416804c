"""Values for each observation and draw, also those that the fit was too large to hold."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxfit._engine import inputs
from jaxfit._engine.rows import Rows
from jaxfit.analysis.origin import natural, posterior_of
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior
from jaxfit.results.draws import record_types
from jaxfit.results.read import omitted, variables

if TYPE_CHECKING:
    from xarray import DataTree

_BLOCK = 2**22  # Numbers.


@functools.cache
def _computation(name: str) -> Callable[[Target, Array], Array]:
    if name == "log_likelihood":
        return Target.log_likelihood
    return lambda target, x: target.constrain(x)[name]


def pointwise(
    fit: "DataTree", name: str = "log_likelihood", post: Posterior | None = None
) -> Iterator[np.ndarray]:
    """Yields the log likelihood or a derived value in blocks of draws, one chain after another.

    A fit leaves out any such value that has more than 2^25 numbers. This computes it. The log
    likelihoods of several observed variables come end to end, in the order of their names.

    Args:
        post: Only for a saved fit of your own model.

    Example:
        total = sum(block.sum(0) for block in jaxfit.pointwise(fit, "p_outlier"))
    """
    likelihood = name == "log_likelihood"
    stored = fit.children.get("log_likelihood" if likelihood else "posterior", None)
    keys = [] if stored is None else [k for k in stored.data_vars if likelihood or k == name]
    if stored is not None and keys:
        if len(keys) > 1:
            found = variables(stored.variables, sorted(keys, key=str))
            values = np.concatenate([variable.draws for variable in found], axis=2)
        else:
            values = stored.dataset[keys[0]].transpose("chain", "draw", ...).values
        rows = values.reshape(-1, *values.shape[2:])
        step = max(1, _BLOCK // max(1, rows[:1].size))
        return (rows[start : start + step] for start in range(0, len(rows), step))
    inputs.choice("pointwise value", name, omitted(fit))
    target, flat = natural(fit, posterior_of(fit, post))
    width = max(np.prod(t.shape, dtype=int) for t in record_types(target).values())
    compute = Rows(_computation(name), target, width=width, most=1024)
    rows, step = flat.reshape(-1, target.dim), max(1, _BLOCK // width)
    return (compute(target, rows[start : start + step]) for start in range(0, len(rows), step))


def posterior_mean(fit: "DataTree", name: str) -> np.ndarray:
    """Of a pointwise value. One that the fit left out is computed at a few hundred draws."""
    if name not in fit["posterior"].data_vars:
        chains, draws = (fit["posterior"].sizes[dim] for dim in ("chain", "draw"))
        fit = fit.isel(draw=slice(None, None, min(draws, chains * draws // 400 + 1)))
    count = fit["posterior"].sizes["chain"] * fit["posterior"].sizes["draw"]
    return np.asarray(sum(block.sum(0) for block in pointwise(fit, name))) / count
