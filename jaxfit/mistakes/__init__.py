"""Mistakes in a model that JAX lets through, and that would give a wrong answer in silence."""

import numpy as np

from jaxfit.core.target import Target
from jaxfit.mistakes.broadcasts import refuse_outer_broadcasts
from jaxfit.mistakes.indices import refuse_indices_out_of_range
from jaxfit.mistakes.totals import refuse_wrong_total

_POINTS = 4


def refuse_mistakes(target: Target) -> None:
    """Raises ValueError for the first mistake in a target that has no bijector but `Constrain`."""
    radii = np.geomspace(0.1, 2, _POINTS)[:, None]  # A density may be finite only near zero.
    points = radii * np.random.default_rng(0).uniform(-1, 1, (_POINTS, target.dim))
    refuse_outer_broadcasts(target)
    refuse_indices_out_of_range(target, points)
    refuse_wrong_total(target, points)
