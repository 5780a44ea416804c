"""Models with several sets of latent variables, written as a user would write them.

Their data are simulated with NumPy's `RandomState`, whose stream never changes.
"""

import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use.
from jax.scipy.stats import norm, poisson

from jaxfit.core.model import Model
from jaxfit.core.supports import Positive, Real
from jaxfit.densities import binomial_logit, half_cauchy, half_normal, log_normal
from jaxfit.posterior import Parametrization, Posterior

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
    return Posterior(
        _ITEMS, {"correct": rng.binomial(1, scipy.special.expit(logit))}, parametrization
    )
