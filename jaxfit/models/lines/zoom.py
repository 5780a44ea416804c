"""Coordinates for a line whose noise is a tiny share of y's spread, as between two clocks.

They change no prior. They put the posterior at unit scale near zero, where the chains start.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit.core.bijectors import Supports
from jaxfit.core.supports import Interval, Positive, Real


@dataclass(frozen=True, eq=False, init=False, repr=False)
class _Zoomed(Interval):
    """An interval whose real coordinate is 0 at `loc`, and moves it by `scale` there."""

    origin: np.ndarray
    unit: np.ndarray

    def __init__(self, whole: Interval, loc: float, scale: float) -> None:
        super().__init__(whole.low, whole.high)
        below, above = loc - whole.low, whole.high - loc
        vars(self).update(origin=np.log(below / above), unit=scale * (1 / below + 1 / above))

    def constrain(self, u: Array) -> tuple[Array, ArrayLike]:
        x, log_det = super().constrain(self.origin + self.unit * u)
        return x, log_det + jnp.log(self.unit)

    def unconstrain(self, x: Array) -> Array:
        return (super().unconstrain(x) - self.origin) / self.unit


def zoom(supports: Supports, data: Any) -> Supports:
    """`supports`, with the line's own parameters measured from `data["rough_line"]`."""
    (x0, sx), (y0, sy), (intercept, slope, noise) = (
        data[key] for key in ("x_frame", "y_frame", "rough_line")
    )
    places = {
        "theta": (math.atan(slope), noise),
        "alpha_p": (intercept / math.hypot(1, slope), noise),
        "beta": (slope * sy / sx, noise * sy / sx),
        "alpha": (y0 + sy * (intercept - slope * x0 / sx), noise * sy * math.hypot(1, x0 / sx)),
        "sigma": (noise * sy, noise * sy),
    }
    zoomed = dict(supports)
    for name in places.keys() & supports.keys():
        loc, scale = places[name]
        match supports[name]:
            case Real():
                zoomed[name] = Real((), loc, scale)
            case Positive() if name == "sigma":
                zoomed[name] = Positive((), scale)
            case Interval(low=low, high=high) as whole if low < loc < high and name != "sigma":
                zoomed[name] = _Zoomed(whole, loc, scale)
    return zoomed
