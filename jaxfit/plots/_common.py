"""What the figures share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

Fits: TypeAlias = "DataTree | Mapping[str, DataTree]"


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
