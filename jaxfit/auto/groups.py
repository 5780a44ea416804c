"""Finds a model's location-scale groups by differentiating its log prior.

Everything here is on the unconstrained scale, so a log-normal group is found as a normal one.
A wrong finding can only cost speed, since any loc and scale give an exact change of variables.
"""

import abc
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.jaxpr import dependencies, drop_terms
from jaxfit._engine.pytree import Box, Pytree
from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.auto.terms import Density, Key, Structure, keep_terms, structure
from jaxfit.core.bijectors import Constrain, NonCentered, Values, evaluate
from jaxfit.core.supports import Real
from jaxfit.core.target import Target


@dataclass(frozen=True, eq=False)
class Group(Pytree, abc.ABC):
    """A parameter whose elements are independent given their parents.

    Attributes:
        base: The unconstrained target, without its data.
        parents: The parameters that its prior's location and scale are computed from.
        scales: Those of them that the scale is computed from.
    """

    name: str
    base: Target
    parents: tuple[str, ...]
    scales: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return dict(self.base.layout)[self.name]

    @property
    def unit(self) -> np.ndarray:
        """One unconstrained unit of each element, in a `Real` parameter's own units."""
        constrain = self.base.bijector.parts[0]
        support = constrain.supports[self.name] if isinstance(constrain, Constrain) else None
        scale = support.scale if isinstance(support, Real) else None
        return np.ravel(1.0 if scale is None else scale)

    def prior(self, values: Values, data: Any) -> tuple[Array, Array]:
        """Each element's prior precision, and its prior mean times that precision."""
        return _prior(self, {name: values[name] for name in self.parents}, Box(data))

    def loc(self, values: Values, data: Any) -> Array:
        precision, information = self.prior(values, data)
        return information / precision

    def scale(self, values: Values, data: Any) -> Array:
        return jax.lax.rsqrt(self.prior(values, data)[0])

    @abc.abstractmethod
    def _read_prior(self, values: Values, data: Any) -> tuple[Array, Array]: ...


@jax.jit
def _prior(group: Group, parents: Values, data: Box) -> tuple[Array, Array]:
    zeros = group.base.split(jnp.zeros(group.base.dim))  # Traced data cannot index NumPy's.
    return group._read_prior(zeros | parents, data.content)


def _zeros(target: Target) -> dict[str, Any]:
    return target.split(np.zeros(target.dim))


def _log_prior(target: Target, data: Any, values: Values) -> Array:
    params, log_det = target.bijector.forward(values, data)
    return jnp.add(target.model.log_prior(params, data), log_det)


@per_signature
def structure_of(target: Target) -> Structure:
    """How an unconstrained target divides. Without a likelihood, its prior may hold one."""
    zeros = _zeros(target)
    if target.model.log_likelihood is None:
        return structure(functools.partial(_log_prior, target, target.data), zeros)
    felt = dependencies(
        lambda values: target.terms(target.bijector.forward(values, target.data)[0]), zeros
    )
    return Structure(None, tuple(zeros), felt, frozenset())


@dataclass(frozen=True, eq=False)
class _Named(Group):
    """A group whose location and scale the user has given."""

    hint: NonCentered

    def _read_prior(self, values: Values, data: Any) -> tuple[Array, Array]:
        params, _ = self.base.bijector.forward(values, data)
        scale = jnp.broadcast_to(evaluate(self.hint.scale, params, data), self.shape)
        return 1 / scale**2, evaluate(self.hint.loc, params, data) / scale**2


@dataclass(frozen=True, eq=False)
class _Found(Group):
    """A group whose location and scale are read from the log prior's first two derivatives.

    Attributes:
        below: Groups further down the hierarchy, whose terms are left out of the prior.
        pivot: The parameter at whose value the derivatives are taken, or None for zero. Any point
            serves for a normal prior. Other shapes, such as Student's t, need their centre.
        terms: Those of the log prior that count, if it also holds the likelihood.
    """

    below: tuple[str, ...]
    pivot: str | None
    terms: tuple[Key, ...] | None

    def log_prior(self, values: Values, data: Any, without: tuple[str, ...] = ()) -> Array:
        whole: Density = functools.partial(_log_prior, self.base, data)
        if self.terms is not None:
            whole = functools.partial(keep_terms, whole, keys=self.terms)
        dropped = self.below + without
        return drop_terms(whole, values, dropped) if dropped else whole(values)

    def score(self, values: Values, data: Any, at: Array) -> Array:
        return jax.grad(lambda at: self.log_prior(values | {self.name: at}, data))(at)

    def expand(self, values: Values, data: Any, pivot: Array) -> tuple[Array, Array]:
        score = functools.partial(self.score, values, data)
        slope, curvature = jax.jvp(score, (pivot,), (jnp.ones(self.shape),))
        return -curvature, slope - curvature * pivot

    def _read_prior(self, values: Values, data: Any) -> tuple[Array, Array]:
        pivot = values[self.pivot] if self.pivot else 0.0
        return self.expand(values, data, jnp.broadcast_to(pivot, self.shape))


class _Probe(NamedTuple):
    precision: Any
    loc: Any
    is_peak: Any  # The score vanishes at `loc`, and no element's depends on another's.
    height: Any  # The sum of the terms that involve the group, at `loc`.


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE)
def _probe(group: _Found, values: Values, box: Box, pivot: Array) -> _Probe:
    data = box.content
    precision, information = group.expand(values, data, pivot)
    loc, nudge = information / precision, values[group.name]
    slope, response = jax.jvp(functools.partial(group.score, values, data), (loc,), (nudge,))
    error = jnp.abs(slope) / jnp.sqrt(precision) + jnp.abs(response / precision + nudge)
    centred = values | {group.name: loc}
    height = group.log_prior(centred, data) - group.log_prior(centred, data, (group.name,))
    return _Probe(precision, loc, jnp.all(error < 1e-4), height)


def _as_leaf(target: Target, name: str, below: tuple[str, ...]) -> _Found | None:
    """`name` as a group, if nothing but `below` hangs from it and it has parents."""
    group = _Found(
        name, replace(target, data=None), (), (), below, None, structure_of(target).prior
    )
    rng = np.random.default_rng(0)
    here, there = (target.split(rng.uniform(-1, 1, target.dim)) for _ in range(2))
    try:
        linked = dependencies(lambda values: group.expand(values, target.data, here[name]), here)
    except (TypeError, ValueError, NotImplementedError):  # The prior has no second derivative.
        return None
    others = [other for other in here if other in linked - {name, *below}]
    if not others:
        return None

    def probe(values: Values, pivot: str | None) -> _Probe:
        at = np.broadcast_to(values[pivot] if pivot else 0.0, group.shape)
        return jax.device_get(_probe(group, values, Box(target.data), at))

    for pivot in [None, *(other for other in others if here[other].shape in {(), group.shape})]:
        first, second = probe(here, pivot), probe(there, pivot)
        if not (first.is_peak and second.is_peak):
            continue
        # At its centre a leaf's terms are constant, apart from its normalisation.
        normalisation = np.log(first.precision / second.precision).sum() / 2
        if not np.isclose(first.height - second.height, [0, normalisation], atol=1e-4).any():
            continue
        moved = {other: probe(here | {other: there[other]}, pivot) for other in others}
        scales = [
            n for n, p in moved.items() if not np.allclose(p.precision, first.precision, 1e-4, 0)
        ]
        parents = [n for n, p in moved.items() if n in scales or not np.allclose(p.loc, first.loc)]
        return replace(group, parents=tuple(parents), scales=tuple(scales), pivot=pivot)
    return None


@per_signature
def _search(target: Target) -> tuple[_Found, ...]:
    """Peels groups off the bottom of the hierarchy until none is left."""
    found: list[_Found] = []
    sizes = {name: _zeros(target)[name].size for name in structure_of(target).children}
    while True:
        below = tuple(group.name for group in found)
        rest = sorted((n for n in reversed(sizes) if n not in below), key=lambda n: -sizes[n])
        leaf = next(filter(None, (_as_leaf(target, name, below) for name in rest)), None)
        if leaf is None:
            return tuple(reversed(found))
        found.append(leaf)


@per_signature
def _read_hint(target: Target, hint: NonCentered) -> tuple[tuple[str, ...], tuple[str, ...]]:
    zeros = _zeros(target)
    group = _Named(hint.name, target, (), (), hint)
    parents = dependencies(lambda values: group._read_prior(values, target.data), zeros)
    scales = dependencies(lambda values: group._read_prior(values, target.data)[0], zeros)
    if hint.name in parents:
        raise ValueError(f"The loc and scale of {hint.name!r} must not depend on it.")
    return tuple(n for n in zeros if n in parents), tuple(n for n in zeros if n in scales)


def find_groups(target: Target, wanted: Sequence[str | NonCentered] = ()) -> list[Group]:
    """The groups of an unconstrained target, parents first: those in `wanted`, or else all."""
    base = replace(target, data=None)
    searched = _search(target) if not wanted or any(isinstance(w, str) for w in wanted) else ()
    found = {group.name: replace(group, base=base) for group in searched}
    groups: dict[str, Group] = {} if wanted else dict(found)
    for item in wanted:
        if isinstance(item, NonCentered):
            item.domain(target.model.supports(target.data))
            groups[item.name] = _Named(item.name, base, *_read_hint(target, item), item)
        elif item in found:
            groups[item] = found[item]
        else:
            raise ValueError(
                f"{item!r} has no location-scale prior that can be read from log_prior (found: "
                f"{list(found)}). Describe it with NonCentered({item!r}, loc=..., scale=...)."
            )
    ordered: list[Group] = []
    while groups:
        roots = [name for name, group in groups.items() if groups.keys().isdisjoint(group.parents)]
        if not roots:
            raise ValueError(f"The groups {list(groups)} are each other's parents.")
        ordered += [groups.pop(name) for name in roots]
    return ordered
