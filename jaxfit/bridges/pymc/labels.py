"""PyMC's dims and coords, in the form that a fit can hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxfit._engine import inputs


def _labels(dim: str, values: Sequence[Any]) -> np.ndarray | None:
    """None if they do not tell the rows apart. A row of a MultiIndex becomes one text."""
    cells = [", ".join(map(str, x)) if isinstance(x, tuple) else x for x in values]
    try:
        return inputs.distinct(dim, pd.Index(cells))
    except ValueError:
        return None


def labelled(
    dims: Mapping[str, Sequence[str | None]],
    coords: Mapping[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
) -> tuple[dict[str, list[str]], dict[str, np.ndarray]]:
    """The dims and coords of arrays with these shapes, the earliest of which size the axes.

    PyMC lets an axis have no name, occur twice in one array, or misfit its length. A fit does not.
    """
    sizes: dict[str, int] = {}
    named: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        if len(dims.get(name, ())) != len(shape) or not shape:
            continue
        axes = named[name] = []
        for i, (dim, size) in enumerate(zip(dims[name], shape, strict=True)):
            if dim is None or dim in axes or sizes.setdefault(dim, size) != size:
                dim = f"{name}_dim_{i}"
            axes.append(dim)
    given = {dim: coords[dim] for dim in sizes if coords.get(dim) is not None}
    found = {dim: _labels(dim, x) for dim, x in given.items() if len(x) == sizes[dim]}
    return named, {dim: labels for dim, labels in found.items() if labels is not None}
