"""What the figures share."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from jaxfit._engine import inputs
from jaxfit.core.model import Model
from jaxfit.models import hierarchical, regression
from jaxfit.results.groups import GroupRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

Fits: TypeAlias = "DataTree | Mapping[str, DataTree]"

_MOST_POINTS = 8000
HIERARCHIES = hierarchical.BINOMIAL, hierarchical.NORMAL, regression.VARYING_INTERCEPTS


class NothingToShow(ValueError):
    """A figure does not apply to a model."""


def panels(columns: int, rows: int = 1, size: Any = None, **shared: Any) -> tuple["Figure", Any]:
    """A figure and its axes, as a flat array."""
    from jaxfit.plots._figure import Shown

    figure = Shown(figsize=size or (1.2 + 4.2 * columns, 4.2), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared).ravel()


def plain(label: Any) -> str:
    """Users' text, with nothing that matplotlib would read as mathematics or leave out."""
    text = str(label).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def by_name(fits: Fits, attribute: str) -> Mapping[str, "DataTree"]:
    fit: Any = fits
    return {fit.attrs.get(attribute, ""): fit} if hasattr(fit, "children") else fit


def values(fit: "DataTree", name: str, group: str = "posterior") -> np.ndarray:
    """A variable of the fit. Draws come with the chains joined."""
    found = list(fit[group].data_vars) if group in fit.children else []
    if name not in found:
        raise ValueError(f"This plot needs {name!r}, but the fit's {group} has {found}.")
    array = fit[group].dataset[name]
    return array.values.reshape(-1, *array.shape[2:]) if "draw" in array.dims else array.values


def some(count: int, most: int) -> slice:
    return slice(None, None, count // most + 1)


def scatter(axes: Any, x: np.ndarray, y: np.ndarray, diverging: np.ndarray) -> None:
    shown, label = some(len(x), _MOST_POINTS), f"{diverging.sum()} divergent"
    axes.scatter(x[shown], y[shown], s=4, alpha=0.3, linewidths=0, color="C0")
    axes.scatter(x[diverging], y[diverging], s=9, linewidths=0, color="C3", label=label)
    axes.legend(loc="lower right")


def is_bundled(fit: "DataTree", models: Iterable[Model]) -> bool:
    """Whether a fit is of one of these bundled models, and not of a user's of the same name."""
    return bool(fit.attrs.get("bundled")) and fit.attrs.get("model") in [m.name for m in models]


def named_groups(groups: list[GroupRecord], name: str | None) -> list[GroupRecord]:
    """The group of this name, or all of them. There is at least one."""
    if not groups:
        raise NothingToShow(
            "This plot needs a group: a parameter whose prior's location or scale follows another. "
            "None was found. If the fit comes from a file, pass its Posterior as post."
        )
    if name is not None:
        inputs.choice("group", name, [group.name for group in groups])
    return [group for group in groups if name in (None, group.name)]
