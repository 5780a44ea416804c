"""The plane in which a group's funnel shows."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxfit.analysis.hierarchy import groups_in
from jaxfit.plots._common import (
    HIERARCHIES,
    Fits,
    NothingToShow,
    by_name,
    is_bundled,
    named_groups,
    panels,
    plain,
    scatter,
    some,
    values,
)
from jaxfit.posterior import Posterior
from jaxfit.results.groups import GroupRecord
from jaxfit.results.read import has_variable, variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_DRAWS = 2000  # Over all the fits, from which the plane is chosen.
_MOST_ELEMENTS = 200  # Of one group, that are tried.


class _Axis(NamedTuple):
    """An element of a variable, or its log, less the element of another."""

    name: str
    element: int = 0
    log: bool = False
    less: "_Axis | None" = None

    def of(self, fit: "DataTree") -> np.ndarray:
        draws = variable(fit, self.name).draws[..., self.element].ravel()
        with np.errstate(divide="ignore"):  # A positive draw may have been rounded to zero.
            return (np.log(draws) if self.log else draws) - (self.less.of(fit) if self.less else 0)

    def label(self, fit: "DataTree") -> str:
        own = "log " * self.log + variable(fit, self.name).element(self.element)
        return f"{own} - {self.less.label(fit)}" if self.less else own


def _sample(fits: Collection["DataTree"], axes: list[_Axis]) -> np.ndarray:
    """Some draws of all the fits, with a column for each of these plain elements."""

    def of(fit: "DataTree") -> np.ndarray:
        draws = {name: variable(fit, name).draws for name in {axis.name for axis in axes}}
        chains, length, _ = draws[axes[0].name].shape
        kept = some(length, max(1, _DRAWS // len(fits) // chains))
        return np.transpose([draws[axis.name][:, kept, axis.element].ravel() for axis in axes])

    columns, logged = np.concatenate(list(map(of, fits)), dtype=float), [a.log for a in axes]
    columns[:, logged] = np.log(columns[:, logged].clip(np.finfo(float).tiny))
    return columns


def _correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Spearman's, of each column of `a` with each of `b`. It is 0 for a constant column."""

    def scores(x: np.ndarray) -> np.ndarray:
        ranks = x.argsort(0).argsort(0) - (len(x) - 1) / 2
        return ranks * (np.ptp(x, axis=0) > 0) / np.sqrt(max(1, (len(x) ** 3 - len(x)) / 12))

    return scores(a).T @ scores(b)


def _planes(
    fits: Collection["DataTree"], group: GroupRecord
) -> Iterator[tuple[float, _Axis, _Axis]]:
    """Pairs of axes, each with how closely the spread along the first follows the second."""
    fit = next(iter(fits))

    def elements(names: list[str], logged: Collection[str]) -> list[_Axis]:
        sizes = {n: variable(fit, n).draws.shape[2] for n in names if has_variable(fit, n)}
        return [_Axis(name, i, name in logged) for name, size in sizes.items() for i in range(size)]

    own = elements([group.name], group.positive)
    own = own[some(len(own), _MOST_ELEMENTS)]
    locations, scales = elements(group.locations, ()), elements(group.scales, group.positive)
    if not own or not (locations or scales):
        return
    x = _sample(fits, own)
    if locations:  # The neck is only as narrow as the location is certain, until that is taken off.
        centres = _sample(fits, locations)
        nearest = _correlations(x, centres).argmax(1)
        if not scales:
            yield 0.0, locations[nearest[0]], own[0]
            return
        own += [axis._replace(less=locations[k]) for axis, k in zip(own, nearest, strict=True)]
        x = np.hstack([x, x - centres[:, nearest]])
    strength = np.abs(_correlations(np.abs(x - np.median(x, 0)), _sample(fits, scales)))
    for across, row in zip(own, strength, strict=True):
        yield row.max(), across, scales[row.argmax()]


def _default_plane(
    fits: Collection["DataTree"], name: str | None, post: Posterior | None
) -> tuple[_Axis, _Axis]:
    fit, usual = next(iter(fits)), (_Axis("mu"), _Axis("sigma", log=True))
    if name is None and is_bundled(fit, HIERARCHIES):
        return usual
    groups = groups_in(fits, post)
    if not groups and name is None and all(has_variable(fit, axis.name) for axis in usual):
        return usual[0], _given(fits, "sigma")
    planes = [plane for group in named_groups(groups, name) for plane in _planes(fits, group)]
    if not planes:
        raise NothingToShow("No group follows a variable of this fit. Name x and y.")
    return max(planes, key=lambda plane: plane[0])[1:]


def _given(fits: Collection["DataTree"], name: str) -> _Axis:
    """A scale's first element, or its log if all of its draws are positive."""
    return _Axis(name, log=all((_Axis(name).of(fit) > 0).all() for fit in fits))


def funnel(
    fits: Fits,
    x: str | None = None,
    y: str | None = None,
    *,
    log: bool | None = None,
    group: str | None = None,
    post: Posterior | None = None,
) -> "Figure":
    """A group against its scale, with divergences marked, for each fit of a model side by side.

    It shows the element whose spread follows a scale most closely, less its location if that is
    clearer. The hierarchies of `jaxfit.models` are shown in the plane of `mu` and log `sigma`,
    and so is a model that has those two but no group.

    Args:
        x, y: Variables to show instead. Of an array, the first element is taken.
        log: Whether to take the log of `y`. By default, if it is positive.
        group: The group's name. By default, that of the clearest funnel.
        post: The posterior, if the fits come from files and none of them records its groups.
    """
    if not (fits := by_name(fits, "parametrization")):
        raise ValueError("There are no fits to plot.")
    plane = (_Axis(x), _Axis(y)) if x and y else _default_plane(fits.values(), group, post)
    across, up = _Axis(x) if x else plane[0], _given(fits.values(), y) if y else plane[1]
    if log and any((_Axis(up.name, up.element).of(fit) < 0).any() for fit in fits.values()):
        raise ValueError(f"{up.name} has negative draws, and so no log. Pass log=False.")
    up = up if log is None else up._replace(log=log)

    figure, each = panels(len(fits), sharex=True, sharey=True)
    for axes, (name, fit) in zip(each, fits.items(), strict=True):
        scatter(axes, across.of(fit), up.of(fit), values(fit, "diverging", "sample_stats"))
        axes.set(title=plain(name), xlabel=plain(across.label(fit)))
    each[0].set_ylabel(plain(up.label(next(iter(fits.values())))))
    return figure
