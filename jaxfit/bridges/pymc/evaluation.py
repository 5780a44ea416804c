"""Runs a PyTensor graph: in JAX where it depends on a parameter, and in NumPy elsewhere.

So shapes, masks and most of PyMC's checks are settled before JAX sees them, and an operation on the
data alone needs no JAX form.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from jaxfit.bridges.pymc import branches
from jaxfit.bridges.pymc.operations import (
    in_jax,
    in_numpy,
    is_subgraph,
    is_traced,
    jax_type,
    name_of,
    scan,
)
from jaxfit.bridges.pymc.ranges import ANY, Range, propagate
from jaxfit.bridges.pymc.rewrites import interpreted, simplified

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class _OperationError(Exception):
    """Its message is the rest of a sentence that begins with a variable's name."""


@contextlib.contextmanager
def _blaming(node: Any) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise _OperationError(f"uses the operation {node.op}, which has no JAX form.") from error
    except _NEEDS_VALUES as error:
        raise _OperationError(
            f"uses the operation {node.op} with a size that depends on a parameter, which has no "
            "JAX form."
        ) from error
    except (ValueError, TypeError, IndexError, AssertionError) as error:
        raise _OperationError(f"cannot be computed with these data. {node.op}: {error}") from error


@functools.lru_cache(maxsize=64)
def _body(op: Any) -> tuple[list[Any], list[Any]]:
    """The inputs and the simplified outputs of an operation's inner graph."""
    graph = op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph
    # The body of one of PyTensor's own operations could be rewritten to that operation again.
    is_users = isinstance(op, Scan) or type(op) is OpFromGraph
    return graph.inputs, simplified(graph.outputs) if is_users else graph.outputs


class Evaluation:
    """The values of a graph's variables, from those of its inputs and any bounds on them."""

    def __init__(
        self, values: Mapping[Any, Any], ranges: Mapping[Any, Range] | None = None
    ) -> None:
        self.values, self._ranges = dict(values), dict(ranges or {})
        self._infinite: set[Any] = set()  # Those computed from infinite data, as open bounds are.
        self._tails: dict[Any, jax.Array] = {}  # log(1 + exp(-|x|)), by x.

    def __getitem__(self, variable: Any) -> Any:
        return variable.data if isinstance(variable, Constant) else self.values[variable]

    def compute(self, name: str, variable: Any) -> Any:
        """The value of a graph that belongs to the model's variable `name`."""
        try:
            with interpreted(), jax.numpy_rank_promotion("allow"):
                return self._run([variable])[0]
        except _OperationError as error:
            raise ValueError(f"The variable {name!r} {error}") from error.__cause__

    def array(self, name: str, variable: Any) -> jax.Array:
        return jnp.asarray(self.compute(name, variable), jax_type(variable))

    def _run(self, outputs: Sequence[Any]) -> list[Any]:
        for node in toposort(outputs, blockers=self.values):
            with _blaming(node):
                results = self._apply(node, [self[x] for x in node.inputs])
            self.values.update(zip(node.outputs, results, strict=True))
        return [self[x] for x in outputs]

    def range(self, variable: Any) -> Range:
        value = self[variable]
        return self._ranges.get(variable, ANY) if is_traced(value) else Range.of(value)

    def _enter(self, op: Any, args: Sequence[Any], ranges: Sequence[Range] = ()) -> list[Any]:
        inputs, outputs = _body(op)
        known = dict(zip(inputs[::-1], ranges[::-1], strict=False))
        return Evaluation(dict(zip(inputs, args, strict=True)), known)._run(outputs)

    def _apply(self, node: Any, args: list[Any]) -> list[Any]:
        op, name = node.op, name_of(node)
        if isinstance(op, Scan):
            constants = [self.range(x) for x in op.outer_non_seqs(node.inputs)]

            def body(inner: list[Any]) -> list[Any]:
                pairs = zip(self._enter(op, inner, constants), op.inner_outputs, strict=True)
                return [jnp.asarray(x, jax_type(variable)) for x, variable in pairs]

            return scan(op, args, body)
        if name in {"Shape", "Shape_i"}:
            return [np.array(args[0].shape[getattr(op, "i", slice(None))], np.int64)]
        if name == "IfElse":
            pairs = zip(args[1 : 1 + op.n_outs], args[1 + op.n_outs :], strict=True)
            choose = jnp.where if is_traced(args[0]) else lambda c, a, b: a if c else b
            return [choose(args[0], a, b) for a, b in pairs]
        if not (is_subgraph(op) or any(map(is_traced, args))):
            return in_numpy(node, args)
        ranges = [self.range(x) for x in node.inputs]
        if len(node.outputs) == 1:
            self._ranges[node.out] = propagate(name, ranges, getattr(node.out, "dtype", ""))
        if is_subgraph(op):
            return self._enter(op, args, ranges)
        if isinstance(op, CheckAndRaise):
            return [_checked(op, *args)]
        if isinstance(op, Elemwise):
            return self._elementwise(node, args)
        return in_jax(node, args)

    def _elementwise(self, node: Any, args: list[Any]) -> list[Any]:
        Elemwise._check_runtime_broadcast(node, args)
        shape, out = np.broadcast_shapes(*map(np.shape, args)), node.outputs[0]
        low, high = self._ranges.get(out, ANY)
        if out.dtype == "bool" and low == high:
            return [np.full(shape, bool(low))]
        if self._infinite.intersection(node.inputs):
            self._infinite.add(out)
        if name_of(node) == "Second":
            return [_shaped(args[1], shape, out)]
        if name_of(node) == "Switch":
            if (taken := branches.taken(self, node)) is None:
                if not is_traced(args[0]) and any(map(_has_infinity, args)):
                    self._infinite.add(out)
                return [_shaped(branches.select(self, node.inputs), shape, out)]
            self._ranges[out] = self.range(taken)
            return [_shaped(self[taken], shape, out)]
        if name_of(node) in {"Add", "Sub", "Mul", "TrueDiv"} and any(map(_has_infinity, args)):
            self._infinite.add(out)
        if name_of(node) == "Softplus" and out not in self._infinite:
            return [self._softplus(*node.inputs)]
        return self.arithmetic(node, args)

    def _softplus(self, operand: Any) -> jax.Array:
        """A binomial takes that of both x and -x, which share their logarithm."""
        negated = name_of(operand.owner) == "Neg"
        base = operand.owner.inputs[0] if negated else operand
        x = self[base]
        if base not in self._tails:
            self._tails[base] = jnp.log1p(jnp.exp(jnp.where(x >= 0, -x, x)))
        return self._tails[base] + (
            jnp.where(x >= 0, 0, -x) if negated else jnp.where(x >= 0, x, 0)
        )

    def arithmetic(self, node: Any, args: list[Any]) -> list[Any]:
        """Where the data make its result infinite, its gradient is zero and not NaN."""
        results = in_jax(node, args)
        if node.outputs[0] not in self._infinite or results[0].dtype.kind != "f":
            return results
        return in_jax(node, [branches.only_where(jnp.isfinite(results[0]), x) for x in args])


def _has_infinity(value: Any) -> bool:
    return not is_traced(value) and bool(np.isinf(value).any())


def _shaped(value: Any, shape: tuple[int, ...], like: Any) -> Any:
    if is_traced(value):
        return jnp.broadcast_to(value, shape).astype(jax_type(like))
    return np.broadcast_to(value, shape).astype(like.dtype)


def _checked(op: Any, value: Any, *conditions: Any) -> Any:
    """An assertion. Compiled code cannot raise, so a parameter that fails it gives NaN."""
    if not all(x for x in conditions if not is_traced(x)):
        raise ValueError(op.msg)
    for condition in filter(is_traced, conditions):
        value = jnp.where(condition, value, jnp.nan) if value.dtype.kind == "f" else value
    return value
