"""What a reader should know of a posterior that was sampled well: where a bound decides it."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfit.diagnostics.problem import Problem
from jaxfit.results.read import Parameter, omitted

if TYPE_CHECKING:
    from xarray import DataTree

# Probabilities, correlations and angles end here by nature, as anything may at 0.
_NATURAL = {(0, 1), (-1, 1), (-math.pi / 2, math.pi / 2)}


def bounds(fit: "DataTree", found: list[Parameter]) -> Iterator[Problem]:
    """Finds posteriors that lie close to a bound of the prior, and are still dense at it."""
    limits = {} if fit.attrs.get("prior") else json.loads(fit.attrs.get("bounds", "{}"))
    has_data = "log_likelihood" in [*fit.children, *omitted(fit)]
    for parameter in (parameter for parameter in found if parameter.name in limits):
        draws = parameter.draws.reshape(-1, parameter.draws.shape[2])
        low, high = (np.broadcast_to(np.ravel(b), draws.shape[1]) for b in limits[parameter.name])
        chosen = np.array([pair not in _NATURAL for pair in zip(low, high, strict=True)])
        chosen &= np.isfinite(high - low) | has_data  # A prior on a ray often peaks at its end.
        for side, bound in {"lower": low, "upper": high}.items() if chosen.any() else ():
            edge = np.where(np.isfinite(bound), bound, 0)  # Neither gets a note.
            near, typical = np.quantile(
                abs(draws[:: len(draws) // 1000 + 1] - edge), [0.05, 0.5], 0
            )
            piled = chosen & (edge != 0) & (near <= 0.16 * typical) & (typical < (high - low) / 4)
            if piled.any():
                i = piled.argmax()
                reason = (
                    f"{parameter.element(i)} piles up against the {side} bound of its prior, "
                    f"{edge[i]:g}, so the prior and not the data decides it."
                )
                yield Problem("bound", reason, "Widen the prior, unless the bound is real.")
