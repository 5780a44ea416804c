"""A line's frame: each axis less its centre, over its spread.

Angles depend on the axes' units, so the angle theta and the perpendicular intercept alpha_p are
measured here. Every other parameter is in the data's own units.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit._engine.config import float_limits
from jaxfit.core.bijectors import Angle, Values
from jaxfit.models.lines.far import Reach

EVERY_ANGLE = -math.pi / 2, math.pi / 2


def framed(data: Any, axis: str, values: Any = None) -> Array:
    centre, spread = data[f"{axis}_frame"]
    standardised = ((data[axis] if values is None else values) - centre) / spread
    if f"{axis}_reach" not in data:
        return standardised
    largest = float_limits().max ** (1 / 6)  # No gradient overflows, even at a fill of 1e300.
    return jnp.clip(standardised, -largest, largest)


def is_far(data: Any, axis: str) -> Any:
    """Which points lie beyond a gap on this axis, as a fill value does."""
    if f"{axis}_reach" not in data:
        return False
    return ~Reach(*data[f"{axis}_reach"]).covers(data[axis])


def is_fill(data: Any) -> Any:
    """Which points share their far value with another."""
    x, y = (f"{v}_fills" in data and jnp.isin(data[v], data[f"{v}_fills"]) for v in "xy")
    return x | y


def in_frame(p: Values, data: Any) -> tuple[Array, Array]:
    """The line's intercept and slope in the frame."""
    (x0, sx), (y0, sy) = data["x_frame"], data["y_frame"]
    slope = p["beta"] * sx / sy if "beta" in p else jnp.tan(p["theta"])
    if "alpha" in p:
        return (p["alpha"] - y0) / sy + slope * x0 / sx, slope
    return p["alpha_p"] * jnp.sqrt(1 + slope**2), slope


def coordinates(intercept: Array, slope: Array, data: Any) -> Values:
    """A line in the frame, as `theta` and `alpha_p`, and as `alpha` and `beta`."""
    (x0, sx), (y0, sy) = data["x_frame"], data["y_frame"]
    line = {"alpha": y0 + sy * (intercept - slope * x0 / sx), "beta": slope * sy / sx}
    return line | Angle().inverse({"alpha": intercept, "beta": slope}, data)
