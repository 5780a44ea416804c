"""Finds the terms of a log-density that no value of the parameters makes finite."""

import functools
from typing import Any

import numpy as np
from scipy.sparse import issparse

from jaxfit.bridges.pymc.evaluation import Evaluation
from jaxfit.bridges.pymc.operations import in_numpy, is_traced, name_of

# Operations whose result is not finite if an operand is not.
_CONTAGIOUS = {"Add", "Sub", "Mul", "Neg", "Sqr", "Abs", "Cast", "Identity", "SpecifyShape"}


def _is_coincidence(node: Any) -> bool:
    """Whether it asks if a real number equals another, which has probability zero."""
    return name_of(node) == "EQ" and any(x.dtype.startswith("float") for x in node.inputs)


def impossible(terms: Any, known: Evaluation) -> np.ndarray:
    """Which elements are infinite or NaN because of the data alone."""

    @functools.cache
    def mask(variable: Any) -> np.ndarray:
        value = known[variable]
        if not is_traced(value):
            return np.array(False) if issparse(value) else ~np.isfinite(value)
        return np.broadcast_to(passed_on(variable.owner), value.shape)

    def passed_on(node: Any) -> Any:
        name = name_of(node)
        if name in _CONTAGIOUS:
            return functools.reduce(np.logical_or, map(mask, node.inputs))
        if name == "TrueDiv":
            return mask(node.inputs[0])
        if name == "Sum":
            return mask(node.inputs[0]).any(node.op.axis)
        if name == "DimShuffle":
            return in_numpy(node, [mask(node.inputs[0])])[0]
        if name == "Dot":
            left, right = map(mask, node.inputs)
            return np.logical_or.outer(left.any(-1), right.any(0))
        if name != "Switch":
            return False
        condition, first, second = node.inputs
        if not is_traced(known[condition]):
            return np.where(known[condition], mask(first), mask(second))
        return mask(second) & (mask(first) | _is_coincidence(condition.owner))

    return mask(terms)
