"""Confirms a group, and finds its layout, from derivatives at random points."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfit._engine.jaxpr import drop_terms
from jaxfit._engine.pytree import Box
from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.auto.groups import Group
from jaxfit.auto.layout import Layout, agree, find_layout, fits, reach
from jaxfit.auto.matrices import SMALL
from jaxfit.core.bijectors import Values
from jaxfit.core.target import Target

_MOST_LAGS = 2  # Of a recurrence. Higher orders are dense.
LEAST_FIXED = 33  # A metric can whiten a smaller block that follows no parameter.
_FAR = 20.0  # An unconstrained value at which a kernel of any range couples its points.
_FLAT = 1e-4  # In log-density.


def random_values(target: Target, radii: Sequence[float]) -> list[Values]:
    rng = np.random.default_rng(0)
    return [target.split(rng.uniform(-radius, radius, target.dim)) for radius in radii]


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

    x = values[group.name].ravel()
    prior = jax.value_and_grad(functools.partial(at, group.log_prior))
    (height, score), (_, curvature) = jax.jvp(prior, (x,), (v,))
    prior_terms = functools.partial(group.log_prior, data=data)
    height -= drop_terms(prior_terms, values, [group.name])
    _, loading = jax.linearize(functools.partial(at, group.effects), x)
    (gram,) = jax.linear_transpose(loading, x)(loaded := loading(v))
    return _Probe(height, score, -curvature, loaded, gram)


@dataclass(frozen=True)
class Site:
    """A group at some values of the other parameters."""

    group: Group
    data: Any
    values: dict[str, Any]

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
        top = self.probe(self.random, at=start + found.score / found.precision)
        return top.height, np.log(found.precision).sum() / 2


def _recurrence(site: Site) -> Layout | None:
    """The layout of the effects' inverse, if that is a lower band."""
    size = site.group.size
    stride = int(np.gcd.reduce([size, *reach(site.loading, size)]))
    for lags in range(1, min(_MOST_LAGS + 1, size // stride // 3)):
        layout = Layout(size // stride, stride, lags)
        products = np.array([site.loading(v) for v in layout.probes(size, lags + 1)])
        back = layout.recurrence(products) @ layout.arrange(site.loading(site.random))
        if agree(layout.flatten(back), site.random):
            return layout
    return None


def _order(site: Site, layout: Layout) -> np.ndarray | None:
    """The permutation that lines the effects up with their blocks. None if there is none."""
    size, v = site.group.size, 2 + site.random
    blocks = layout.flatten(np.tile(np.arange(size // layout.length), (layout.length, 1)))
    found = np.nan_to_num(np.rint(site.loading(blocks * v) / site.loading(v)), nan=-1)
    if np.all((found == blocks) | (found < 0)):  # A scale may have underflowed.
        return np.arange(size)
    if not np.array_equal(np.sort(found), np.sort(blocks)):
        return None
    return np.argsort(found, kind="stable")[np.argsort(np.argsort(blocks, kind="stable"))]


def _is_independent(site: Site) -> bool:
    """Whether the prior's couplings cancel, as those of a sum to zero do, whatever the parents."""
    far = ({n: np.full_like(x, end) for n, x in site.values.items()} for end in (-_FAR, _FAR))
    sites = site, *(replace(site, values=values) for values in far)
    return all(fits(Layout(), each.precision, site.group.size) for each in sites)


def _arranged(site: Site) -> Group | None:
    """The group with the layout of its prior and of its effects, if they have one."""
    group, size = site.group, site.group.size
    priors = [] if _is_independent(site) else [site.precision]
    layout = find_layout(priors, size)
    group = replace(group, independent=layout == Layout())
    if layout is None or (effect := group.effect) is None:
        return layout and replace(group, layout=layout)
    layout = find_layout([*priors, site.gram], size)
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


@np.errstate(all="ignore")
def confirmed(candidate: Group, data: Any) -> Group | None:
    """The group with all that probing adds to it, or None if it is no group."""
    here, there = random_values(candidate.base, (1, 1))
    for pivot in [None, *(n for n in candidate.parents if here[n].shape in {(), candidate.shape})]:
        first, second = (Site(replace(candidate, pivot=pivot), data, x) for x in (here, there))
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
    shifted = any(not agree(after.score, before.score) for after in moved.values())
    if not (scales or shifted or (group.layout.bands and group.size >= LEAST_FIXED)):
        return None
    level, typical = (
        np.abs(x).max() for x in (first.precision(np.ones(group.size)), before.precision)
    )
    return replace(group, scales=tuple(scales), intrinsic=bool(level < _FLAT * typical))
