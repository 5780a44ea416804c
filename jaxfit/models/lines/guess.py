"""Where to look for a robust line's modes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.config import float_limits
from jaxfit.core.bijectors import Values
from jaxfit.models.lines.frame import coordinates, framed


def guess(key: Array, data: Any) -> Values:
    """The line through two random points, drawn towards the others that lie near it."""
    (x0, sx), (y0, sy) = data["x_frame"], data["y_frame"]
    some = np.sort(np.random.default_rng(0).permutation(len(data["x"]))[:500])
    x, y = (framed(data, axis, data[axis][some]) for axis in "xy")
    pair = (len(x) * jax.random.uniform(key, (2, 1))).astype(int)

    def refine(step: int, carry: Any) -> Any:
        weight, _, _, scale = carry
        weight /= weight.sum()
        dx, dy = x - jnp.sum(weight * x), y - jnp.sum(weight * y)
        slope = jnp.sum(weight * dx * dy) / jnp.sum(weight * dx**2)
        squares = (dy - slope * dx) ** 2 + float_limits().eps ** 2
        # Reweighting by a harmonic mean would collapse onto the pair, and by a mean onto them all.
        scale = jnp.mean((squares + scale**2) ** -0.25) ** -2 / 2
        intercept = jnp.sum(weight * (y - slope * x))
        return 1 / (1 + squares / (4 * scale**2)) ** 2, intercept, slope, scale

    start = (jnp.arange(len(x))[None] == pair).sum(0) * 1.0, 0.0, 0.0, 0.1
    _, intercept, slope, scale = jax.lax.fori_loop(0, 5, refine, start)
    rest = {"sigma": sy * scale / 2, "nu": 0.5, "q": 0.35, "bg_mean": y0, "bg_sigma": sy}
    return coordinates(intercept, slope, data) | rest | {"x_mean": x0, "x_sigma": sx}
