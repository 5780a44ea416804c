"""Interval arithmetic, to decide the comparisons that a parameter's support settles.

PyMC checks every scale and probability in every density. Most such checks cannot fail, and would
only slow the gradient. The arithmetic is that of real numbers, in which nothing underflows.
"""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

_TINY, _HUGE = math.ulp(0.0), sys.float_info.max

# Operations whose result holds only elements of their first operand.
_REARRANGING = {
    "DimShuffle", "Reshape", "Alloc", "SpecifyShape", "ExtractDiag", "Repeat", "Max", "Min",
    "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Identity", "TensorFromXTensor",
    "XTensorFromTensor", "ScalarFromTensor", "TensorFromScalar",
}  # fmt: skip


class Range(NamedTuple):
    """Closed bounds on all elements of an array."""

    low: float
    high: float

    @classmethod
    def of(cls, array: Any) -> "Range":
        array = np.asarray(array)
        if array.dtype.kind not in "biuf" or not array.size or np.isnan(array).any():
            return ANY
        return cls(float(array.min()), float(array.max()))

    @classmethod
    def inside(cls, low: Any, high: Any) -> Self:
        """That of the numbers strictly between two bounds."""
        return cls(math.nextafter(np.min(low), math.inf), math.nextafter(np.max(high), -math.inf))

    @property
    def is_finite(self) -> bool:
        return self.low >= -_HUGE and self.high <= _HUGE

    def negated(self) -> "Range":
        return Range(-self.high, -self.low)


ANY, FINITE, POSITIVE = Range(-math.inf, math.inf), Range(-_HUGE, _HUGE), Range(_TINY, _HUGE)


def _sum(a: Range, b: Range) -> Range:
    return Range(max(a.low + b.low, -_HUGE), min(a.high + b.high, _HUGE))


def _product(a: Range, b: Range) -> Range:
    ends = [x * y for x in a for y in b]
    least = _TINY if a.low > 0 and b.low > 0 else -_HUGE
    return Range(max(min(ends), least), max(min(max(ends), _HUGE), least))


def _truth(always: bool, never: bool) -> Range:
    return Range(float(always), float(not never))


def _logic(name: str, operands: Sequence[Range]) -> Range | None:
    """The range of a comparison, or of an operation on truth values."""
    match name, operands:
        case "GT", [a, b]:
            return _truth(a.low > b.high, a.high <= b.low)
        case "GE", [a, b]:
            return _truth(a.low >= b.high, a.high < b.low)
        case "LT" | "LE", [a, b]:
            return _logic(name.replace("L", "G"), [b, a])
        case "EQ", [a, b]:
            return _truth(False, a.low > b.high or a.high < b.low)
        case "NEQ", [a, b]:
            return _truth(a.low > b.high or a.high < b.low, False)
        case "IsInf", [a]:
            return _truth(False, a.is_finite)
        case "AND" | "Mul", _:
            return Range(min(x.low for x in operands), min(x.high for x in operands))
        case "OR", _:
            return Range(max(x.low for x in operands), max(x.high for x in operands))
    return None


def _arithmetic(name: str, operands: Sequence[Range]) -> Range:
    """The range of an operation on finite numbers."""
    match name, operands:
        case "Add", _:
            return functools.reduce(_sum, operands)
        case "Sub", [a, b]:
            return _sum(a, b.negated())
        case "Neg", [a]:
            return a.negated()
        case "Mul", _:
            return functools.reduce(_product, operands)
        case "TrueDiv", [a, b]:
            return _product(a, POSITIVE) if b.low > 0 else ANY
        case "Reciprocal" | "Sqrt" | "Pow", [a, *_]:
            return POSITIVE if a.low > 0 else ANY
        case "Sign", [a]:
            return Range(np.sign(a.low), np.sign(a.high))
        case "Sqr" | "Abs", [a]:
            return POSITIVE if a.low > 0 else Range(0, _HUGE)
        case "Exp" | "Softplus", _:
            return POSITIVE
        case "Sigmoid" | "Softmax", _:
            return Range(_TINY, 1)
        case "Log", [a]:
            return FINITE if a.low > 0 else ANY
        case "Log1p", [a]:
            return FINITE if a.low > -1 else ANY
        case "Sum" | "Dot" | "Dot22" | "LogSoftmax", _:
            return FINITE
    return ANY


def propagate(name: str, operands: Sequence[Range], dtype: str) -> Range:
    """The range of the result of the operation whose class has this name."""
    if name in _REARRANGING:
        return operands[0]
    if name in {"Switch", "MakeVector"}:
        choices = operands[name == "Switch" :]
        return Range(min(x.low for x in choices), max(x.high for x in choices))
    if dtype == "bool":
        return _logic(name, operands) or Range(0, 1)
    return _arithmetic(name, operands) if all(x.is_finite for x in operands) else ANY
