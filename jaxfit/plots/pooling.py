"""How far a group's elements are pooled."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit._engine import inputs
from jaxfit.analysis.hierarchy import groups_in
from jaxfit.analysis.origin import find_posterior
from jaxfit.analysis.unpooled import unpooled
from jaxfit.plots._common import (
    HIERARCHIES,
    NothingToShow,
    is_bundled,
    named_groups,
    panels,
    plain,
    values,
)
from jaxfit.posterior import Posterior
from jaxfit.results.read import Parameter, has_variable, recorded_data, variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_MOST_LABELS = 40
_LEVELS = 0.05, 0.5, 0.95
_INK = 200  # The intervals' widths add up to no more points than this, so they hide nothing.
_MOST_NUMBERS = 2**24  # Of the draws, for their quantiles.
_FAR = 6  # An estimate this many interquartile ranges out is drawn at the edge.
_WIDE = 30  # Positive intervals that span this ratio get a log axis.


class _Pooling(NamedTuple):
    """Each element's quantiles, its own estimate and its prior's location. NaN is unknown."""

    parameter: Parameter
    quantiles: np.ndarray
    own: np.ndarray
    centre: np.ndarray
    xlabel: str
    ylabel: str
    source: str = "own data alone"
    note: str = ""
    log: bool = False


def _quantiles(parameter: Parameter) -> np.ndarray:
    draws = parameter.draws[:, :: parameter.draws.size // _MOST_NUMBERS + 1]
    return np.quantile(draws, _LEVELS, axis=(0, 1))


def _bundled(fit: "DataTree") -> _Pooling:
    """The own estimates of the hierarchies in `jaxfit.models` have closed forms."""
    data, alpha, link = recorded_data(fit), variable(fit, "alpha"), np.asarray
    if "successes" in data:
        own = data["successes"] / np.where(data["trials"], data["trials"], np.nan)
        label, link = "rate", scipy.special.expit
    elif "effect" in data:
        own, label = data["effect"], "effect"
    else:
        index, rest = data["group_index"], data["y"]
        if "x" in data:
            rest = rest - (data["x"] - data["x_mean"]) @ values(fit, "beta").mean(0)
        own, label = np.bincount(index, rest) / np.bincount(index), "level at the mean covariates"
    centre = link(np.median(values(fit, "mu"), keepdims=True))
    return _Pooling(alpha, link(_quantiles(alpha)), own, centre, label, "group")


def _general(fit: "DataTree", name: str | None, post: Posterior | None) -> _Pooling:
    groups = groups_in([fit], post)
    parents = {parent for group in groups for parent in group.locations + group.scales}
    candidates = [group for group in named_groups(groups, name) if has_variable(fit, group.name)]
    if not candidates:
        raise NothingToShow("No group is among the variables of this fit.")
    group = max(candidates, key=lambda group: (group.name not in parents, math.prod(group.shape)))
    parameter = variable(fit, group.name)
    quantiles = _quantiles(parameter)
    unknown = np.full(quantiles.shape[1], np.nan)
    log = group.name in group.positive and quantiles.max() > _WIDE * quantiles.min() > 0
    dims = ", ".join(map(str, fit["posterior"].dataset[parameter.name].dims[2:]))
    ylabel = f"index in {parameter.name}" if "_dim_" in dims else dims
    pooling = _Pooling(parameter, quantiles, unknown, unknown, group.name, ylabel, log=log)
    if (post := find_posterior(fit, post)) is None:
        return pooling._replace(note="pass the Posterior to see the own estimates")
    own, centre, effects = unpooled(fit, post, group.name)
    if effects is not None:
        quantiles = np.nanquantile(effects, _LEVELS, 0)
        pooling = pooling._replace(quantiles=quantiles, xlabel=f"effect of {group.name}")
    if (missing := np.isnan(own)).all():
        raise NothingToShow(f"The data alone determine no element of {group.name}.")
    note = f"{missing.sum():,} of {len(own):,} have no estimate of their own" * bool(missing.any())
    source = "own members alone" if group.name in parents else pooling.source
    return pooling._replace(own=own, centre=centre, source=source, note=note)


def _within_reach(pooling: _Pooling) -> np.ndarray:
    """Which own estimates can be shown without squeezing all the others together."""
    scale: Any = np.log if pooling.log else np.asarray
    with np.errstate(all="ignore"):
        own, pooled = scale(pooling.own), scale(pooling.quantiles)
    if not np.isfinite(own).any():
        return np.isfinite(own)
    low, high = np.quantile(own[np.isfinite(own)], [0.25, 0.75], method="nearest")
    reach = _FAR * max(high - low, np.ptp(pooled))
    return (own > min(low, pooled.min()) - reach) & (own < max(high, pooled.max()) + reach)


def _draw_own(axes: Any, pooling: _Pooling, place: np.ndarray, size: int) -> None:
    own, near = pooling.own, _within_reach(pooling)
    style = {"s": size, "color": "C1", "linewidths": 1, "zorder": 2.5}
    if near.any():
        axes.scatter(np.where(near, own, np.nan), place, marker="x", label=pooling.source, **style)
    beyond = {"<": (0.01, own < pooling.quantiles[1]), ">": (0.99, own > pooling.quantiles[1])}
    for marker, (edge, side) in beyond.items():
        if (rows := place[side & ~near]).size:
            where = {"transform": axes.get_yaxis_transform(), "label": "own, off the axis"}
            axes.scatter(np.full(len(rows), edge), rows, marker=marker, **where, **style)


def shrinkage(
    fit: "DataTree", post: Posterior | None = None, *, group: str | None = None
) -> "Figure":
    """Each element's own estimate beside its partially pooled one, with a 90% interval.

    The own estimates maximise the likelihood, with the other parameters at their posterior means.

    Args:
        post: The posterior, for a fit of your own model that comes from a file.
        group: The group's name. By default, the largest of those that lie next to the data.
    """
    if bundled := is_bundled(fit, HIERARCHIES):
        inputs.choice("group", group or "alpha", ["alpha"])
    pooling = _bundled(fit) if bundled else _general(fit, group, post)
    low, median, high = pooling.quantiles
    place, named = np.argsort(np.argsort(median)), len(median) <= _MOST_LABELS
    size, width = (22, 1.6) if named else (6, min(0.6, _INK / len(place)))

    figure, (axes,) = panels(1, size=(7.5, max(3.5, 1.4 + 0.22 * len(place)) if named else 6))
    axes.set_xscale("log" if pooling.log else "linear")
    if (spread := np.ptp(pooling.centre)) <= 1e-6 * np.ptp(pooling.quantiles):
        axes.axvline(pooling.centre[0], color="0.4", linestyle=":", label="population centre")
    elif np.isfinite(spread):
        style = {"s": 2 * size, "marker": "|", "color": "0.3", "zorder": 4}
        axes.scatter(pooling.centre, place, label="its prior's centre", **style)
    axes.hlines(place, low, high, color="C0", alpha=0.6, linewidth=width)
    axes.scatter(median, place, s=size, color="C0", zorder=3, label="partially pooled, with 90%")
    _draw_own(axes, pooling, place, size)
    if named:
        axes.set_yticks(place, [plain(pooling.parameter.label(i)) for i in range(len(place))])
    axes.set_xlabel(plain(pooling.xlabel + f" ({pooling.note})" * bool(pooling.note)))
    axes.set_ylabel(plain(pooling.ylabel) if named else "in order of the pooled estimates")
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=3)
    return figure
