"""Figures of any fit's draws."""

from typing import TYPE_CHECKING

import numpy as np

from jaxfit.analysis.centering import centering as centering_table
from jaxfit.plots._common import Fits, by_name, panels, plain, values
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree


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
