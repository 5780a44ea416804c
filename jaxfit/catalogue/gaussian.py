"""Latent Gaussian values that depend on each other, written centered as a user would write them.

Their data are simulated with NumPy's `RandomState`, whose stream never changes.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import multivariate_normal, norm, poisson

from jaxfit.core.bijectors import Values
from jaxfit.core.model import Model
from jaxfit.core.supports import Positive, Real
from jaxfit.core.tied import CorrelationCholesky
from jaxfit.densities import half_normal, inverse_gamma, lkj_cholesky
from jaxfit.posterior import Parametrization, Posterior

_SUBJECTS, _VISITS, _YEARS, _PLACES = 15, 5, 60, 25


def _slopes_prior(p: Values, data: Any) -> Array:
    top = norm.logpdf(p["mu"], 0, 5).sum() + half_normal(p["tau"], 2).sum()
    top += lkj_cholesky(p["root"], 2) + half_normal(p["sigma"], 2)
    root = p["tau"][:, None] * p["root"]
    white = solve_triangular(root, (p["line"] - p["mu"][None]).T, lower=True)
    return top + norm.logpdf(white).sum() - _SUBJECTS * jnp.log(jnp.diag(root)).sum()


def _slopes_likelihood(p: Values, data: Any) -> Array:
    line = p["line"][data["subject"]]
    return norm.logpdf(data["y"], line[:, 0] + line[:, 1] * data["x"], p["sigma"])


_SLOPES = Model(
    {
        "mu": Real(2),
        "tau": Positive(2),
        "root": CorrelationCholesky(2),
        "sigma": Positive(),
        "line": Real((_SUBJECTS, 2)),
    },
    _slopes_prior,
    _slopes_likelihood,
    observed=["y"],
    name="varying_slopes",
)


def varying_slopes(parametrization: Parametrization) -> Posterior:
    """15 simulated subjects, each with an intercept and a slope that are correlated.

    y ~ Normal(line[subject] . (1, x), sigma), line_j ~ Normal(mu, L L') with L = diag(tau) root,
    root ~ LKJCholesky(2), mu ~ Normal(0, 5), and tau and sigma are HalfNormal(2). Five visits fix
    a subject's level better than its slope, whose spread has a funnel.
    """
    rng = np.random.RandomState(7)
    subject, x = np.divmod(np.arange(_SUBJECTS * _VISITS), _VISITS)
    intercept, slope = np.array([[1.0, 0], [0.12, 0.16]]) @ rng.normal(size=(2, _SUBJECTS))
    y = rng.normal(2 + intercept[subject] + (0.5 + slope[subject]) * x, 0.6)
    return Posterior(_SLOPES, {"subject": subject, "x": 1.0 * x, "y": y}, parametrization)


_WALK = Model(
    {"sigma": Positive(), "level": Real(_YEARS)},
    lambda p, data: (
        half_normal(p["sigma"], 0.5)
        + norm.logpdf(p["level"][0], 0, 2)
        + norm.logpdf(p["level"][1:], p["level"][:-1], p["sigma"]).sum()
    ),
    lambda p, data: poisson.logpmf(data["y"], jnp.exp(p["level"])),
    dims={"level": ["year"], "y": ["year"]},
    name="random_walk",
)


def random_walk(parametrization: Parametrization) -> Posterior:
    """60 simulated counts whose log rate is a random walk.

    y_t ~ Poisson(exp(level_t)), level_t ~ Normal(level_(t-1), sigma), level_0 ~ Normal(0, 2) and
    sigma ~ HalfNormal(0.5). The levels have a funnel, and the data tie the increments together.
    """
    rng = np.random.RandomState(8)
    level = 1 + np.cumsum(rng.normal(0, 0.15, _YEARS))
    return Posterior(_WALK, {"y": rng.poisson(np.exp(level))}, parametrization)


def matern(p: Values, x: Array) -> Array:
    """The covariance, of smoothness 3/2, between all the places `x`."""
    distance = np.sqrt(3) * jnp.abs(x[:, None] - x[None]) / p["length"]
    return p["amplitude"] ** 2 * (1 + distance) * jnp.exp(-distance)


_PROCESS = Model(
    {"amplitude": Positive(), "length": Positive(), "f": Real(_PLACES)},
    lambda p, data: (
        half_normal(p["amplitude"], 2)
        + inverse_gamma(p["length"], 5, 8)
        + multivariate_normal.logpdf(p["f"], jnp.zeros(_PLACES), matern(p, data["x"]))
    ),
    lambda p, data: poisson.logpmf(data["y"], jnp.exp(p["f"])),
    observed=["y"],
    dims={key: ["place"] for key in ("f", "x", "y")},
    name="gaussian_process",
)


def gaussian_process(parametrization: Parametrization) -> Posterior:
    """25 simulated counts whose log rate is a Gaussian process.

    y ~ Poisson(exp(f)), f ~ Normal(0, Matern32(x; amplitude, length)), amplitude ~ HalfNormal(2)
    and length ~ InverseGamma(5, 8). The data fix the curve's slow terms and the prior its fast
    ones, so each fixed form ties some of them to the amplitude and the length.
    """
    x = np.linspace(0, 10, _PLACES)
    y = np.random.RandomState(9).poisson(np.exp(1.5 + np.sin(x) + 0.5 * np.cos(2.3 * x)))
    return Posterior(_PROCESS, {"x": x, "y": y}, parametrization)
