"""Stochastic volatility: a latent autoregression."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import beta, norm

from jaxfit.core.bijectors import Values
from jaxfit.core.model import Model
from jaxfit.core.supports import Interval, Positive, Real
from jaxfit.densities import half_normal
from jaxfit.posterior import Parametrization, Posterior

_DAYS = 200


def _log_prior(p: Values, data: Any) -> Array:
    level, phi, sigma = p["h"] - p["mu"], p["phi"], p["sigma"]
    top = norm.logpdf(p["mu"], 0, 2) + beta.logpdf(phi, 20, 1.5, -1, 2) + half_normal(sigma, 0.5)
    first = norm.logpdf(level[0], 0, sigma / jnp.sqrt(1 - phi**2))
    return top + first + norm.logpdf(level[1:], phi * level[:-1], sigma).sum()


_MODEL = Model(
    {"mu": Real(), "phi": Interval(-1, 1), "sigma": Positive(), "h": Real(_DAYS)},
    _log_prior,
    lambda p, data: norm.logpdf(data["y"] * jnp.exp(-p["h"] / 2)) - p["h"] / 2,
    dims={"h": ["day"], "y": ["day"]},
    name="stochastic_volatility",
)


def stochastic_volatility(parametrization: Parametrization) -> Posterior:
    """200 simulated returns whose log variance is an autoregression.

    y_t ~ Normal(0, exp(h_t / 2)), h_t ~ Normal(mu + phi (h_(t-1) - mu), sigma), mu ~ Normal(0, 2),
    (phi + 1) / 2 ~ Beta(20, 1.5) and sigma ~ HalfNormal(0.5). The data fix the path's slow terms
    and say nothing of its fast ones, so both fixed forms have a funnel.
    """
    rng, h = np.random.RandomState(6), [0.0]
    for shock in rng.normal(0, 0.3, _DAYS - 1):
        h.append(0.9 * h[-1] + shock)
    return Posterior(_MODEL, {"y": rng.normal(0, np.exp(np.array(h) / 2))}, parametrization)
