"""Tells the priors from the likelihood in a log-density that is one function.

A log-density is a sum. Its terms are the parameters themselves, and the results of nonlinear
operations, that reach it through linear ones alone. A parameter's own prior is a term that squares
it, and holds no wider form of it and no larger parameter.
 Of several, it is one that reads no data, and then one with parents.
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
_MIXING = {"slice", "gather", "dot_general", "triangular_solve", "scan"}


def _summands(eqn: Any, varying: list[bool]) -> list[int] | None:
    """The places of the varying operands that an equation adds up, or None if it makes a term."""
    if eqn.primitive.name == "select_n" and varying[0] and sum(varying) == 2:
        return [varying.index(True, 1)]  # A guard, such as where(valid, density, -inf).
    return [i for i, each in enumerate(varying) if each] if is_linear(eqn, varying) else None


@dataclass(frozen=True)
class Origin:
    """What a value is computed from.

    Attributes:
        names: The parameters behind it.
        squared, spread, mixed: Those of them that are squared on the way, that pass through an
            array larger than themselves, and whose elements are combined with each other.
        terms: Those that it is a sum of.
    """

    names: frozenset[str] = frozenset()
    squared: frozenset[str] = frozenset()
    spread: frozenset[str] = frozenset()
    mixed: frozenset[str] = frozenset()
    reads_data: bool = False
    terms: dict[Key, "Origin"] = field(default_factory=dict)

    def as_term(self, key: Key) -> "Origin":
        return replace(self, terms={key: self})


def _combine(eqn: Any, args: list[Origin], sizes: dict[str, int]) -> Origin:
    names, squared, spread, mixed = (
        frozenset[str]().union(*(getattr(arg, each) for arg in args))
        for each in ("names", "squared", "spread", "mixed")
    )
    if (kind := eqn.primitive.name) in _POWERS:
        squared |= args[0].names
    elif kind in _PRODUCTS:
        squared |= args[0].names & args[1].names
    size = max((getattr(var.aval, "size", 0) for var in eqn.outvars), default=0)
    spread |= {name for name in names if size > sizes[name]}
    mixed |= (names - squared) if kind in _MIXING else set()
    return Origin(names, squared, spread, mixed, any(x.reads_data for x in operands(eqn, args)))


class Structure(NamedTuple):
    """How a log-density divides.

    Attributes:
        prior: The terms of its priors.
        felt: The parameters that the other terms depend on.
        logarithms: Those that are exponentiated by themselves, as the log of a scale is.
    """

    terms: dict[Key, Origin]
    prior: tuple[Key, ...]
    felt: frozenset[str]
    logarithms: frozenset[str]


def _own_prior(name: str, sizes: dict[str, int], terms: dict[Key, Origin]) -> list[Key]:
    ranks = {
        key: (term.reads_data, len(term.names) == 1)
        for key, term in terms.items()
        if name in term.squared - term.spread and sizes[name] == max(sizes[n] for n in term.names)
    }
    return [key for key, rank in ranks.items() if rank == min(ranks.values())]


def structure(fn: Density, values: Values) -> Structure:
    count, logarithms = itertools.count(), set[str]()
    sizes = {name: value.size for name, value in values.items()}

    def rule(eqn: Any, args: list[Any]) -> list[Origin]:
        args = [x if isinstance(x, Origin) else Origin(reads_data=is_table(x)) for x in args]
        result, summands = _combine(eqn, args, sizes), _summands(eqn, [bool(x.names) for x in args])
        if eqn.primitive.name == "exp" and len(result.names) == 1 and not result.squared:
            logarithms.update(result.names if not result.reads_data else ())
        if result.names and summands is None:
            result = result.as_term(next(count))
        elif summands:
            terms = {key: term for i in summands for key, term in args[i].terms.items()}
            result = replace(result, terms=terms)
        return [result] * len(eqn.outvars)

    inputs = [Origin(frozenset([name])).as_term(name) for name in sorted(values)]
    program = jax.make_jaxpr(without_rejoining(fn))(values)
    terms = getattr(interpret(program, inputs, rule)[0], "terms", {})
    own = {name: _own_prior(name, sizes, terms) for name in values}
    latent = {n for n in own for key in own[n] if sizes[n] > 1 or len(terms[key].names) > 1}
    owned = set[Key]().union(*own.values())
    prior = [key for key, term in terms.items() if key in owned or term.names.isdisjoint(latent)]
    felt = frozenset[str]().union(*(term.names for key, term in terms.items() if key not in prior))
    return Structure(terms, tuple(prior), felt, frozenset(logarithms))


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
