"""Finds a column that broadcasts against a vector, which turns n terms into n x n.

Many models pair everything with everything on purpose, so a pairing is a mistake only if

- its two sides come from different inputs, unlike those of `t[:, None] - t`;
- it meets no array of its own full shape, such as a matrix of observations;
- and either the likelihood returns its terms as they are, or the column's second axis came with
  an input and its length is the vector's.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.jaxpr import interpret, is_call
from jaxfit.core.target import Target
from jaxfit.mistakes.programs import example, inputs, trace

_BROADCASTING = {
    "add", "sub", "mul", "div", "rem", "pow", "max", "min", "atan2", "select_n", "and", "or",
    "eq", "ne", "lt", "le", "gt", "ge", "igamma", "igammac", "regularized_incomplete_beta",
}  # fmt: skip
_RESHAPING = {"reshape", "squeeze", "transpose", "concatenate", "broadcast_in_dim"}


class _Pairing(NamedTuple):
    description: str
    certain: bool  # Whether it is a mistake even if its terms are then summed or solved for.
    intact: bool = True  # Whether each pair is still an element of its own.


class _Value(NamedTuple):
    """What is known of an array in a jaxpr."""

    extent: tuple[int, ...]  # Its shape, with 1 for each axis along which it only repeats.
    sources: frozenset[str] = frozenset()
    column: str | None = None  # The input of shape (n, 1) that it has its last axis from.
    vector: bool = False  # Whether it is a vector that has gained a leading axis.
    pairing: _Pairing | None = None

    def describe(self) -> str:
        shape = self.extent[1:] if self.vector else self.extent
        return f"a value of shape {shape} from {self.column or ', '.join(sorted(self.sources))}"


def _is_column(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[-1] == 1 and shape[-2] > 1


def _pair(operands: list[_Value], extent: tuple[int, ...]) -> _Pairing | None:
    """The pairing that an elementwise operation makes or passes on, if any."""
    if any(x.extent == extent and not x.pairing for x in operands):
        return next((x.pairing for x in operands if x.pairing and not x.pairing.intact), None)
    if inherited := next((x.pairing for x in operands if x.pairing), None):
        return inherited
    column = next((x for x in operands if _is_column(x.extent)), None)
    row = next((x for x in operands if _is_column(x.extent[-2:][::-1])), None)
    if not (column and row and column.sources and row.sources) or column.sources == row.sources:
        return None
    square = extent[-1] == extent[-2]
    if not (square or column.column):
        return None
    description = f"{column.describe()} with {row.describe()}, and they broadcast to {extent}"
    return _Pairing(description, certain=bool(square and column.column and row.vector))


def _propagate(eqn: Any, args: list[Any]) -> list[_Value]:
    operands = [x if isinstance(x, _Value) else _Value(np.shape(x)) for x in args]
    sources = frozenset[str]().union(*(x.sources for x in operands))
    column = next((x.column for x in operands if x.column), None)
    name, results = eqn.primitive.name, []
    for var in eqn.outvars:
        extent = shape = getattr(var.aval, "shape", ())
        pairing, vector = next((x.pairing for x in operands if x.pairing), None), False
        unary = len(operands) == 1 and eqn.invars[0].aval.shape == shape
        if name == "broadcast_in_dim":
            kept = dict(zip(eqn.params["broadcast_dimensions"], operands[0].extent, strict=True))
            extent = tuple(kept.get(axis, 1) for axis in range(len(shape)))
            vector = operands[0].vector or list(kept) == [len(shape) - 1] != [0]
        elif name in _BROADCASTING or (unary and name not in _RESHAPING):
            extent = np.broadcast_shapes(*(x.extent for x in operands))
            pairing = _pair(operands, extent)
            vector = any(x.vector and x.extent == extent for x in operands)
        elif pairing and name not in _RESHAPING:
            pairing = pairing._replace(intact=False) if pairing.certain else None
        results.append(
            _Value(extent, sources, (_is_column(extent) and column) or None, vector, pairing)
        )
    return results


@per_signature
def refuse_outer_broadcasts(target: Target) -> None:
    params = example(target)
    values = [
        _Value(x.shape, frozenset([name]), name if _is_column(x.shape) else None)
        for name, x in inputs(params, target.data).items()
    ]
    for name in ("log_likelihood", "log_prior"):
        if (fn := getattr(target.model, name)) is None:
            continue
        results = interpret(trace(fn, params, target.data), values, _propagate, is_call)
        for pairing in (x.pairing for x in results if isinstance(x, _Value) and x.pairing):
            raise ValueError(
                f"{name} combines {pairing.description}. That gives a term for every pair "
                "of rows, not one for each row. Give both one shape, as .ravel() does. If every "
                "pair is meant, add the axis to a flat array with [:, None], and sum over it."
            )
