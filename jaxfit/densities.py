"""Normalised log-densities that `jax.scipy.stats` lacks, or computes poorly."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.scipy.stats import cauchy, norm
from jax.typing import ArrayLike

from jaxfit._engine.config import float_limits
from jaxfit._engine.special import horner

# log Gamma(a + 1/2) - log Gamma(a) - log(a) / 2 for large a: the terms in 1/a, 1/a^3, ...
_RATIO_SERIES = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224)
_RATIO_SHIFT = 8

Moments = tuple[ArrayLike, ArrayLike]


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x)), with one exponential between its value and its gradient."""
    x = jnp.asarray(x, float)
    positive = x >= 0
    return jnp.where(positive, x, 0.0) + jnp.log1p(jnp.exp(jnp.where(positive, -x, x)))


@jax.custom_jvp
def _inverse_root(x: Array) -> Array:
    """XLA turns any division by a root into `rsqrt`, which it does not vectorise on a CPU."""
    return jnp.sqrt(1 / x)


_inverse_root.defjvps(lambda tangent, root, x: -0.5 * root**3 * tangent)


def _log_gamma_ratio(a: Array) -> Array:
    """log Gamma(a + 1/2) - log Gamma(a) - log(a) / 2, to 1e-13 for every positive `a`.

    A difference of two `gammaln`s cancels for large `a`, and its derivative is slow.
    """
    shifted = a + _RATIO_SHIFT
    inverse = 1 / shifted
    recurrence = jnp.sqrt(shifted / a)
    for k in range(_RATIO_SHIFT):
        recurrence *= 1 - 0.5 / (a + (k + 0.5))
    return horner(_RATIO_SERIES, inverse**2) * inverse + jnp.log(recurrence)


def student_t(x: ArrayLike, nu: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Array:
    """Student's t with `nu` degrees of freedom, accurate however large `nu` is."""
    nu = jnp.asarray(nu, float)
    z = jnp.subtract(x, loc) / scale
    constant = _log_gamma_ratio(nu / 2) - 0.5 * math.log(2 * math.pi)
    return constant - jnp.log(scale) - 0.5 * (nu + 1) * jnp.log1p(z**2 * (1 / nu))


def half_normal(x: ArrayLike, scale: ArrayLike = 1.0) -> Array:
    """The absolute value of a centred normal, for positive `x`."""
    return math.log(2) + norm.logpdf(x, 0.0, scale)


def half_cauchy(x: ArrayLike, scale: ArrayLike = 1.0) -> Array:
    """The absolute value of a centred Cauchy, for positive `x`."""
    return math.log(2) + cauchy.logpdf(x, 0.0, scale)


def log_normal(x: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Array:
    """The exponential of a normal, for positive `x`."""
    return norm.logpdf(jnp.log(x), loc, scale) - jnp.log(x)


def inverse_gamma(x: ArrayLike, shape: ArrayLike, scale: ArrayLike) -> Array:
    """The reciprocal of a gamma with rate `scale`, for positive `x`."""
    constant = shape * jnp.log(scale) - gammaln(shape)
    return constant - (shape + 1) * jnp.log(x) - jnp.divide(scale, x)


def binomial_logit(successes: ArrayLike, trials: ArrayLike, logit: ArrayLike) -> Array:
    """The binomial by its log-odds, with exact gradients at zero and far into both tails."""
    k, n = jnp.asarray(successes, float), jnp.asarray(trials, float)
    log_choose = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return log_choose + k * logit - n * softplus(logit)


def lkj_cholesky(root: ArrayLike, concentration: ArrayLike = 1.0) -> Array:
    """The Cholesky factor of a correlation matrix R whose density goes as |R|^(concentration - 1).

    It is a density of the elements below the diagonal, with one value for each matrix.
    """
    shape = jnp.shape(root)
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"lkj_cholesky needs a square matrix, not shape {shape}.")
    row = np.arange(1, shape[-1])

    def one(root: Array, concentration: Array) -> Array:
        # The rows are independent. Row i has i free elements r, with density (1 - |r|^2)^(a - 1).
        a = concentration + (len(row) - row) / 2
        log_volume = row / 2 * math.log(math.pi) + gammaln(a) - gammaln(a + row / 2)
        return jnp.sum(2 * (a - 1) * jnp.log(root[row, row]) - log_volume)

    batch = jnp.broadcast_shapes(shape[:-2], jnp.shape(concentration))
    roots, each = jnp.broadcast_to(root, batch + shape[-2:]), jnp.broadcast_to(concentration, batch)
    return jnp.vectorize(one, signature="(k,k),()->()")(roots, each)


def _proper(weight: ArrayLike) -> Array:
    """Rounding can take a probability to 0 or 1."""
    limits = float_limits()
    return jnp.clip(weight, limits.tiny**0.5, 1 - limits.epsneg)


def normal_mixture(x: ArrayLike, weight: ArrayLike, first: Moments, second: Moments) -> Array:
    """`mixture` of two normals, each a mean and a variance, with a single logarithm."""
    weight = _proper(weight)
    a, b = (_inverse_root(jnp.asarray(variance, float)) for _, variance in (first, second))
    near, far = (jnp.subtract(x, first[0]) * a) ** 2 / 2, (jnp.subtract(x, second[0]) * b) ** 2 / 2
    nearer, (a, b) = near <= far, (weight * a, (1 - weight) * b)
    ratio = jnp.exp(jnp.where(nearer, near - far, far - near))
    total = jnp.where(nearer, a + b * ratio, a * ratio + b)
    return jnp.log(total) - jnp.where(nearer, near, far) - 0.5 * math.log(2 * math.pi)


def mixture(weight: ArrayLike, first: ArrayLike, second: ArrayLike) -> Array:
    """Mixes two log-densities, with probability `weight` for the first."""
    weight = _proper(weight)
    a, b = jnp.log(weight) + first, jnp.log1p(jnp.negative(weight)) + second
    larger = a >= b
    high, low = jnp.where(larger, a, b), jnp.where(larger, b, a)
    return high + jnp.log1p(jnp.exp(low - high))
