"""Stochastic volatility: a model whose good coordinates take a bijector of its own."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import beta, norm

from jaxfit.auto.build import Auto
from jaxfit.core.bijectors import Bijector, NonCentered, Values
from jaxfit.core.model import Model
from jaxfit.core.supports import Interval, Positive, Real
from jaxfit.densities import half_normal
from jaxfit.posterior import Parametrization, Posterior

_DAYS = 200
_FREQUENCIES = np.pi * np.arange(_DAYS) / _DAYS


def _shocks(p: Values) -> tuple[Array, Array]:
    """The standardised shocks behind the log variances `h`, and the log of their total scale."""
    level, settled = p["h"] - p["mu"], jnp.sqrt(1 - p["phi"] ** 2)
    shocks = jnp.concatenate([level[:1] * settled, level[1:] - p["phi"] * level[:-1]])
    return shocks / p["sigma"], _DAYS * jnp.log(p["sigma"]) - jnp.log(settled)


def _log_prior(p: Values, data: Any) -> Array:
    shocks, log_scale = _shocks(p)
    persistence = beta.logpdf(p["phi"], 20, 1.5, loc=-1, scale=2)
    top = norm.logpdf(p["mu"], 0, 2) + persistence + half_normal(p["sigma"], 0.5)
    return top + norm.logpdf(shocks).sum() - log_scale


@dataclass(frozen=True)
class Shocks(Bijector):
    """Samples the autoregression by its shocks: the usual non-centered form."""

    def forward(self, values: Values, data: Any) -> tuple[Values, Array]:
        phi, shocks = values["phi"], values["sigma"] * values["h"]
        shocks = jnp.concatenate([shocks[:1] / jnp.sqrt(1 - phi**2), shocks[1:]])
        _, level = jax.lax.scan(lambda h, shock: (phi * h + shock,) * 2, jnp.zeros(()), shocks)
        return values | {"h": values["mu"] + level}, _shocks(values)[1]

    def inverse(self, values: Values, data: Any) -> Values:
        return values | {"h": _shocks(values)[0]}


@functools.cache
def _cosines() -> np.ndarray:
    waves = np.cos(np.outer(_FREQUENCIES, np.arange(_DAYS) + 0.5))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


@dataclass(frozen=True)
class Cosines(Bijector):
    """Samples the path by its cosine transform, whose terms are nearly independent a priori."""

    def forward(self, values: Values, data: Any) -> tuple[Values, float]:
        return values | {"h": values["h"] @ _cosines()}, 0.0

    def inverse(self, values: Values, data: Any) -> Values:
        return values | {"h": _cosines() @ values["h"]}


def _term_means(p: Values, data: Any) -> Array:
    return p["mu"] * _cosines().sum(1)


def _term_scales(p: Values, data: Any) -> Array:
    phi = p["phi"]
    ends = 2 * phi * (1 - phi) * _cosines()[:, 0] ** 2
    return p["sigma"] / jnp.sqrt(1 + phi**2 - 2 * phi * np.cos(_FREQUENCIES) + ends)


_MODEL = Model(
    {"mu": Real(), "phi": Interval(-1, 1), "sigma": Positive(), "h": Real(_DAYS)},
    _log_prior,
    lambda p, data: norm.logpdf(data["y"] * jnp.exp(-p["h"] / 2)) - p["h"] / 2,
    parametrizations={
        "noncentered": Shocks(),
        "auto": Auto(NonCentered("h", _term_means, _term_scales), base=Cosines()),
    },
    dims={"h": ["day"], "y": ["day"]},
    name="stochastic_volatility",
)


def stochastic_volatility(parametrization: Parametrization) -> Posterior:
    """200 simulated returns whose log variance is an autoregression.

    y_t ~ Normal(0, exp(h_t / 2)), h_t ~ Normal(mu + phi (h_(t-1) - mu), sigma), mu ~ Normal(0, 2),
    (phi + 1) / 2 ~ Beta(20, 1.5) and sigma ~ HalfNormal(0.5). The data fix the path's slow terms
    and say nothing of its fast ones, so both fixed forms have a funnel. `auto` finds no group in
    an autoregression, and is told of one here: the path's cosine transform.
    """
    rng, h = np.random.RandomState(6), [0.0]
    for shock in rng.normal(0, 0.3, _DAYS - 1):
        h.append(0.9 * h[-1] + shock)
    return Posterior(_MODEL, {"y": rng.normal(0, np.exp(np.array(h) / 2))}, parametrization)
