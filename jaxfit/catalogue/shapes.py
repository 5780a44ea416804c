"""Hard shapes with no data."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from jaxfit.core.bijectors import NonCentered, Values
from jaxfit.core.model import Model
from jaxfit.core.supports import Real
from jaxfit.posterior import Parametrization, Posterior


def _spread(p: Values, data: Any) -> Array:
    return jnp.exp(p["v"] / 2)


FUNNEL = Model(
    {"v": Real(), "x": Real(9)},
    lambda p, data: norm.logpdf(p["v"], 0, 3) + norm.logpdf(p["x"], 0, _spread(p, data)).sum(),
    parametrizations={"noncentered": NonCentered("x", scale=_spread)},
    name="funnel",
)

BANANA = Model(
    {"x": Real(), "y": Real()},
    lambda p, data: norm.logpdf(p["x"], 0, 10) + norm.logpdf(p["y"], 0.03 * (p["x"] ** 2 - 100)),
    name="banana",
)


def funnel(parametrization: Parametrization) -> Posterior:
    """Neal's funnel in 10 dimensions.

    v ~ Normal(0, 3), and nine x_i ~ Normal(0, exp(v / 2)). The neck is thousands of times narrower
    than the mouth, so no one step size suits both.
    """
    return Posterior(FUNNEL, None, parametrization)


def banana(parametrization: Parametrization) -> Posterior:
    """A twisted normal in 2 dimensions.

    x ~ Normal(0, 10) and y ~ Normal(0.03 (x^2 - 100), 1), after Haario, Saksman and Tamminen. The
    ridge is thin and bends, so no metric straightens it.
    """
    return Posterior(BANANA, None, parametrization)
