"""Figures of fits. Each function returns a matplotlib figure, and neither shows nor saves it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit import learned
from jaxfit.diagnostics.variables import parameters
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

__all__ = ["centering", "funnel", "line", "trace"]

_MOST_POINTS = 8000
_MOST_TRACES = 6


def _panels(count: int, **shared: Any) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.2 + 4.2 * count, 4.2), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **shared)[0]


def _by_name(fits: "DataTree | Mapping[str, DataTree]") -> Mapping[str, "DataTree"]:
    fit: Any = fits
    return {fit.attrs.get("parametrization", ""): fit} if hasattr(fit, "children") else fit


def _draws(fit: "DataTree", name: str, group: str = "posterior") -> np.ndarray:
    if name not in fit[group].data_vars:
        raise ValueError(f"This plot needs {name!r}, but the fit has {list(fit[group].data_vars)}.")
    values = fit[group].dataset[name].values
    return values.reshape(-1, *values.shape[2:])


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


def funnel(
    fits: "DataTree | Mapping[str, DataTree]", x: str = "mu", y: str = "sigma", *, log: bool = True
) -> "Figure":
    """The plane of `x` and the log of `y`, with divergences marked, for each fit side by side."""
    fits = _by_name(fits)
    figure, panels = _panels(len(fits), sharex=True, sharey=True)
    for axes, (name, fit) in zip(panels, fits.items(), strict=True):
        diverging = _draws(fit, "diverging", "sample_stats")
        across, up = (_draws(fit, key).reshape(len(diverging), -1)[:, 0] for key in (x, y))
        up, some = np.log(up) if log else up, slice(None, None, len(up) // _MOST_POINTS + 1)
        axes.scatter(across[some], up[some], s=4, alpha=0.3, linewidths=0, color="C0")
        label = f"{diverging.sum()} divergent"
        axes.scatter(across[diverging], up[diverging], s=9, linewidths=0, color="C3", label=label)
        axes.set_title(str(name), parse_math=False)
        axes.set_xlabel(x, parse_math=False)
        axes.legend(loc="lower right")
    panels[0].set_ylabel(f"log {y}" if log else y, parse_math=False)
    return figure


def line(fit: "DataTree") -> "Figure":
    """The data with lines from the posterior and, for a mixture, each outlier probability."""
    figure, (axes,) = _panels(1)
    figure.set_size_inches(7.5, 4.8)
    alpha, beta = _draws(fit, "alpha"), _draws(fit, "beta")
    y = fit["observed_data"].dataset["y"].values
    x, y_err = (fit["constant_data"].dataset[name].values for name in ("x", "y_err"))

    ends = np.array([x.min(), x.max()]) + np.ptp(x) * np.array([-0.05, 0.05])
    some = slice(None, None, len(alpha) // 100 + 1)
    axes.plot(ends, alpha[some] + np.outer(ends, beta[some]), color="C0", alpha=0.08, linewidth=1)
    axes.plot(ends, np.median(alpha) + ends * np.median(beta), color="C0", label="posterior median")
    axes.errorbar(x, y, y_err, fmt="none", color="0.3", linewidth=1)
    style: dict[str, Any] = {"s": 45, "edgecolors": "0.2", "zorder": 3}
    if "p_outlier" in fit["posterior"].data_vars:
        probability = _draws(fit, "p_outlier").mean(0)
        points = axes.scatter(x, y, c=probability, cmap="Reds", vmin=0, vmax=1, **style)
        figure.colorbar(points, label="outlier probability")
    else:
        axes.scatter(x, y, color="white", **style)
    axes.set(xlabel="x", ylabel="y")
    axes.set_title(str(fit.attrs.get("model", "")), parse_math=False)
    axes.legend(loc="upper left")
    return figure


def centering(source: "Posterior | DataTree") -> "Figure":
    """How centered each element of each group is, against how much data it has."""
    table = learned.centering(source)
    figure, (axes,) = _panels(1)
    amount, label = table["data_precision"], "precision from the group's own data"
    if amount.isna().all():
        amount, label = table.groupby("parameter").cumcount(), "group"
    elif (informed := amount[table["centering"] > 0.005]).max() > 10 * informed.min():
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(informed.min())))
    for name, rows in table.groupby("parameter", sort=False):
        axes.scatter(amount[rows.index], rows["centering"], s=22, alpha=0.7, label=name)
    axes.set(xlabel=label, ylabel="centering (0 non-centered, 1 centered)", ylim=(-0.04, 1.04))
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure
