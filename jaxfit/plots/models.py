"""Figures of the bundled models' results."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.analysis.pointwise import posterior_mean
from jaxfit.plots._common import panels, plain, some, values
from jaxfit.posterior import Posterior
from jaxfit.results.read import recorded_data

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from xarray import DataTree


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
