"""Figures of benchmarks and studies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.bench.crossing import SEPARATOR
from jaxfit.plots._common import panels, plain, scatter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxfit.bench import Results

_SPEED = {"ess_per_second": "ESS a second", "ess_per_1000_gradients": "ESS per 1,000 gradients"}


def _failures(axes: Any, x: Any, y: Any, failed: Any) -> None:
    style = {"marker": "x", "color": "black", "zorder": 4, "linewidths": 1}
    axes.scatter(x[failed], y[failed], label="a run failed" if failed.any() else None, **style)


def benchmark(results: "Results") -> "Figure":
    """Each sampler's speed on each target: the median and the range over the seeds."""
    from matplotlib.ticker import LogLocator

    table = results.table()
    target, sampler = (table.index.get_level_values(i).factorize()[0] for i in (0, 1))
    place = -(np.arange(len(table)) + 0.7 * target)
    figure, both = panels(2, size=(11, 1.5 + 0.22 * -place.min()), sharey=True)
    for axes, (name, label) in zip(both, _SPEED.items(), strict=True):
        colours = [f"C{i % 10}" for i in sampler]
        axes.hlines(place, table[f"{name}_min"], table[f"{name}_max"], colours)
        axes.scatter(table[name], place, c=colours)
        _failures(axes, table[name].values, place, table["failed"].values > 0)
        axes.set_xlabel(label)
        if (table[name] > 0).any():
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(LogLocator(subs=(2, 5)))  # More labels would overlap.
        axes.grid(alpha=0.3)
    both[0].set_yticks(place, [plain(": ".join(key)) for key in table.index])
    if table["failed"].any():
        both[1].legend()
    return figure


def _place(row: Any, along: str) -> tuple[float, str]:
    """A sampler's position along the axis, and its curve's name, which omits the adaptation."""
    name, *choices = row["sampler"].split(SEPARATOR)
    x, curve = (row["target"], name) if along == "target" else (name, row["target"])
    return float(x), SEPARATOR.join([curve, *(c for c in choices if c != row["adaptation"])])


def curves(results: "Results", along: str, label: str, *, log: bool) -> "Figure":
    """Efficiency and divergences against the targets' or the samplers' names, which are numbers.

    Each adaptation has its own row of panels, so that a panel compares like with like.
    """
    table = results.table().reset_index()
    table["x"], table["curve"] = zip(*(_place(r, along) for _, r in table.iterrows()), strict=True)
    table["colour"] = [f"C{i % 10}" for i in table["curve"].factorize()[0]]
    by_adaptation = table.groupby("adaptation", sort=False)
    count = len(by_adaptation)
    figure, flat = panels(2, count, size=(9.6, 1 + 3.4 * count), sharex=True, sharey="col")
    for (left, right), (adaptation, shown) in zip(flat.reshape(-1, 2), by_adaptation, strict=True):
        for (name, colour), rows in shown.groupby(["curve", "colour"], sort=False):
            for axes, column in ((left, "ess_per_1000_gradients"), (right, "divergences")):
                x, ends = rows["x"], (rows[f"{column}_min"], rows[f"{column}_max"])
                axes.plot(x, rows[column], "o-", color=colour, markersize=4, label=plain(name))
                axes.fill_between(x, *ends, color=colour, alpha=0.2, linewidth=0)
                axes.set_title(plain(f"{adaptation} warm-up"))
        _failures(left, shown["x"], shown["ess_per_1000_gradients"], shown["failed"] > 0)
        left.set(ylabel="ESS per 1,000 gradients", yscale="log")
        right.set(ylabel="divergences", xscale="log" if log else "linear")
        right.set_yscale("symlog", linthresh=1)
        right.set_ylim(-0.1, max(10, 2 * table["divergences_max"].max()))
    for axes in flat[-2:]:
        axes.set_xlabel(label)
    legend = {
        name: handle
        for axes in flat
        for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=5)
    return figure


def geometry(views: Mapping[str, Mapping[str, np.ndarray]]) -> "Figure":
    """A column for each form: natural coordinates, the sampler's, and the curvature."""
    rows = [
        ("alpha", "log sigma", "first alpha", "log sigma"),
        (
            "own alpha",
            "own sigma",
            "sampler's coordinate of alpha",
            "sampler's coordinate of sigma",
        ),
        ("log sigma", "curvature", "log sigma", "largest curvature, standardised"),
    ]
    figure, flat = panels(len(views), 3, size=(4 * len(views), 10.5))
    for row, (x, y, xlabel, ylabel) in zip(flat.reshape(3, -1), rows, strict=True):
        for axes, (form, view) in zip(row, views.items(), strict=True):
            if x != "own alpha" and axes is not row[0]:
                axes.sharex(row[0])
                axes.sharey(row[0])
            scatter(axes, view[x], view[y], view["diverging"])
            axes.set(title=form, xlabel=xlabel, ylabel=ylabel)
            axes.get_legend().set_visible(x == "alpha")
    flat[-1].set_yscale("log")
    return figure


def priors(slopes: Mapping[tuple[str, str], np.ndarray], truth: float) -> "Figure":
    """The slope's posterior under each prior, with a panel for each data set."""
    names = list(dict.fromkeys(data for data, _ in slopes))
    figure, each = panels(len(names))
    for axes, data in zip(each, names, strict=True):
        own = {prior: draws.ravel() for (name, prior), draws in slopes.items() if name == data}
        low, high = np.quantile(list(own.values()), [0.001, 0.999])
        bins = np.linspace(low, high, 45)
        for prior, draws in own.items():
            axes.hist(draws, bins, density=True, histtype="step", linewidth=1.8, label=prior)
        axes.axvline(truth, color="0.4", linestyle=":", label="true slope")
        axes.set(title=data, xlabel="slope", yticks=[])
    each[0].set_ylabel("posterior density")
    figure.legend(*each[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
