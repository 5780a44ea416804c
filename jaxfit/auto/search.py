"""Finds a model's groups: its jaxpr suggests them, and derivatives at random points confirm them.

A wrong finding can only cost speed, since whatever is read gives an exact change of variables.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.jaxpr import dependencies
from jaxfit._engine.pytree import Box
from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.auto.effects import Effects, find_effects
from jaxfit.auto.groups import Effect, Group, log_likelihood, log_prior, some_terms
from jaxfit.auto.layout import Layout, agree, find_layout, reach
from jaxfit.auto.matrices import SMALL
from jaxfit.auto.terms import Structure, structure
from jaxfit.core.bijectors import NonCentered, Values, evaluate
from jaxfit.core.target import Target

_MOST_LAGS = 2  # Of a recurrence. Higher orders are dense.
_MOST_TRIES = 3  # Of a group's effects, each of which compiles a program.
_LEAST_FIXED = 33  # A metric can whiten a smaller block whose prior follows no parameter.
_FLAT = 1e-4  # In log-density.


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


class _Probe(NamedTuple):
    """A group's prior and effects at a point, and their derivatives along a direction v."""

    height: Any
    score: Any
    precision: Any  # Q v
    loading: Any  # A v
    gram: Any  # A'A v


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE)
def _probe(group: Group, box: Box, point: Array, v: Array) -> _Probe:
    """`point` holds all parameters."""
    values, data = group.base.split(point), box.content

    def at(fn: Any, x: Array) -> Any:
        return fn(values | {group.name: x.reshape(group.shape)}, data)

    prior, x = (
        jax.value_and_grad(functools.partial(at, group.log_prior)),
        values[group.name].ravel(),
    )
    (height, score), (_, curvature) = jax.jvp(prior, (x,), (v,))
    _, loading = jax.linearize(functools.partial(at, group.effects), x)
    return _Probe(
        height, score, -curvature, loading(v), *jax.linear_transpose(loading, x)(loading(v))
    )


@dataclass(frozen=True)
class _Site:
    """A group that is to be confirmed, at some values of the other parameters."""

    group: Group
    data: Any
    values: Values

    def probe(self, v: np.ndarray, at: Any = None) -> _Probe:
        """By default at the group's pivot."""
        group = self.group
        at = (
            (self.values[group.pivot] if group.pivot else 0.0)
            if at is None
            else at.reshape(group.shape)
        )
        values = self.values | {group.name: np.broadcast_to(at, group.shape)}
        point = np.concatenate([values[name] for name, _ in group.base.layout], axis=None)
        return jax.device_get(_probe(replace(group, pivot=None), Box(self.data), point, v))

    @property
    def random(self) -> np.ndarray:
        return np.ravel(self.values[self.group.name])

    def precision(self, v: np.ndarray) -> np.ndarray:
        return self.probe(v).precision

    def loading(self, v: np.ndarray) -> np.ndarray:
        return self.probe(v).loading

    def gram(self, v: np.ndarray) -> np.ndarray:
        return self.probe(v).gram

    def is_peaked(self) -> bool:
        """Whether the prior is normal or has its peak at the pivot, and the effects are affine."""
        here, there = self.probe(self.random), self.probe(self.random, at=self.random)
        normal, spread = agree(there.precision, here.precision), self.random @ here.precision
        peak = np.abs(here.score).max() ** 2 < _FLAT**2 * spread
        return bool(spread > 0 and (normal or peak)) and agree(there.loading, here.loading)

    def peak(self) -> tuple[float, float]:
        """The height of independent elements' prior at its peak, and its normalisation."""
        found, pivot = self.probe(np.ones(self.group.size)), self.group.pivot
        start = np.broadcast_to(self.values[pivot] if pivot else 0.0, self.group.shape).ravel()
        with np.errstate(all="ignore"):
            top = self.probe(self.random, at=start + found.score / found.precision)
            return top.height, np.log(found.precision).sum() / 2


def _recurrence(site: _Site) -> Layout | None:
    """The layout of the effects' inverse, if that is a lower band."""
    size = site.group.size
    stride = int(np.gcd.reduce([size, *reach(site.loading, size)]))
    for lags in range(1, min(_MOST_LAGS + 1, size // stride // 3)):
        layout = Layout(size // stride, stride, lags)
        with np.errstate(all="ignore"):
            products = np.array([site.loading(v) for v in layout.probes(size, lags + 1)])
            back = layout.recurrence(products) @ layout.arrange(site.loading(site.random))
        if agree(layout.flatten(back), site.random):
            return layout
    return None


def _order(site: _Site, layout: Layout) -> np.ndarray | None:
    """The permutation that lines the effects up with their blocks. None if there is none."""
    size, v = site.group.size, 2 + site.random
    blocks = layout.flatten(np.tile(np.arange(size // layout.length), (layout.length, 1)))
    with np.errstate(all="ignore"):
        found = np.nan_to_num(np.rint(site.loading(blocks * v) / site.loading(v)), nan=-1)
    if np.all((found == blocks) | (found < 0)):  # A scale may have underflowed.
        return np.arange(size)
    if not np.array_equal(np.sort(found), np.sort(blocks)):
        return None
    return np.argsort(found, kind="stable")[np.argsort(np.argsort(blocks, kind="stable"))]


def _arranged(site: _Site) -> Group | None:
    """The group with the layout of its prior and of its effects, if they have one."""
    group, size = site.group, site.group.size
    layout = find_layout([site.precision], size)
    group = replace(group, independent=layout == Layout())
    if layout is None or (effect := group.effect) is None:
        return layout and replace(group, layout=layout)
    layout = find_layout([site.precision, site.gram], size)
    diagonal = find_layout([site.gram], size) == Layout()
    small = diagonal or (layout and layout.length <= SMALL)
    recurrent = any(cut.recurrent for cut in effect.cuts) and group.independent and not small
    if recurrent and (band := _recurrence(site)):
        return replace(group, layout=band, effect=effect._replace(diagonal=False, recurrent=True))
    if layout is None or (layout.is_banded and not diagonal):
        return None
    if (order := _order(site, Layout() if diagonal else layout)) is None:
        return None
    effect = effect._replace(diagonal=diagonal, order=order if np.any(np.diff(order) < 0) else None)
    return replace(group, layout=layout, effect=effect)


def _confirmed(candidate: Group, data: Any) -> Group | None:
    rng, base = np.random.default_rng(0), candidate.base
    here, there = (base.split(rng.uniform(-1, 1, base.dim)) for _ in range(2))
    for pivot in [None, *(n for n in candidate.parents if here[n].shape in {(), candidate.shape})]:
        first, second = (_Site(replace(candidate, pivot=pivot), data, x) for x in (here, there))
        if first.is_peaked() and second.is_peaked():
            break
    else:
        return None
    if (group := _arranged(first)) is None:
        return None
    if group.independent:
        # At its peak the prior of a group that has no children is constant, or its normalisation.
        rise, normalisation = np.subtract(first.peak(), second.peak())
        if not np.isclose(rise, [0, normalisation], atol=_FLAT).any() or np.isnan(normalisation):
            return None
    before = first.probe(first.random)
    moved = {
        name: replace(first, values=here | {name: there[name]}).probe(first.random)
        for name in group.parents
    }
    scales = [
        name
        for name, after in moved.items()
        if not (agree(after.precision, before.precision) and agree(after.loading, before.loading))
    ]
    return replace(group, scales=tuple(scales))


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

    def candidate(effect: Effect | None) -> Group:
        names = linked.union(*(cut.parents for cut in (effect.cuts if effect else ())))
        parents = tuple(other for other in values if other in names)
        return Group(name, replace(target, data=None), parents, (), own, effect=effect)

    large = values[name].size >= _LEAST_FIXED
    if values[name].size > 1 and any(name in terms[key].squared for key in own):
        observed = target.model.log_likelihood is not None and name in found.felt
        outer = None if observed else tuple(key for key in terms if key not in own)
        options = (candidate(Effect(outer, x)) for x in _effects(target, Box((name, outer))).options)
        usable = [x for x in options if below.isdisjoint(x.parents) and (x.parents or large)]
        yield from usable[:_MOST_TRIES]
    if linked or (large and any(name in terms[key].mixed for key in own)):
        yield candidate(None)


def _as_leaf(target: Target, name: str, below: frozenset[str]) -> Group | None:
    for candidate in _candidates(target, name, below):
        try:
            group = _confirmed(candidate, target.data)
        except (TypeError, ValueError, NotImplementedError):  # There is no second derivative.
            continue
        if group and (group.parents or group.layout.bands):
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
