"""Finds a model's groups: its jaxpr suggests them, and derivatives at random points confirm them.

A wrong finding can only cost speed, since whatever is read gives an exact change of variables.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.jaxpr import dependencies
from jaxfit._engine.pytree import Box
from jaxfit.auto.effects import Cut, Effects, find_effects
from jaxfit.auto.groups import Effect, Group, log_likelihood, log_prior, some_terms
from jaxfit.auto.probes import LEAST_FIXED, confirmed
from jaxfit.auto.terms import Structure, structure
from jaxfit.core.bijectors import NonCentered, Values, evaluate
from jaxfit.core.target import Target

_MOST_TRIES = 3  # Of a group's effects, each of which compiles a program.


def _zeros(target: Target) -> dict[str, Any]:
    return target.split(np.zeros(target.dim))


@per_signature
def structure_of(target: Target) -> Structure:
    """How an unconstrained target divides. Without a likelihood, its prior may hold one."""
    found = structure(functools.partial(log_prior, target, target.data), _zeros(target))
    if target.model.log_likelihood is None:
        return found
    felt = dependencies(functools.partial(log_likelihood, target, target.data), _zeros(target))
    return found._replace(prior=tuple(found.terms), felt=felt, logarithms=frozenset())


@per_signature
def _effects(target: Target, box: Box) -> Effects:
    name, terms = box.content
    return find_effects(some_terms(target, target.data, terms), _zeros(target), name)


def _candidates(target: Target, name: str, below: frozenset[str]) -> Iterator[Group]:
    """What the jaxpr suggests, once the groups `below` are gone: with each effect, or with none."""
    found, values = structure_of(target), _zeros(target)
    terms = {key: term for key, term in found.terms.items() if name in term.names}
    own = tuple(key for key, x in terms.items() if key in found.prior and below.isdisjoint(x.names))
    linked = frozenset[str]().union(*(terms[key].names for key in own)) - {name}

    observed = target.model.log_likelihood is not None and name in found.felt
    outer = None if observed else tuple(key for key in terms if key not in own)
    normal = values[name].size > 1 and any(name in terms[key].squared for key in own)
    effects = _effects(target, Box((name, outer))) if normal else Effects()

    def candidate(cuts: tuple[Cut, ...]) -> Group:
        inner = frozenset[str]().union(*(cut.parents for cut in cuts))
        hidden = tuple(sorted(inner - effects.loose))
        effect = Effect(outer, cuts, standard=not linked, hidden=hidden) if cuts else None
        parents = tuple(other for other in values if other in linked | inner)
        base = replace(target, data=None)
        return Group(name, base, parents, (), own, mixed=effects.mixed, effect=effect)

    large = values[name].size >= LEAST_FIXED
    usable = (x for x in map(candidate, effects.options) if below.isdisjoint(x.parents))
    yield from itertools.islice((x for x in usable if x.parents or large), _MOST_TRIES)
    if linked or (large and any(name in terms[key].mixed for key in own)):
        yield candidate(())


def _as_leaf(target: Target, name: str, below: frozenset[str]) -> Group | None:
    for candidate in _candidates(target, name, below):
        try:
            group = confirmed(candidate, target.data)
        except (TypeError, ValueError, NotImplementedError):  # There is no second derivative.
            continue
        if group:
            return group
    return None


def _search(target: Target) -> tuple[Group, ...]:
    """Peels groups off the bottom of the hierarchy until none is left."""
    found: list[Group] = []
    sizes = {name: value.size for name, value in _zeros(target).items()}
    while True:
        below = frozenset(group.name for group in found)
        rest = sorted((n for n in reversed(sizes) if n not in below), key=lambda n: -sizes[n])
        leaf = next(filter(None, (_as_leaf(target, name, below) for name in rest)), None)
        if leaf is None:
            return tuple(reversed(found))
        found.append(leaf)


_first_search = per_signature(_search)


def _searched(target: Target) -> tuple[Group, ...]:
    """Which elements are coupled may follow the data, as a map's neighbours do."""
    groups = _first_search(target)
    return groups if all(group.independent for group in groups) else _search(target)


@per_signature
def _read_hint(target: Target, hint: NonCentered) -> tuple[tuple[str, ...], tuple[str, ...]]:
    zeros = _zeros(target)

    def followed(term: Any) -> frozenset[str]:
        def value(values: Values) -> Array:
            return evaluate(term, target.bijector.forward(values, target.data)[0], target.data)

        return dependencies(value, zeros)

    scales = followed(hint.scale)
    if hint.name in (parents := followed(hint.loc) | scales):
        raise ValueError(f"The loc and scale of {hint.name!r} must not depend on it.")
    return tuple(n for n in zeros if n in parents), tuple(n for n in zeros if n in scales)


def parents_first(items: dict[Any, Sequence[Any]]) -> list[Any] | None:
    """The keys, each after those of them that it lists. None if that cannot be."""
    left, ordered = dict(items), []
    while roots := [key for key, parents in left.items() if left.keys().isdisjoint(parents)]:
        ordered += roots
        left = {key: parents for key, parents in left.items() if key not in roots}
    return None if left else ordered


def find_groups(target: Target, wanted: Sequence[str | NonCentered] = ()) -> list[Group]:
    """The groups of an unconstrained target, parents first: those in `wanted`, or else all."""
    base = replace(target, data=None)
    searched = _searched(target) if not wanted or any(isinstance(w, str) for w in wanted) else ()
    found = {group.name: replace(group, base=base) for group in searched}
    groups: dict[str, Group] = {} if wanted else dict(found)
    for item in wanted:
        if isinstance(item, NonCentered):
            item.domain(target.model.supports(target.data))
            groups[item.name] = Group(item.name, base, *_read_hint(target, item), item)
        elif item in found:
            groups[item] = found[item]
        else:
            raise ValueError(
                f"{item!r} has no location-scale prior that can be read from log_prior (found: "
                f"{list(found)}). Describe it with NonCentered({item!r}, loc=..., scale=...)."
            )
    if (order := parents_first({name: group.parents for name, group in groups.items()})) is None:
        raise ValueError(f"The groups {list(groups)} are each other's parents.")
    return [groups[name] for name in order]
