"""Tells the priors from the likelihood in a log-density that is one function.

A log-density is a sum. Its terms are the parameters themselves, and the results of nonlinear
operations, that reach it through linear ones alone. A parameter's own prior is a term that squares
it and holds no wider array. Of several, it is one that reads no data, and then one with parents.
As with groups, a wrong finding can only cost speed.
"""

import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine.jaxpr import bind, interpret, is_linear, is_table, operands, without_rejoining
from jaxfit.core.bijectors import Values

Density = Callable[[Values], Array]
Key = str | int  # A parameter's name, or a count of the nonlinear operations before a term.

_POWERS = {"square", "integer_pow", "pow"}
_PRODUCTS = {"mul", "dot_general"}


def _summands(eqn: Any, varying: list[bool]) -> list[int] | None:
    """The places of the varying operands that an equation adds up, or None if it makes a term."""
    if eqn.primitive.name == "select_n" and varying[0] and sum(varying) == 2:
        return [varying.index(True, 1)]  # A guard, such as where(valid, density, -inf).
    return [i for i, each in enumerate(varying) if each] if is_linear(eqn, varying) else None


@dataclass(frozen=True)
class _Origin:
    """What a value is computed from.

    Attributes:
        names, squared: The parameters behind it, and those of them that a square is taken of.
        width: The size of the largest varying array on the way.
        terms: Those that it is a sum of.
    """

    names: frozenset[str] = frozenset()
    squared: frozenset[str] = frozenset()
    width: int = 0
    reads_data: bool = False
    terms: dict[Key, "_Origin"] = field(default_factory=dict)

    def as_term(self, key: Key) -> "_Origin":
        return replace(self, terms={key: self})


def _combine(eqn: Any, args: list[_Origin]) -> _Origin:
    names = frozenset[str]().union(*(arg.names for arg in args))
    squared = frozenset[str]().union(*(arg.squared for arg in args))
    if eqn.primitive.name in _POWERS:
        squared |= args[0].names
    elif eqn.primitive.name in _PRODUCTS:
        squared |= args[0].names & args[1].names
    sizes = [getattr(var.aval, "size", 0) for var in eqn.outvars if names]
    width = max([0, *sizes, *(arg.width for arg in args)])
    return _Origin(names, squared, width, any(arg.reads_data for arg in operands(eqn, args)))


class Structure(NamedTuple):
    """How a log-density divides.

    Attributes:
        prior: The terms of its priors. None stands for all.
        children: The parameters whose own prior may have parents.
        felt: The parameters that the other terms depend on.
        logarithms: Those that are exponentiated by themselves, as the log of a scale is.
    """

    prior: tuple[Key, ...] | None
    children: tuple[str, ...]
    felt: frozenset[str]
    logarithms: frozenset[str]


def _own_prior(name: str, size: int, terms: dict[Key, _Origin]) -> list[Key]:
    ranks = {
        key: (term.reads_data, len(term.names) == 1)
        for key, term in terms.items()
        if name in term.squared and term.width <= size
    }
    return [key for key, rank in ranks.items() if rank == min(ranks.values())]


def structure(fn: Density, values: Values) -> Structure:
    count, logarithms = itertools.count(), set[str]()

    def rule(eqn: Any, args: list[Any]) -> list[_Origin]:
        args = [x if isinstance(x, _Origin) else _Origin(reads_data=is_table(x)) for x in args]
        result, summands = _combine(eqn, args), _summands(eqn, [bool(x.names) for x in args])
        if eqn.primitive.name == "exp" and len(result.names) == 1 and not result.squared:
            logarithms.update(result.names if not result.reads_data else ())
        if result.names and summands is None:
            result = result.as_term(next(count))
        elif summands:
            result = replace(
                result, terms={k: x for i in summands for k, x in args[i].terms.items()}
            )
        return [result] * len(eqn.outvars)

    inputs = [_Origin(frozenset([n]), width=values[n].size).as_term(n) for n in sorted(values)]
    program = jax.make_jaxpr(without_rejoining(fn))(values)
    terms = getattr(interpret(program, inputs, rule)[0], "terms", {})
    own = {name: _own_prior(name, value.size, terms) for name, value in values.items()}
    children = [name for name, keys in own.items() if any(len(terms[k].names) > 1 for k in keys)]
    owned = set[Key]().union(*own.values())
    prior = [key for key, term in terms.items() if key in owned or term.names.isdisjoint(children)]
    felt = frozenset[str]().union(*(term.names for key, term in terms.items() if key not in prior))
    return Structure(tuple(prior), tuple(children), felt, frozenset(logarithms))


class _Sum(NamedTuple):
    whole: Any
    kept: Any


def keep_terms(fn: Density, values: Values, keys: Collection[Key]) -> Array:
    """`fn(values)` with only some of its terms, up to a constant."""
    count = itertools.count()

    def term(key: Key, value: Any) -> _Sum:
        return _Sum(value, value if key in keys else jnp.zeros_like(value))

    def rule(eqn: Any, args: list[Any]) -> list[Any]:
        varying = [isinstance(arg, _Sum) for arg in args]
        whole = bind(eqn, [arg.whole if isinstance(arg, _Sum) else arg for arg in args])
        if not any(varying):
            return whole
        if (summands := _summands(eqn, varying)) is None:
            key = next(count)
            return [term(key, value) for value in whole]
        if len(summands) < sum(varying):
            return [_Sum(whole[0], args[summands[0]].kept)]
        kept = bind(eqn, [arg.kept if isinstance(arg, _Sum) else arg for arg in args])
        return list(map(_Sum, whole, kept))

    inputs = [term(name, values[name]) for name in sorted(values)]
    return interpret(jax.make_jaxpr(without_rejoining(fn))(values), inputs, rule)[0].kept
