"""Models with several sets of latent variables, written as a user would write them.

Their data are simulated with NumPy's `RandomState`, whose stream never changes.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import beta, norm, poisson
from scipy.special import expit

from jaxfit.auto.build import Auto
from jaxfit.bijectors import Bijector, Supports, Values
from jaxfit.densities import binomial_logit, half_cauchy, half_normal, log_normal
from jaxfit.model import Model
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.supports import Interval, Positive, Real

_CROSSED = Model(
    {"mu": Real(), "tau": Positive(), "sigma": Positive(), "a": Real(20), "b": Real(12)},
    lambda p, data: (
        norm.logpdf(p["mu"], 0, 3)
        + half_normal(p["tau"])
        + half_normal(p["sigma"])
        + norm.logpdf(p["a"], 0, p["tau"]).sum()
        + norm.logpdf(p["b"], 0, p["sigma"]).sum()
    ),
    lambda p, data: poisson.logpmf(
        data["y"], jnp.exp(p["mu"] + p["a"][data["row"]] + p["b"][data["column"]])
    ),
    observed=["y"],
    name="crossed_poisson",
)


def crossed_poisson(parametrization: Parametrization) -> Posterior:
    """200 simulated counts with crossed row and column effects.

    y ~ Poisson(exp(mu + a[row] + b[column])), a ~ Normal(0, tau), b ~ Normal(0, sigma),
    mu ~ Normal(0, 3), and tau and sigma are HalfNormal(1). Both sets of effects trade off against
    mu, and the data are strong for one and weak for the other.
    """
    rng = np.random.RandomState(3)
    row, column = rng.randint(20, size=200), rng.randint(12, size=200)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.5, 20)[row] + rng.normal(0, 0.15, 12)[column]))
    return Posterior(_CROSSED, {"row": row, "column": column, "y": y}, parametrization)


_HORSESHOE = Model(
    {"tau": Positive(), "sigma": Positive(), "lam": Positive(20), "beta": Real(20)},
    lambda p, data: (
        half_cauchy(p["tau"], 0.2)
        + half_normal(p["sigma"], 2)
        + half_cauchy(p["lam"]).sum()
        + norm.logpdf(p["beta"], 0, p["tau"] * p["lam"]).sum()
    ),
    lambda p, data: norm.logpdf(data["y"], data["x"] @ p["beta"], p["sigma"]),
    observed=["y"],
    name="horseshoe",
)


def horseshoe(parametrization: Parametrization) -> Posterior:
    """A simulated regression in which 3 of 20 predictors matter.

    y ~ Normal(x beta, sigma), beta_k ~ Normal(0, tau lam_k), lam_k ~ HalfCauchy(1),
    tau ~ HalfCauchy(0.2) and sigma ~ HalfNormal(2): the prior of Carvalho, Polson and Scott. Each
    coefficient has a funnel of its own, and both fixed forms diverge.
    """
    rng = np.random.RandomState(4)
    x = rng.normal(size=(100, 20))
    y = x[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=100)
    return Posterior(_HORSESHOE, {"x": x, "y": y}, parametrization)


_ITEMS = Model(
    {
        "mu": Real(),
        "sigma": Positive(),
        "tau": Positive(),
        "difficulty": Real(15),
        "discrimination": Positive(15),
        "ability": Real(80),
    },
    lambda p, data: (
        norm.logpdf(p["mu"], 0, 2)
        + half_normal(p["sigma"], 2)
        + half_normal(p["tau"], 0.5)
        + norm.logpdf(p["difficulty"], p["mu"], p["sigma"]).sum()
        + log_normal(p["discrimination"], 0, p["tau"]).sum()
        + norm.logpdf(p["ability"]).sum()
    ),
    lambda p, data: binomial_logit(
        data["correct"], 1, jnp.outer(p["ability"], p["discrimination"]) - p["difficulty"][None]
    ),
    dims={"ability": ["person"], "correct": ["person", "item"]}
    | {key: ["item"] for key in ("difficulty", "discrimination")},
    name="item_response",
)


def item_response(parametrization: Parametrization) -> Posterior:
    """80 simulated people's answers to 15 items, under the two-parameter logistic model.

    correct ~ Bernoulli(logit = discrimination ability - difficulty), ability ~ Normal(0, 1),
    difficulty ~ Normal(mu, sigma), log discrimination ~ Normal(0, tau), mu ~ Normal(0, 2),
    sigma ~ HalfNormal(2) and tau ~ HalfNormal(0.5). Abilities trade off against both item
    parameters, and tau has a funnel.
    """
    rng = np.random.RandomState(5)
    logit = np.outer(rng.normal(size=80), rng.lognormal(0, 0.3, 15)) - rng.normal(0, 1, 15)
    return Posterior(_ITEMS, {"correct": rng.binomial(1, expit(logit))}, parametrization)


def _innovations(p: Values) -> tuple[Array, Array]:
    """The standardised shocks behind the log variances `h`, and the log of their total scale."""
    level, settled = p["h"] - p["mu"], jnp.sqrt(1 - p["phi"] ** 2)
    shocks = jnp.concatenate([level[:1] * settled, level[1:] - p["phi"] * level[:-1]])
    return shocks / p["sigma"], len(level) * jnp.log(p["sigma"]) - jnp.log(settled)


@dataclass(frozen=True)
class Innovations(Bijector):
    """Samples the autoregression `h` by its shocks.

    With `pinned`, the coordinate of `mu` is the path's own average, which the data pin down
    even where phi is near 1. That is a shear, and adds nothing to the log-determinant.
    """

    pinned: bool = False

    def forward(self, values: Values, data: Any) -> tuple[Values, Array]:
        phi, shocks = values["phi"], values["sigma"] * values["h"]
        shocks = jnp.concatenate([shocks[:1] / jnp.sqrt(1 - phi**2), shocks[1:]])
        _, level = jax.lax.scan(lambda h, shock: (phi * h + shock,) * 2, jnp.zeros(()), shocks)
        mu = values["mu"] - self.pinned * level.mean()
        return values | {"mu": mu, "h": mu + level}, _innovations(values)[1]

    def inverse(self, values: Values, data: Any) -> Values:
        return values | {"mu": values["h"].mean() if self.pinned else values["mu"], "h": _innovations(values)[0]}


def _volatility_params(data: Any) -> Supports:
    return {"mu": Real(), "phi": Interval(-1, 1), "sigma": Positive(), "h": Real(len(data["y"]))}


def _volatility_prior(p: Values, data: Any) -> Array:
    shocks, log_scale = _innovations(p)
    persistence = beta.logpdf(p["phi"], 20, 1.5, loc=-1, scale=2)
    top = norm.logpdf(p["mu"], 0, 2) + persistence + half_normal(p["sigma"], 0.5)
    return top + norm.logpdf(shocks).sum() - log_scale


_VOLATILITY = Model(
    _volatility_params,
    _volatility_prior,
    lambda p, data: norm.logpdf(data["y"] * jnp.exp(-p["h"] / 2)) - p["h"] / 2,
    parametrizations={"noncentered": Innovations(), "auto": Auto(base=Innovations(pinned=True))},
    dims={"h": ["time"], "y": ["time"]},
    name="stochastic_volatility",
)


def stochastic_volatility(parametrization: Parametrization) -> Posterior:
    """200 simulated returns whose log variance is an autoregression.

    y_t ~ Normal(0, exp(h_t / 2)), h_t ~ Normal(mu + phi (h_(t-1) - mu), sigma), mu ~ Normal(0, 2),
    (phi + 1) / 2 ~ Beta(20, 1.5) and sigma ~ HalfNormal(0.5), after Kim, Shephard and Chib. The
    path has a funnel that no group describes, so `auto` builds on a hand-written bijector.
    """
    rng, h = np.random.RandomState(6), [0.0]
    for shock in rng.normal(0, 0.3, 199):
        h.append(0.9 * h[-1] + shock)
    return Posterior(_VOLATILITY, {"y": rng.normal(0, np.exp(np.array(h) / 2))}, parametrization)
