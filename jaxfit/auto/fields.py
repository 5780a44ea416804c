"""Gathers groups into fields, by which of their elements the likelihood couples."""

import functools
import itertools
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.auto.groups import Field, Group
from jaxfit.auto.layout import Layout, agree, fits
from jaxfit.auto.matrices import SMALL
from jaxfit.auto.search import parents_first
from jaxfit.core.target import Target


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE)
def _hessian_product(target: Target, x: Array, v: Array) -> Array:
    return jax.jvp(jax.grad(target.logdensity), (x,), (v,))[1]


def _response(target: Target, source: Group, goal: Group, v: np.ndarray) -> np.ndarray:
    """A block of the log-density's Hessian at a random point, times `v`."""
    x, whole = np.random.default_rng(0).uniform(-1, 1, target.dim), np.zeros(target.dim)
    whole[target.slices[source.name]] = v
    try:
        return np.asarray(_hessian_product(target, x, whole))[target.slices[goal.name]]
    except (TypeError, ValueError, NotImplementedError):  # There is no second derivative.
        return np.full(goal.size, np.nan)


def _are_counterparts(target: Target, a: Group, b: Group) -> bool:
    """Whether each element of one is coupled to that of the other in its place, and to no other."""
    if a.size != b.size or a.size == 1 or a.layout.bands or b.layout.bands:
        return False
    response = functools.partial(_response, target, a, b)
    return fits(Layout(), response, a.size) and bool(np.any(response(np.ones(a.size))))


def _layout(target: Target, group: Group) -> Layout:
    """A matrix of independent elements may have rows or columns that share their data."""
    if group.layout.bands or len(group.shape) < 2:
        return group.layout
    response, (first, *_, last) = functools.partial(_response, target, group, group), group.shape
    options = Layout(), Layout.blocks(last), Layout.blocks(first, group.size // first)
    small = (layout for layout in options if layout.length <= SMALL)
    return next((layout for layout in small if fits(layout, response, group.size)), Layout())


def _in_order(sets: list[tuple[Group, ...]]) -> list[tuple[Group, ...]] | None:
    def parents(own: tuple[Group, ...]) -> list[tuple[Group, ...]]:
        names = {name for group in own for name in group.parents}
        return [other for other in sets if other != own and any(g.name in names for g in other)]

    return parents_first({own: parents(own) for own in sets})


def find_fields(target: Target, groups: list[Group], apart: list[str]) -> list[Field]:
    """Parents first. The groups that are named in `apart` stay alone."""
    sets = [(group,) for group in groups]
    for a, b in itertools.combinations((g for g in groups if g.name not in apart), 2):
        first, second = (next(own for own in sets if group in own) for group in (a, b))
        if first != second and len(first + second) <= SMALL and _are_counterparts(target, a, b):
            joined = [first + second if own == first else own for own in sets if own != second]
            sets = _in_order(joined) or sets
    return [
        Field(own, Layout.blocks(len(own), own[0].size) if own[1:] else _layout(target, own[0]))
        for own in sets
    ]
