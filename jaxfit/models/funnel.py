"""Neal's funnel: v ~ Normal(0, 3), and nine x_i ~ Normal(0, exp(v / 2))."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm

from jaxfit.bijectors import Compose, NonCentered, Values
from jaxfit.model import Model
from jaxfit.supports import Real


def _spread(p: Values, data: Any) -> Array:
    return jnp.exp(p["v"] / 2)


def _log_prior(p: Values, data: Any) -> Array:
    return norm.logpdf(p["v"], 0.0, 3.0) + norm.logpdf(p["x"], 0.0, _spread(p, data)).sum()


FUNNEL = Model(
    {"v": Real(), "x": Real(9)},
    _log_prior,
    parametrizations={"centered": Compose(), "noncentered": NonCentered("x", scale=_spread)},
    name="funnel",
)
