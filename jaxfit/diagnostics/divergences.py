"""Whether a run's divergences matter, and where they are."""

from typing import TYPE_CHECKING

import numpy as np

from jaxfit.results.read import parameters

if TYPE_CHECKING:
    from xarray import DataTree

MAX_DIVERGENT = 0.001


def _site(fit: "DataTree", diverging: np.ndarray) -> str:
    """Names the element whose divergent draws lie furthest to one side, if one stands out."""
    furthest, site = 0.2, ""
    for parameter in parameters(fit) if not diverging.all() else ():
        there, elsewhere = (
            parameter.draws[tuple(index[:: len(index) // 500 + 1] for index in np.nonzero(mask))]
            for mask in (diverging, ~diverging)
        )
        side = (elsewhere < np.median(there, axis=0)).mean(0) - 0.5
        i = np.abs(side).argmax()
        if abs(side[i]) > furthest:
            furthest, size = abs(side[i]), "small" if side[i] < 0 else "large"
            site = f", mostly where {parameter.element(i)} is {size}"
    return site


def complaint(fit: "DataTree", diverging: np.ndarray) -> str | None:
    """The reason why these divergences fail a run, if they do."""
    if diverging.mean() <= MAX_DIVERGENT:
        return None
    return f"{diverging.sum()} of {diverging.size} draws were divergent{_site(fit, diverging)}."
