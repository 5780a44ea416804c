"""Figures of the bundled models' results."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit.analysis.pointwise import posterior_mean
from jaxfit.plots._common import panels, plain, some, values
from jaxfit.posterior import Posterior
from jaxfit.results.read import recorded_data

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from xarray import DataTree

_MOST_LABELS = 40


def line(source: "DataTree | Posterior", xlabel: str = "x", ylabel: str = "y") -> "Figure":
    """The data. Of a fit, also lines from the posterior and a mixture's outlier probabilities."""
    fit = None if isinstance(source, Posterior) else source
    data = source.data if isinstance(source, Posterior) else recorded_data(source)
    if not (isinstance(data, dict) and {"x", "y"} <= data.keys()):
        raise ValueError("This plot needs a line's x and y.")
    shown, few = some(len(data["y"]), 5000), len(data["y"]) <= 300
    x, y, x_err, y_err = (
        data[k][shown] if k in data else None for k in ("x", "y", "x_err", "y_err")
    )

    figure, (axes,) = panels(1, size=(7.5, 4.8))
    if few:
        axes.errorbar(x, y, y_err, x_err, fmt="none", color="0.5", linewidth=0.8)
    style: dict[str, Any] = {"s": 40 if few else 8, "edgecolors": "0.2", "zorder": 3}
    style["linewidths"] = 0.8 if few else 0.2
    if fit is not None and "q" in fit["posterior"].data_vars:
        probability = posterior_mean(fit, "p_outlier")[shown]
        points = axes.scatter(x, y, c=probability, cmap="Reds", vmin=0, vmax=1, **style)
        figure.colorbar(points, label="outlier probability")
    else:
        axes.scatter(x, y, color="white", **style)
    ends = np.array(axes.get_xlim())
    axes.set(xlim=ends, ylim=axes.get_ylim(), xlabel=plain(xlabel), ylabel=plain(ylabel))
    if fit is not None:
        alpha, beta = values(fit, "alpha"), values(fit, "beta")
        lines = (alpha + np.outer(ends, beta))[:, some(len(alpha), 150)]
        axes.plot(ends, lines, color="C0", alpha=0.1, linewidth=1, zorder=2 if few else 4)
        axes.plot([], [], color="C0", alpha=0.5, label="lines from the posterior")
        axes.set_title(plain(fit.attrs.get("model", "")))
        axes.legend(loc="upper left")
    return figure


def _unpooled(fit: "DataTree") -> tuple[np.ndarray, str]:
    """Each group's estimate from its own data alone, and what that is of."""
    data = recorded_data(fit)
    if "successes" in data:
        return data["successes"] / np.where(data["trials"], data["trials"], np.nan), "rate"
    if "effect" in data:
        return data["effect"], "effect"
    if "group_index" not in data:
        raise ValueError("This plot needs a fit of a hierarchy from jaxfit.models.")
    index, rest = data["group_index"], data["y"]
    if "x" in data:
        rest = rest - (data["x"] - data["x_mean"]) @ values(fit, "beta").mean(0)
    return np.bincount(index, rest) / np.bincount(index), "level at the mean covariates"


def shrinkage(fit: "DataTree") -> "Figure":
    """Each group's own estimate beside its partially pooled one, with a 90% interval."""
    alpha, mu = values(fit, "alpha"), np.median(values(fit, "mu"))
    own, label = _unpooled(fit)
    link = scipy.special.expit if label == "rate" else np.asarray
    low, median, high = link(np.quantile(alpha, [0.05, 0.5, 0.95], axis=0))
    order, named = np.argsort(median), len(own) <= _MOST_LABELS
    place, size = np.argsort(order), 22 if named else 6

    figure, (axes,) = panels(1, size=(7.5, max(3.5, 1.4 + 0.22 * len(own)) if named else 6))
    axes.axvline(link(mu), color="0.4", linestyle=":", label="population centre")
    axes.hlines(place, low, high, color="C0", alpha=0.6, linewidth=1.6 if named else 0.6)
    axes.scatter(median, place, s=size, color="C0", zorder=3, label="partially pooled, with 90%")
    axes.scatter(own, place, s=size, marker="x", color="C1", linewidths=1, label="own data alone")
    if named:
        axes.set_yticks(place, [plain(name) for name in fit["posterior"].dataset["group"].values])
    axes.set(xlabel=label, ylabel="group" if named else "groups, in order of their estimates")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def ranking(table: "pd.DataFrame") -> "Figure":
    """The table of `compare`: each model's elpd, and its difference from the best one."""
    figure, (axes,) = panels(1, size=(7.5, 1.6 + 0.6 * len(table)))
    place = -np.arange(len(table))
    axes.errorbar(table["elpd"], place, xerr=table["se"], fmt="o", label="elpd, with its se")
    others = table["elpd"][1:], place[1:] + 0.2
    axes.errorbar(
        *others, xerr=table["dse"][1:], fmt="^", label="se of the difference from the best"
    )
    axes.axvline(table["elpd"].iloc[0], color="0.4", linestyle=":")
    names = [plain(name) + ("" if ok else " (fails)") for name, ok in table["ok"].items()]
    axes.set_yticks(place, names)
    axes.set(xlabel="leave-one-out log predictive density", ylim=(0.5 - len(table), 0.5))
    figure.legend(loc="outside upper center", ncols=2)
    return figure
