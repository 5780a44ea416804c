"""Refuses an improper prior, whose chains may well agree on the part of it that floats can hold.

If the integral along one coordinate is infinite from an ordinary point, then so is the whole one.
"""

import numpy as np

from jaxfit._engine.config import float_limits
from jaxfit._engine.rows import Rows
from jaxfit.core.bijectors import Compose, Constrain
from jaxfit.core.supports import Elementwise, Support
from jaxfit.core.target import Target

_FAR = np.array([0.40, 0.45])  # Powers of the largest float, whose squares are still numbers.
_LEAST_FALL = 1e-3  # Of the log of the mass for each decade, from the first of those to the second.
_MOST_ELEMENTS = 16  # Of each parameter.


def _rays(support: Support) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Some coordinates, each with two far values, and the log of a decade's length at those."""
    decades, count = _FAR * np.log(float(float_limits().max)), support.free_size
    logarithmic = np.zeros(count, bool)
    if isinstance(support, Elementwise):
        low, high = (np.broadcast_to(np.isfinite(end), support.shape) for end in support.bounds)
        logarithmic = (low | high).ravel()
    return [
        (i, sign * decades, 0 * decades) if logarithmic[i] else (i, sign * np.exp(decades), decades)
        for i in range(0, count, count // _MOST_ELEMENTS + 1)
        for sign in (-1, 1)
    ]


def refuse_improper(target: Target) -> None:
    """Raises ValueError if the mass does not fall off along some coordinate of a prior."""
    target = Target.build(target.model, target.data, Compose())
    constrain, start = target.bijector.parts[0], np.sin(np.arange(1, target.dim + 1))
    assert isinstance(constrain, Constrain)
    logdensity = Rows(Target.logdensity, target, width=1, most=4 * _MOST_ELEMENTS)

    def is_flat(coordinate: int, values: np.ndarray, log_length: np.ndarray) -> bool:
        points = np.where(np.arange(target.dim) == coordinate, values[:, None], start)
        near, far = mass = logdensity(target, points) + log_length
        precise = np.abs(mass).max() * float_limits().eps < _LEAST_FALL
        return bool(precise and far > near - _LEAST_FALL)

    improper = [
        name
        for name, part in target.slices.items()
        if any(is_flat(part.start + i, *ray) for i, *ray in _rays(constrain.supports[name]))
    ]
    if improper:
        raise ValueError(
            f"The prior of {', '.join(improper)} is improper, or too vague for floating point: its "
            "mass does not fall off, so it has no draws. Give it a proper prior."
        )
