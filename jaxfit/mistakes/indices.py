"""Finds indices that JAX would clamp, wrap or drop without a word.

A mask may keep such an index from the result, as it does with padding. So the test is not whether
an index is out of range, but whether it matters: the jaxpr is run with every such index sent to its
axis's first element, and again with it sent to the last. The results must agree.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.lax import GatherScatterMode

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.config import float_limits
from jaxfit._engine.jaxpr import Tagged, bind, equations, interpret, names_of, untag
from jaxfit._engine.pytree import Box
from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.core.target import Target
from jaxfit.mistakes.programs import example, inputs, trace

Function = Callable[[Any, Any], Any]  # Of the parameters and the data.

# The parameter that holds a primitive's inner jaxprs. Their inputs are its last operands.
_BODIES = {
    "jit": "jaxpr", "scan": "jaxpr", "while": "body_jaxpr", "cond": "branches",
    "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr",
}  # fmt: skip


class _Use(NamedTuple):
    """One place where an index is used, in the order of the jaxpr."""

    number: int
    size: int  # How many values the index may take.
    sources: frozenset[str]  # The inputs that it is computed from.


# Takes a use, the index and which of its elements are out of range. Returns the index to use.
Visitor = Callable[[_Use, Array, Array], Array]


def _is_one_hot(eqn: Any) -> bool:
    return eqn.primitive.name == "jit" and eqn.params["name"] == "_one_hot" and len(eqn.invars) == 1


def _indexes(eqn: Any) -> bool:
    return eqn.primitive.name.startswith(("gather", "scatter", "dynamic_")) or _is_one_hot(eqn)


def _limits(eqn: Any) -> list[int]:
    """How many values each index of a gather or a scatter may take. Empty if it chose a `mode`."""
    params, operand = eqn.params, eqn.invars[0].aval
    axes, mode = params["dimension_numbers"], params["mode"]
    if eqn.primitive.name != "gather":
        # JAX's own `nonzero` counts in integers, and means to drop an index.
        if mode == GatherScatterMode.CLIP or not jnp.issubdtype(operand.dtype, jnp.floating):
            return []
        return [operand.shape[axis] for axis in axes.scatter_dims_to_operand_dims]
    # `vmap` also makes clipping gathers, of scalar indices. Those collapse no axis.
    clips = mode == GatherScatterMode.CLIP and axes.collapsed_slice_dims
    if clips or (mode == GatherScatterMode.FILL_OR_DROP and _is_chosen(params["fill_value"])):
        return []
    return [operand.shape[axis] - params["slice_sizes"][axis] + 1 for axis in axes.start_index_map]


def _is_chosen(fill_value: Any) -> bool:
    """Whether it is not JAX's default: NaN, or the most extreme integer."""
    return fill_value is not None and bool(abs(float(fill_value)) < 2**31 - 1)


def _wrapped_size(eqn: Any, made_by: dict[Any, Any], scope: str) -> tuple[int, int] | None:
    """If `eqn` is JAX's `i + size if i < 0 else i`: which operand `i` is, and the size."""
    if eqn.primitive.name == "select_n" and len(eqn.invars) == 3:
        plain, shifted = 1, 2
    elif scope == "_take" and eqn.params.get("name") == "_where":
        plain, shifted = 2, 1
    else:
        return None
    numbers = []
    for place, name in ((0, "lt"), (shifted, "add")):
        atom = eqn.invars[place]
        step = None if isinstance(atom, Literal) else made_by.get(atom)
        if not (step and step.primitive.name == name and step.invars[0] is eqn.invars[plain]):
            return None
        numbers.append(getattr(step.invars[1], "val", None))
    integral = jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.integer)
    return (plain, int(numbers[1])) if integral and numbers[0] == 0 and numbers[1] else None


class _Rewriter:
    """Evaluates a jaxpr, and passes each index that depends on no parameter through a visitor."""

    def __init__(self, visitor: Visitor) -> None:
        self.visitor, self.numbers = visitor, itertools.count()

    def run(self, program: Any, args: list[Any], scope: str = "") -> list[Any]:
        made_by = {var: eqn for eqn in program.eqns for var in eqn.outvars}

        def rule(eqn: Any, args: list[Any]) -> list[Any]:
            sources = frozenset[str]().union(*map(names_of, args))
            values = self._operands(eqn, args, _wrapped_size(eqn, made_by, scope))
            if eqn.primitive.name in _BODIES and not _is_one_hot(eqn):
                eqn, each = self._enter(eqn, args)
            else:
                each = [sources] * len(eqn.outvars)
            return list(map(Tagged, bind(eqn, values), each))

        return interpret(program, args, rule, lambda eqn: False)

    def _visit(
        self, index: Any, sources: frozenset[str], size: int, *, too_large: bool = True
    ) -> Any:
        if any(name.startswith("params") for name in sources):
            return index
        index = jnp.asarray(index)
        outside = (index < 0) | (index >= size) & too_large
        return self.visitor(_Use(next(self.numbers), size, sources), index, outside)

    def _operands(self, eqn: Any, args: list[Any], wrapped: tuple[int, int] | None) -> list[Any]:
        name, values = eqn.primitive.name, list(map(untag, args))
        if wrapped and (sources := names_of(args[wrapped[0]])):
            # Code may count from the end. In data, a negative index is the code of a missing value.
            values[1:] = [self._visit(values[wrapped[0]], sources, wrapped[1], too_large=False)] * 2
        elif _is_one_hot(eqn):
            before, after = (list(var.aval.shape) for var in (*eqn.invars, *eqn.outvars))
            size = next(n for n, m in zip(after, [*before, None], strict=True) if n != m)
            values[0] = self._visit(values[0], names_of(args[0]), size)
        elif name.startswith("dynamic_"):
            shape = eqn.invars[0].aval.shape
            widths = eqn.params.get("slice_sizes") or eqn.invars[1].aval.shape
            for i in range(-len(shape), 0):
                values[i] = self._visit(values[i], names_of(args[i]), shape[i] - widths[i] + 1)
        elif name.startswith(("gather", "scatter")) and (limits := _limits(eqn)):
            parts = [
                self._visit(values[1][..., i], names_of(args[1]), size)
                for i, size in enumerate(limits)
            ]
            values[1] = jnp.stack(parts, -1)
        return values

    def _enter(self, eqn: Any, args: list[Any]) -> tuple[Any, list[frozenset[str]]]:
        """`eqn` with its inner jaxprs rewritten, and the sources of each of its results."""
        key, found = _BODIES[eqn.primitive.name], [frozenset[str]()] * len(eqn.outvars)

        def rewrite(body: Any) -> Any:
            own = args[len(args) - len(body.in_avals) :]

            def run(*values: Any) -> list[Any]:
                tagged = list(map(Tagged, values, map(names_of, own)))
                out = self.run(body, tagged, eqn.params.get("name", ""))
                found[:] = [known | names_of(x) for known, x in zip(found, out, strict=True)]
                return list(map(untag, out))

            return jax.make_jaxpr(run)(*body.in_avals)

        inner = eqn.params[key]
        inner = tuple(map(rewrite, inner)) if isinstance(inner, tuple) else rewrite(inner)
        if eqn.primitive.name in {"scan", "while", "cond"}:  # Values mix from step to step.
            found = [frozenset[str]().union(*map(names_of, args))] * len(found)
        return eqn.replace(params=eqn.params | {key: inner}), found


def _visited(fn: Function, params: Any, data: Any, visitor: Visitor) -> list[Any]:
    """The leaves of `fn(params, data)`."""
    args = [Tagged(x, frozenset([name])) for name, x in inputs(params, data).items()]
    return list(map(untag, _Rewriter(visitor).run(trace(fn, params, data), args)))


def _changes(fn: Function, params: Any, data: Any, only: int | None = None) -> list[Array]:
    """Which elements of each result depend on an index out of range, at one use or at any."""

    def send(use: _Use, index: Array, outside: Array, *, last: bool) -> Array:
        end = (use.size - 1) * (last and only in {None, use.number})
        return jnp.where(outside, jnp.asarray(end, index.dtype), index)

    first, last = (
        _visited(fn, params, data, functools.partial(send, last=last)) for last in (False, True)
    )
    rounding = 100 * float_limits().eps
    return [
        ~jnp.isclose(a, b, rtol=rounding, atol=0, equal_nan=True)
        for a, b in zip(first, last, strict=True)
    ]


def _once(fn: Callable[[Any, Any], Any], params: Any, data: Any) -> Any:
    run = jax.jit(lambda box: fn(*box.content), compiler_options=QUICK_COMPILE)
    return jax.device_get(run(Box((params, data))))


def _out_of_range(fn: Function, params: Any, data: Any) -> Iterator[tuple[_Use, Any, Any]]:
    """Each use that has such an index, with all its indices and which they are, flattened."""
    seen: dict[_Use, list[Any]] = {}

    def record(use: _Use, index: Array, outside: Array) -> Array:
        parts = seen.setdefault(use, [])
        jax.debug.callback(lambda *x: parts.append([np.ravel(v) for v in x]), index, outside)
        return index

    _once(functools.partial(_visited, fn, visitor=record), params, data)
    jax.effects_barrier()
    for use, parts in seen.items():
        if parts and (found := np.concatenate(parts, axis=1))[1].any():
            yield use, found[0], found[1].astype(bool)


def _explain(name: str, use: _Use, index: Any, outside: Any, arrays: dict[str, Any]) -> str:
    """Says which row of which input the first index out of range comes from, if one does."""
    place = outside.argmax()
    fault = f"{name} uses the index {index[place]:.0f} on an axis of size {use.size}."
    candidates = []
    for source in sorted(use.sources):
        values = np.atleast_1d(arrays[source])
        spot = place if values.size == index.size else np.argmax(values.ravel() == index[place])
        if values.size == index.size or values.flat[spot] == index[place]:
            row = np.unravel_index(spot, values.shape)[0]
            where = f"{source}, which is {values.flat[spot]} in row {row} (counting from 0)"
            candidates.append((values.flat[spot] != index[place], where))
    if use.sources:
        fault += f" It comes from {min(candidates)[1] if candidates else sorted(use.sources)}."
    return (
        f"{fault} Indices must run from 0 to {use.size - 1}. Drop or mask the rows of a missing "
        "category, such as pandas' code -1."
    )


def refuse_in(name: str, fn: Function, params: Any, data: Any) -> None:
    """Raises if the result of `fn(params, data)` depends on an index that is out of range."""
    if not any(map(_indexes, equations(trace(fn, params, data)))):
        return
    for use, index, outside in _out_of_range(fn, params, data):
        changes = _once(functools.partial(_changes, fn, only=use.number), params, data)
        if changed := [change.ravel() for change in changes if change.any()]:
            if changed[0].size == outside.size and (outside & changed[0]).any():
                outside &= changed[0]  # The other rows are masked.
            raise ValueError(_explain(name, use, index, outside, inputs(params, data)))


@per_signature
def _indexing(target: Target) -> tuple[str, ...]:
    """The model's functions that index at all."""
    params, model = example(target), target.model
    return tuple(
        name
        for name in ("log_likelihood", "log_prior", "derived")
        if (fn := getattr(model, name))
        and any(map(_indexes, equations(trace(fn, params, target.data))))
    )


@functools.partial(jax.jit, static_argnums=2, compiler_options=QUICK_COMPILE)
def _probe(target: Target, x: Array, names: tuple[str, ...]) -> tuple[Any, list[Array]]:
    params = target.params(x)
    changes = (_changes(getattr(target.model, name), params, target.data) for name in names)
    return params, [jnp.array([change.any() for change in each]).any() for each in changes]


def refuse_indices_out_of_range(target: Target, points: np.ndarray) -> None:
    """One program, kept for the model, looks for them. Only a fault takes others, to explain it."""
    for x in points if (names := _indexing(target)) else ():
        params, changed = _probe(target, x, names)
        for name in itertools.compress(names, changed):
            refuse_in(name, getattr(target.model, name), params, target.data)
