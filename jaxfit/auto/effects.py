"""Finds what a model makes of a standardised parameter before the data see it.

In a model that is non-centered by hand, z reaches the likelihood through effects such as
`mu + sigma * z`, `z @ root.T` or `cumsum(sigma * z)`. They are affine in z, have as many elements,
and are the last values that other parameters scale. One pass over the jaxpr follows them. A scale
that is applied to each row of the data, as in `sigma * z[group]`, is moved back onto the effects.
One that comes after the observations were subtracted is a noise level, and is left where it is.
"""

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine.jaxpr import (
    Tagged,
    bind,
    interpret,
    is_linear,
    is_table,
    untag,
    without_rejoining,
)
from jaxfit.auto.terms import Density
from jaxfit.core.bijectors import Values

_INITIAL_STATES = 8  # A series may have this many more elements than it has shocks.

_RESHAPING = {"reshape", "squeeze", "transpose", "convert_element_type", "copy", "neg", "rev"}
_SLICING = {"slice", "split", "unstack"}
_JOINING = {"concatenate", "stack", "pad", "scatter", "scatter-add", "scatter-mul", "scatter_mul"}
_SPREADING = {"gather", "dynamic_slice", "broadcast_in_dim", "reduce_sum"}
_RECURRENT = {"cumsum", "scan"}
_MATRIX = {"dot_general", "triangular_solve"}


class Cut(NamedTuple):
    """A value in a jaxpr, times some others. Equations count only if they depend on a parameter.

    Attributes:
        place: The equation and which of its results. None is the parameter itself.
        factors: For each, an equation, which of its operands, and a power of 1 or -1.
        parents: The other parameters that it is computed from.
        scaled, recurrent: Whether a product, or a running sum or a loop, lies on the way to it.
        earlier: What it is computed from, to fall back on.
    """

    place: tuple[int, int] | None
    shape: tuple[int, ...]
    size: int
    factors: tuple[tuple[int, int, int], ...] = ()
    parents: tuple[str, ...] = ()
    scaled: bool = False
    recurrent: bool = False
    earlier: tuple["Cut", ...] = ()


class _Reach(enum.IntEnum):
    """How far a value is from its cuts."""

    SAME = 0  # It is its one cut, but for constants and the order of the elements.
    NARROW = 1
    WIDE = 2  # It has been spread over the rows.
    CURVED = 3  # It is not affine.


@dataclass(frozen=True)
class _Value:
    """What is known of an array in a jaxpr.

    Attributes:
        names, loose: The parameters behind it, and those that enter other than through its cuts.
        uniform: Whether it repeats one number.
        observed: Whether observations have been added to it.
        mixed: Whether a constant matrix has mixed the elements of its cuts.
    """

    names: frozenset[str] = frozenset()
    loose: frozenset[str] = frozenset()
    cuts: tuple[Cut, ...] = ()
    reach: _Reach = _Reach.SAME
    uniform: bool = False
    observed: bool = False
    mixed: bool = False


def _union(cuts: Iterator[Cut]) -> tuple[Cut, ...]:
    return tuple(dict.fromkeys(cuts))


def _is_affine(eqn: Any, args: list[_Value]) -> bool:
    name, own = eqn.primitive.name, [bool(arg.cuts) for arg in args]
    if name == "triangular_solve":
        return not own[0]
    return name in _RESHAPING | _SLICING | _JOINING | _SPREADING | _RECURRENT or is_linear(eqn, own)


@dataclass(frozen=True)
class _Step:
    """One equation that is affine in the parameter `name`."""

    name: str
    size: int
    number: int
    eqn: Any
    args: list[_Value]

    def result(self, index: int, merged: _Value) -> _Value:
        kind, aval = self.eqn.primitive.name, self.eqn.outvars[index].aval
        others = [arg for arg in self.args if not arg.cuts]
        follows = any(arg.names for arg in others)
        narrow = merged.reach < _Reach.WIDE and aval.size <= self.size + _INITIAL_STATES
        sizes = [x.aval.size for x, arg in zip(self.eqn.invars, self.args, strict=True) if arg.cuts]
        same = merged.reach == _Reach.SAME and {*sizes} == {aval.size}
        passed = replace(merged, reach=_Reach.NARROW if narrow else _Reach.WIDE)

        def cut(*, scaled: bool = False, recurrent: bool = False) -> _Value:
            new = Cut(
                (self.number, index),
                aval.shape,
                aval.size,
                parents=tuple(sorted(merged.names - {self.name})),
                scaled=scaled or any(cut.scaled for cut in merged.cuts),
                recurrent=recurrent or any(cut.recurrent for cut in merged.cuts),
                earlier=merged.cuts,
            )
            return replace(merged, loose=frozenset(), cuts=(new,), reach=_Reach.SAME)

        if kind in {"mul", "div"} and follows and not merged.observed:
            if folded := self._folded(merged):
                loose = next(arg.loose for arg in self.args if arg.cuts)
                return replace(merged if same else passed, loose=loose, cuts=folded)
            return cut(scaled=True) if narrow else passed
        if kind in _MATRIX:
            if narrow and not merged.observed and (follows or same):
                return cut(scaled=True)
            return replace(merged, reach=_Reach.WIDE, mixed=True)
        if kind in _RECURRENT:
            return cut(recurrent=True) if narrow else passed
        if kind in _SLICING and merged.reach == _Reach.SAME:
            return cut()
        if kind in {"add", "sub"}:
            if any(x.observed or (kind == "sub" and not x.uniform) for x in others):
                return replace(passed, observed=True)
            return (cut() if follows or not others else merged) if same else passed
        if same and kind in _RESHAPING | {"mul", "div", "broadcast_in_dim"}:
            return merged
        return replace(merged, reach=_Reach.WIDE) if kind in _SPREADING else passed

    def _folded(self, merged: _Value) -> tuple[Cut, ...]:
        """The cuts times the other operand, if that is one number or one for each column."""
        place = int(bool(self.args[0].cuts))
        other, shape = self.args[place], self.eqn.invars[place].aval.shape
        columns = merged.reach == _Reach.WIDE and all(
            len(cut.shape) > 1 and shape[-1:] == cut.shape[-1:] and {*shape[:-1]} <= {1}
            for cut in merged.cuts
        )
        factor = self.number, place, -1 if self.eqn.primitive.name == "div" else 1
        return tuple(
            cut._replace(
                factors=(*cut.factors, factor),
                parents=tuple(sorted(other.names.union(cut.parents))),
                scaled=True,
            )
            for cut in merged.cuts
            if other.uniform or columns
        )


class Effects(NamedTuple):
    """How the data see a parameter.

    Attributes:
        options: Sets of cuts that have as many elements as it has, from the latest.
        loose: The parameters that the data also see by another way than the latest cuts.
        mixed: Whether a constant matrix mixes the cuts on their way, as a design matrix does.
    """

    options: tuple[tuple[Cut, ...], ...] = ()
    loose: frozenset[str] = frozenset()
    mixed: bool = False


def _options(cuts: tuple[Cut, ...], size: int) -> Iterator[tuple[Cut, ...]]:
    while cuts := tuple(cut for cut in cuts if cut.scaled or cut.recurrent or len(cuts) > 1):
        if len(cuts) > 1 and sum(cut.size for cut in cuts) == size:
            yield cuts
        yield from ((cut,) for cut in cuts if 0 <= cut.size - size <= _INITIAL_STATES)
        cuts = _union(earlier for cut in cuts for earlier in cut.earlier)


def find_effects(fn: Density, values: Values, name: str) -> Effects:
    """Those through which the result of `fn` depends on one of its inputs."""
    count, size = itertools.count(), values[name].size

    def rule(eqn: Any, args: list[Any]) -> list[_Value]:
        args = [
            x if isinstance(x, _Value) else _Value(uniform=not is_table(x), observed=is_table(x))
            for x in args
        ]
        kind, own = eqn.primitive.name, [arg for arg in args if arg.cuts]
        names = frozenset[str]().union(*(arg.names for arg in args))
        loose = frozenset[str]().union(*(arg.loose for arg in args))
        number = next(count) if names else -1
        if not own:
            kept = not names or kind in _RESHAPING | {"add", "sub", "broadcast_in_dim"}
            observed = kept and any(arg.observed for arg in args)
            repeated = kind == "broadcast_in_dim" and args[0].uniform
            sizes = (getattr(var.aval, "size", 0) for var in eqn.outvars)
            return [
                _Value(names, loose, uniform=repeated or n == 1, observed=observed) for n in sizes
            ]
        merged = _Value(
            names,
            loose,
            _union(cut for arg in own for cut in arg.cuts),
            max(arg.reach for arg in own),
            observed=any(arg.observed for arg in own),
            mixed=any(arg.mixed for arg in own),
        )
        if merged.reach == _Reach.CURVED or not _is_affine(eqn, args):
            return [replace(merged, reach=_Reach.CURVED)] * len(eqn.outvars)
        step = _Step(name, size, number, eqn, args)
        return [step.result(index, merged) for index in range(len(eqn.outvars))]

    inputs = {
        n: _Value(frozenset([n]), frozenset([n]), uniform=x.size == 1)
        for n, x in sorted(values.items())
    }
    inputs[name] = replace(inputs[name], cuts=(Cut(None, values[name].shape, size),))
    (result,) = interpret(jax.make_jaxpr(without_rejoining(fn))(values), inputs.values(), rule)
    if not isinstance(result, _Value):
        return Effects()
    options = dict.fromkeys(
        tuple(cut._replace(earlier=()) for cut in cuts)
        for cuts in _options(result.cuts, size)
        if any(cut.scaled or cut.recurrent for cut in cuts)
    )
    return Effects(tuple(options), result.loose, result.mixed)


def evaluate(fn: Density, name: str, cuts: tuple[Cut, ...], values: Values) -> Array:
    """The cuts as one vector, without any initial states."""
    steps: list[tuple[list[Any], list[Any]]] = []

    def rule(eqn: Any, args: list[Any]) -> list[Any]:
        results = bind(eqn, plain := list(map(untag, args)))
        if not any(isinstance(arg, Tagged) for arg in args):
            return results
        steps.append((plain, results))
        return [Tagged(result, frozenset()) for result in results]

    inputs = [Tagged(values[each], frozenset()) for each in sorted(values)]
    interpret(jax.make_jaxpr(without_rejoining(fn))(values), inputs, rule)

    def read(cut: Cut) -> Array:
        value = values[name] if cut.place is None else steps[cut.place[0]][1][cut.place[1]]
        for number, place, power in cut.factors:
            factor = steps[number][0][place]
            by_column = factor.size > 1 and factor.size == factor.shape[-1] == value.shape[-1]
            factor = jnp.broadcast_to(
                factor.ravel()[: factor.size if by_column else 1], value.shape
            )
            value = value * factor if power > 0 else value / factor
        return value.ravel()

    return jnp.concatenate(list(map(read, cuts)))[-values[name].size :]
