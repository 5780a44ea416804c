"""Functions that PyMC's densities use, and that JAX lacks or differentiates poorly."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from jaxfit._engine.config import float_limits
from jaxfit._engine.special import horner

# Beyond this, erfcx(x) sqrt(pi) x is its asymptotic series in 1 / (2 x^2), to double precision.
_ERFCX_TAIL = 9.0
_ERFCX_SERIES = [(-1) ** k * float(math.prod(range(1, 2 * k, 2))) for k in range(14)]

_ROUNDING = 1e-8  # In a squared distance, of points thousands of length scales from the origin.

_BESSEL_TERMS = 96
_BESSEL_TERMS_PER_WIDTH = 3


def clip(x: Any, low: Any, high: Any) -> Array:
    """A Gaussian process clips its squared distances at zero, where they are rounding errors.

    XLA may round them differently in each term of a gradient, and the terms then fail to cancel.
    So a matrix's elements that are all but zero pass no gradient.
    """
    if x.ndim == 2 and x.size and not isinstance(low, Array) and np.all(low == 0):
        x = jnp.where(x < _ROUNDING * jnp.minimum(1, x.max()), jax.lax.stop_gradient(x), x)
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def erfcx(x: Array) -> Array:
    """exp(x^2) erfc(x)."""
    far = x > _ERFCX_TAIL
    small, large = jnp.where(far, 0.0, x), jnp.where(far, x, _ERFCX_TAIL)
    tail = horner(_ERFCX_SERIES, 0.5 / large**2) / (large * math.sqrt(math.pi))
    return jnp.where(far, tail, jnp.exp(small**2) * special.erfc(small))


def erfcinv(x: Array) -> Array:
    return -special.ndtri(x / 2) / math.sqrt(2)


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x))."""
    far = x < -math.log(2)
    near_zero = jnp.log(-jnp.expm1(jnp.where(far, -1.0, x)))
    return jnp.where(far, jnp.log1p(-jnp.exp(jnp.where(far, x, -1.0))), near_zero)


def ive(order: Array, x: Array) -> Array:
    """exp(-x) I_v(x) for x >= 0, from the series with terms (x/2)^(2k + v) / (k! (k + v)!).

    They form a smooth peak at some k, of width sqrt(k) or less, so every few of them suffice.
    """
    order = jnp.where(order == jnp.round(order), jnp.abs(order), order)
    order, x = jnp.where(order > -1, order, jnp.nan)[..., None], jnp.asarray(x)[..., None]
    peak = jax.lax.stop_gradient(jnp.hypot(order, x) - order) / 2
    step = jnp.maximum(1, jnp.floor(jnp.sqrt(peak) / _BESSEL_TERMS_PER_WIDTH))
    first = jnp.maximum(0, jnp.floor(peak) - step * (_BESSEL_TERMS // 2))
    k = first + step * jnp.expand_dims(jnp.arange(_BESSEL_TERMS), range(step.ndim - 1))
    factorials = special.gammaln(k + 1) + special.gammaln(k + order + 1)
    return jnp.sum(step * jnp.exp(special.xlogy(2 * k + order, x / 2) - factorials - x), -1)


@jax.custom_jvp
def _betainc(a: Array, b: Array, x: Array) -> Array:
    return special.betainc(a, b, x)


def _slope(fn: Any, at: Array) -> Array:
    step = at * float_limits().eps ** (1 / 3)
    return (fn(at + step) - fn(at - step)) / (2 * step)


_betainc.defjvps(
    lambda tangent, _, a, b, x: tangent * _slope(lambda a: _betainc(a, b, x), a),
    lambda tangent, _, a, b, x: tangent * _slope(lambda b: _betainc(a, b, x), b),
    None,
)


def betainc(a: Array, b: Array, x: Array) -> Array:
    """JAX's, with central differences for the derivatives by `a` and `b`, which JAX lacks."""
    if not any(isinstance(shape, Array) for shape in (a, b)):
        return special.betainc(a, b, x)
    by_x = special.betainc(*jax.lax.stop_gradient((a, b)), x)
    return _betainc(*jnp.broadcast_arrays(a, b, x)) + (by_x - jax.lax.stop_gradient(by_x))
