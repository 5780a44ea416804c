"""Figures of any fit's draws."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.analysis.centering import centering as centering_table
from jaxfit.plots._common import Fits, by_name, panels, plain, some, values
from jaxfit.posterior import Posterior
from jaxfit.results.read import parameters

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_MOST_POINTS = 8000
_MOST_TRACES = 6


def trace(fit: "DataTree") -> "Figure":
    """ArviZ's trace of each parameter, or of its first element, with divergences as ticks."""
    from arviz_plots import plot_trace
    from matplotlib import pyplot

    names = [parameter.name for parameter in parameters(fit)][:_MOST_TRACES]
    dims = {dim for name in names for dim in fit["posterior"].dataset[name].dims[2:]}
    collection = plot_trace(
        fit,
        var_names=names,
        coords={dim: fit["posterior"].dataset[dim].values[:1] for dim in dims},
        backend="matplotlib",
        col_wrap=1,
        visuals={"trace": {"linewidth": 0.5, "alpha": 0.7}},
        figure_kwargs={"figsize": (9, 0.6 + 1.7 * len(names)), "layout": "constrained"},
    )
    figure = collection.viz["figure"].item()
    pyplot.close(figure)
    for axes in figure.axes:
        axes.title.set_parse_math(False)
    title = ", ".join(
        str(fit.attrs[key]) for key in ("model", "parametrization") if key in fit.attrs
    )
    figure.suptitle(title, parse_math=False)
    return figure


def scatter(axes: Any, x: np.ndarray, y: np.ndarray, diverging: np.ndarray) -> None:
    shown, label = some(len(x), _MOST_POINTS), f"{diverging.sum()} divergent"
    axes.scatter(x[shown], y[shown], s=4, alpha=0.3, linewidths=0, color="C0")
    axes.scatter(x[diverging], y[diverging], s=9, linewidths=0, color="C3", label=label)
    axes.legend(loc="lower right")


def funnel(fits: Fits, x: str = "mu", y: str = "sigma", *, log: bool = True) -> "Figure":
    """The plane of `x` and the log of `y`, with divergences marked, for each fit side by side."""
    fits = by_name(fits, "parametrization")
    figure, each = panels(len(fits), sharex=True, sharey=True)
    for axes, (name, fit) in zip(each, fits.items(), strict=True):
        diverging = values(fit, "diverging", "sample_stats")
        across, up = (values(fit, key).reshape(len(diverging), -1)[:, 0] for key in (x, y))
        scatter(axes, across, np.log(up) if log else up, diverging)
        axes.set(title=plain(name), xlabel=plain(x))
    each[0].set_ylabel(plain(f"log {y}" if log else y))
    return figure


def joint(fits: Fits, x: str = "alpha", y: str = "beta") -> "Figure":
    """The regions that hold 50% and 90% of two scalars' posterior, for each fit."""
    from scipy.ndimage import gaussian_filter

    figure, (axes,) = panels(1, size=(6.5, 5))
    for i, (name, fit) in enumerate(by_name(fits, "model").items()):
        draws = np.array([values(fit, x), values(fit, y)])
        low, high = np.quantile(draws, [0.002, 0.998], axis=1)
        limits = np.transpose([low - (high - low) / 10, high + (high - low) / 10])
        counts, *edges = np.histogram2d(draws[0], draws[1], bins=80, range=limits)
        density = gaussian_filter(counts, 2.5)
        ordered = np.sort(density, axis=None)
        levels = ordered[np.searchsorted(ordered.cumsum() / ordered.sum(), [0.1, 0.5])]
        grid = *((e[1:] + e[:-1]) / 2 for e in edges), density.T
        axes.contourf(*grid, [levels[1], np.inf], colors=f"C{i}", alpha=0.25)
        axes.contour(*grid, levels, colors=f"C{i}")
        axes.plot([], [], color=f"C{i}", label=plain(name))
    axes.set(xlabel=plain(x), ylabel=plain(y), title="50% and 90% of the posterior")
    axes.legend()
    return figure


def centering(source: "Posterior | DataTree") -> "Figure":
    """How centered each element of each group is, against how much data it has."""
    table = centering_table(source)
    figure, (axes,) = panels(1)
    amount, label = table["data_precision"], "precision from the group's own data"
    if amount.isna().all():
        amount, label = table.groupby("parameter").cumcount(), "group"
    elif (informed := amount[table["centering"] > 0.005]).max() > 10 * informed.min():
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(informed.min())))
    for name, rows in table.groupby("parameter", sort=False):
        axes.scatter(amount[rows.index], rows["centering"], s=22, alpha=0.7, label=plain(name))
    axes.set(xlabel=label, ylabel="centering (0 non-centered, 1 centered)", ylim=(-0.04, 1.04))
    axes.legend()
    return figure
