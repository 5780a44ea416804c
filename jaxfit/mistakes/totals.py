"""Compares a model's `total` with the sum that it stands for."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.config import float_limits
from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.core.target import Target

_HARMLESS = 1e-3  # In log-density.
_ROUNDING_POWER = 0.6  # Sufficient statistics cancel, and may keep only this share of the digits.


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE)
def _both_ways(target: Target, x: Array, weights: Array) -> tuple[Any, Array, Array]:
    assert target.model.total is not None
    params = target.params(x)
    terms = weights * target.pointwise(params).ravel()
    return target.model.total(params, target.data, weights), terms.sum(), jnp.abs(terms).sum()


def refuse_wrong_total(target: Target, points: np.ndarray) -> None:
    """The two may differ by a constant, which changes no posterior."""
    if target.model.total is None:
        return
    count = jax.eval_shape(Target.log_likelihood, target, points[0]).size
    random = np.random.default_rng(0).uniform(size=count)
    trials = {"sum of log_likelihood": np.ones(count), "weighted sum of log_likelihood": random}
    for goal, weights in trials.items():
        total, summed, size = np.array([_both_ways(target, x, weights) for x in points], float).T
        finite = np.isfinite(summed)
        gap = total[finite] - summed[finite]
        tolerance = _HARMLESS + float_limits().eps ** _ROUNDING_POWER * size[finite]
        if (np.isfinite(total) != finite).any():
            i = np.argmax(np.isfinite(total) != finite)
        elif (np.abs(gap - gap[:1]) > tolerance + tolerance[:1]).any():
            i = np.flatnonzero(finite)[np.abs(gap).argmax()]
        else:
            continue
        raise ValueError(
            f"The model's total is not the {goal}: at a random point it is {total[i]:.10g}, where "
            f"the sum is {summed[i]:.10g}. They may differ by a constant only."
        )
