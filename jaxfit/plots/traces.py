"""The draws of each chain, in order."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.plots._common import panels, plain
from jaxfit.results.read import Parameter, group, parameters, variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

_PANELS = 6
_MOST_POINTS = 4000  # In one panel, over all chains.
_MOST_TICKS = 10
_BATCHES = 20  # Of each chain, whose means show how well it mixes.
_GAP = 0.04  # Between two chains, as a share of their length.
_ROUNDING = 8  # A constant that is computed may vary by this many units in its last place.
_COLOURS = "C0", "C1", "C2", "C4"  # Red is for divergences.


def _slowness(draws: np.ndarray) -> np.ndarray:
    """The share of each element's variance that lies between batches. -1 for a constant."""
    batches = np.array_split(draws, min(draws.shape[1], _BATCHES), axis=1)
    with np.errstate(all="ignore"):
        means = np.concatenate([batch.mean(1) for batch in batches])
        within = np.mean([batch.var(1).mean(0) for batch in batches], 0)
        share = means.var(0) / (means.var(0) + within)
        low, high = draws.min((0, 1)).astype(float), draws.max((0, 1)).astype(float)
        constant = high - low <= _ROUNDING * np.spacing(np.abs(high))
    return np.where(constant, -1, np.nan_to_num(share, nan=1))


def _choose(found: list[Parameter], count: int) -> list[tuple[Parameter, list[int]]]:
    """The slowest element of each parameter, then the second slowest, until there are `count`."""
    ranked = []
    for k, parameter in enumerate(found):
        slowness = _slowness(parameter.draws)
        order = np.argsort(-slowness, kind="stable")[:count]
        ranked += [(turn, -slowness[i], k, i) for turn, i in enumerate(order) if slowness[i] >= 0]
    # If nothing ever moves, that is worth seeing.
    chosen = [(k, i) for *_, k, i in sorted(ranked)] or [(k, 0) for k in range(len(found))]
    return [(p, sorted(i for j, i in chosen[:count] if j == k)) for k, p in enumerate(found)]


def _draw(axes: Any, draws: np.ndarray, places: np.ndarray) -> None:
    """Long chains are thinned, over a pale band from their lowest to their highest draws."""
    step = -(-draws.size // _MOST_POINTS)
    starts = np.arange(0, draws.shape[1], min(step, draws.shape[1] // _BATCHES + 1))
    for chain, (x, y) in enumerate(zip(places, draws, strict=True)):
        colour = _COLOURS[chain % len(_COLOURS)]
        if len(starts) < len(y):
            band = (end.reduceat(y, starts) for end in (np.minimum, np.maximum))
            axes.fill_between(x[starts], *band, color=colour, alpha=0.3, linewidth=0.4)
        axes.plot(x[starts], y[starts], color=colour, linewidth=0.5, marker="." * (len(y) == 1))


def _mark(axes: Any, places: np.ndarray, extent: float) -> None:
    """Ticks along the bottom, but no more than can be told apart."""
    _, distinct = np.unique(np.round(places / extent * _MOST_POINTS), return_index=True)
    style = {"color": "C3", "linewidth": 0.8, "transform": axes.get_xaxis_transform()}
    axes.vlines(places[distinct], 0, 0.07, **style)


def trace(fit: "DataTree", names: Sequence[str] | None = None) -> "Figure":
    """The draws of the elements that mix worst, with the chains side by side.

    Each parameter gets a panel before any gets a second. Divergences are red ticks.

    Args:
        names: The variables to show, all of them. By default up to six of the parameters.
    """
    found = parameters(fit)
    if names:
        found = [variable(fit, name) for name in ([names] if isinstance(names, str) else names)]
    chains, length, _ = found[0].draws.shape
    if not length:
        raise ValueError("The fit has no draws.")
    chosen = _choose(found, max(_PANELS, len(found) if names else 0))
    shown = [(parameter, i, len(indices)) for parameter, indices in chosen for i in indices]
    places = np.arange(length) + (1 + _GAP) * length * np.arange(chains)[:, None]
    stat = group(fit, "sample_stats").get("diverging")
    divergent = places[False if stat is None else stat.transpose("chain", "draw").values > 0]

    figure, each = panels(1, len(shown), size=(9, 1 + 1.35 * len(shown)), sharex=True)
    for axes, (parameter, i, count) in zip(each, shown, strict=True):
        _draw(axes, parameter.draws[..., i].astype(float), places)
        axes.set_title(plain(parameter.element(i)), fontsize="medium")
        axes.margins(0.005, 0.1)
        if count < (size := parameter.draws.shape[2]):
            axes.set_title(f"{count} of {size:,} elements shown", loc="right", fontsize="small")
        if divergent.size:
            _mark(axes, divergent, places.max() + 1)
    notes = [f"{length:,} draws of each chain, side by side" if chains > 1 else "draw"]
    if chains > 1:
        ticked = np.arange(0, chains, -(-chains // _MOST_TICKS))
        each[-1].set_xticks(places[ticked].mean(1), [f"chain {i}" for i in ticked])
        each[-1].tick_params("x", labelsize="small")
    if (count := sum(bool(indices) for _, indices in chosen)) < len(found):
        notes.append(f"{count} of {len(found)} parameters shown")
    if divergent.size:
        notes.append(f"{divergent.size:,} divergent, in red")
    each[-1].set_xlabel("; ".join(notes))
    title = (str(fit.attrs[key]) for key in ("model", "parametrization") if key in fit.attrs)
    figure.suptitle(plain(", ".join(title)))
    return figure
