"""Log-gamma and log-beta in plain arithmetic, which replace JAX's in a model's functions.

On JAX 0.12 the first is a library call, and a loop with one in it is not one kernel. The second
takes 600 operations. These are Stirling's series after eight steps of the recurrence.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def horner(coefficients: Sequence[float], x: Array) -> Array:
    """The polynomial, with its constant term first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _raised(x: Array) -> tuple[Array, Array]:
    """z >= 8, and log Gamma(x) less the leading terms of Stirling's formula at z."""
    small = x < 8
    z, u = jnp.where(small, x + 8, x), jnp.where(small, x, 1.0)
    u *= u + 7
    steps = jnp.where(small, u * (u + 6) * (u + 10) * (u + 12), 1.0)  # x (x + 1) ... (x + 7)
    return z, horner(_STIRLING, (1 / z) ** 2) * (1 / z) - jnp.log(steps)


def lgamma(x: Array) -> Array:
    negative = x <= 0
    z, rest = _raised(jnp.where(negative, 1 - x, x))
    value = (z - 0.5) * (jnp.log(z) - 1) + (_LOG_ROOT_TWO_PI - 0.5) + rest

    def reflected() -> Array:
        sine = jnp.sin(jnp.pi * jnp.where(negative, x - jnp.round(x), 0.5))
        return jnp.where(negative, jnp.log(jnp.pi / jnp.abs(sine)) - value, value)

    return jax.lax.cond(negative.any(), reflected, lambda: value)


def betaln(a: Array, b: Array) -> Array:
    """Ratios take the place of differences, so nothing cancels however large `a` or `b` is."""
    positive = (a > 0) & (b > 0)
    x, y = jnp.where(a > 0, a, 1.0), jnp.where(b > 0, b, 1.0)
    (p, first), (q, second), (s, both) = _raised(x), _raised(y), _raised(x + y)
    extra = 8.0 * (x < 8) + 8.0 * (y < 8) - 8.0 * (x + y < 8)  # p + q - s
    shares = (p - 0.5) * jnp.log1p((q - extra) / p) + (q - 0.5) * jnp.log1p((p - extra) / q)
    value = (extra - 0.5) * jnp.log(s) - extra - shares + _LOG_ROOT_TWO_PI + first + second - both

    def anywhere() -> Array:
        return jnp.where(positive, value, lgamma(a) + lgamma(b) - lgamma(a + b))

    return jax.lax.cond(positive.all(), lambda: value, anywhere)
