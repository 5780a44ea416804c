"""Gathers groups into fields, by which of their elements the likelihood couples."""

import functools
import itertools

import jax
import numpy as np
from jax import Array

from jaxfit._engine.xla import QUICK_COMPILE
from jaxfit.auto.groups import Field, Group
from jaxfit.auto.layout import MOST_DENSE, Layout, fits
from jaxfit.auto.matrices import SMALL
from jaxfit.auto.probes import Site, random_values
from jaxfit.auto.search import parents_first
from jaxfit.auto.spectral import has_few_terms
from jaxfit.core.target import Target

_MOST_FACTORED = 48  # Elements, if it is only for their likelihood that a matrix is factored.
_NEIGHBOURS = 5  # The elements that are tested for collinearity, at the start and in the middle.
_COLLINEAR = 0.2  # An eigenvalue of their correlation matrix below this counts.
_NEGLIGIBLE = 1e-9  # The data's share of an element's precision, below which it is not tested.


@functools.partial(jax.jit, compiler_options=QUICK_COMPILE)
def _hessian_product(target: Target, x: Array, v: Array) -> Array:
    return jax.jvp(jax.grad(target.logdensity), (x,), (v,))[1]


def _response(target: Target, source: Group, goal: Group, v: np.ndarray) -> np.ndarray:
    """A block of the log-density's Hessian at a random point, times `v`."""
    x, whole = np.concatenate([*random_values(target, [1])[0].values()], None), np.zeros(target.dim)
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


def _is_collinear(target: Target, group: Group) -> bool:
    """Whether the data confound some elements, as they do the coefficients of a spline."""
    chosen = np.unique(np.add.outer([0, group.size // 2], np.arange(_NEIGHBOURS)) % group.size)
    site, units = Site(group, target.data, *random_values(target, [1])), np.eye(group.size)[chosen]
    whole = -np.array([_response(target, group, group, unit)[chosen] for unit in units])
    data = whole - np.array([site.precision(unit)[chosen] for unit in units])
    with np.errstate(all="ignore"):
        felt = np.diag(data) > _NEGLIGIBLE * np.diag(whole)
        data = data[felt][:, felt]
        correlation = data / np.sqrt(np.outer(np.diag(data), np.diag(data)))
    finite = np.isfinite(correlation).all()
    return bool(finite and np.any(np.linalg.eigvalsh(correlation) < _COLLINEAR))


def _alone(target: Target, group: Group) -> Field:
    """The likelihood may couple what the prior does not: all elements, or a matrix's rows."""
    layout, size = group.layout, group.size
    if layout.bands and layout.length <= SMALL:
        return Field((group,), layout, coupled=True)
    if not layout.bands and len(group.shape) > 1:
        response = functools.partial(_response, target, group, group)
        first, *_, last = group.shape
        for rows in Layout(), Layout.blocks(last), Layout.blocks(first, size // first):
            if rows.length <= SMALL and fits(rows, response, size):
                return Field((group,), rows, coupled=rows.length > 1)
    if group.mixed and 1 < size <= MOST_DENSE:
        dense = Field((group,), Layout.blocks(size), coupled=True)
        affordable = size <= _MOST_FACTORED or layout == dense.layout
        if (affordable or has_few_terms(group, target.data)) and _is_collinear(target, group):
            return dense
    return Field((group,), layout)


def _in_order(sets: list[tuple[Group, ...]]) -> list[tuple[Group, ...]] | None:
    def parents(own: tuple[Group, ...]) -> list[tuple[Group, ...]]:
        names = {name for group in own for name in group.parents}
        return [other for other in sets if other != own and any(g.name in names for g in other)]

    return parents_first({own: parents(own) for own in sets})


def find_fields(target: Target, groups: list[Group], apart: list[str]) -> list[Field]:
    """Parents first. The groups that are named in `apart` stay alone."""
    sets: list[tuple[Group, ...]] = [(group,) for group in groups]
    for a, b in itertools.combinations((g for g in groups if g.name not in apart), 2):
        first, second = (next(own for own in sets if group in own) for group in (a, b))
        if first != second and len(first + second) <= SMALL and _are_counterparts(target, a, b):
            joined = [first + second if own == first else own for own in sets if own != second]
            sets = _in_order(joined) or sets
    return [
        Field(own, Layout.blocks(len(own), own[0].size), True) if own[1:] else _alone(target, *own)
        for own in sets
    ]
