"""The models, on simulated data of the sizes that such models usually have.

An earlier release runs this file too, so it keeps to the API of that release.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import beta, norm, poisson
from scipy.special import expit

from benchmarks.latent import ways
from benchmarks.latent.ways import Recipe, Values, independent
from jaxfit import Interval, Positive, Real
from jaxfit.densities import binomial_logit, half_cauchy, half_normal, inverse_gamma, student_t

JITTER = 1e-6


def _noise_prior(p: Values) -> Array:
    return half_normal(p["sigma"], 2)


def binomial_groups() -> Recipe:
    """30 rates, half from 5 trials and half from 500."""
    rng, trials = np.random.RandomState(0), np.repeat([5, 500], 15)
    return Recipe(
        {"mu": Real(), "sigma": Positive()},
        lambda p: norm.logpdf(p["mu"], 0, 2) + half_normal(p["sigma"], 2),
        {"alpha": independent(30, lambda p: p["sigma"], lambda p: p["mu"])},
        lambda p, data: binomial_logit(data["y"], data["trials"], p["alpha"]),
        {"y": rng.binomial(trials, expit(rng.normal(-1, 0.5, 30))), "trials": trials},
    )


def crossed_groups() -> Recipe:
    """400 responses of 30 subjects to 12 items."""
    rng = np.random.RandomState(1)
    subject, item = rng.randint(30, size=400), rng.randint(12, size=400)
    y = rng.normal(2 + rng.normal(0, 1, 30)[subject] + rng.normal(0, 0.2, 12)[item], 0.7)
    return Recipe(
        {"mu": Real(), "tau": Positive(2), "sigma": Positive()},
        lambda p: norm.logpdf(p["mu"], 0, 5) + half_normal(p["tau"], 2).sum() + _noise_prior(p),
        {"a": independent(30, lambda p: p["tau"][0]), "b": independent(12, lambda p: p["tau"][1])},
        lambda p, data: norm.logpdf(
            data["y"], p["mu"] + p["a"][data["subject"]] + p["b"][data["item"]], p["sigma"]
        ),
        {"subject": subject, "item": item, "y": y},
    )


def horseshoe() -> Recipe:
    """120 rows, in which 4 of 30 predictors matter."""
    rng = np.random.RandomState(2)
    x = rng.normal(size=(120, 30))
    return Recipe(
        {"tau": Positive(), "lam": Positive(30), "sigma": Positive()},
        lambda p: half_cauchy(p["tau"], 0.1) + half_cauchy(p["lam"]).sum() + _noise_prior(p),
        {"beta": independent(30, lambda p: p["tau"] * p["lam"])},
        lambda p, data: norm.logpdf(data["y"], data["x"] @ p["beta"], p["sigma"]),
        {"x": x, "y": rng.normal(x[:, :4] @ [2.0, -1.5, 1.0, 0.5])},
    )


def _ten_days(correlation: float) -> dict[str, np.ndarray]:
    """Reaction times of 18 subjects, in tenths of a second."""
    rng = np.random.RandomState(3)
    subject, day = np.divmod(np.arange(180), 10)
    root = np.array([[0.25, 0], [0.06 * correlation, 0.06 * np.sqrt(1 - correlation**2)]])
    intercept, slope = (np.array([2.5, 0.1]) + rng.normal(size=(18, 2)) @ root.T)[subject].T
    return {"subject": subject, "day": 1.0 * day, "y": rng.normal(intercept + slope * day, 0.26)}


def _line_prior(p: Values) -> Array:
    return norm.logpdf(p["mu"], 0, 5).sum() + half_normal(p["tau"]).sum()


def _root(p: Values) -> Array:
    return p["tau"][:, None] * ways.correlation_root(p["rho"], len(p["tau"]))


def normal_slopes() -> Recipe:
    """A correlated intercept and slope for each of 18 subjects, as in the sleep study."""

    def covariance(p: Values) -> Array:
        return jnp.outer(p["tau"], p["tau"]) * jnp.array([[1, p["rho"]], [p["rho"], 1]])

    def log_likelihood(p: Values, data: Any) -> Array:
        line = p["mu"][None] + p["u"][data["subject"]]
        return norm.logpdf(data["y"], line[:, 0] + line[:, 1] * data["day"], p["sigma"])

    return Recipe(
        {"mu": Real(2), "tau": Positive(2), "rho": Interval(-1, 1), "sigma": Positive()},
        lambda p: _line_prior(p) + ways.lkj(p["rho"], 2) + _noise_prior(p),
        {"u": ways.by_covariance((18, 2), covariance)},
        log_likelihood,
        _ten_days(0.3),
    )


def separate_slopes() -> Recipe:
    """The same design, with independent priors for the intercepts and the slopes."""
    return Recipe(
        {"mu": Real(2), "tau": Positive(2), "sigma": Positive()},
        lambda p: _line_prior(p) + _noise_prior(p),
        {
            "a": independent(18, lambda p: p["tau"][0], lambda p: p["mu"][0]),
            "b": independent(18, lambda p: p["tau"][1], lambda p: p["mu"][1]),
        },
        lambda p, data: norm.logpdf(
            data["y"], p["a"][data["subject"]] + p["b"][data["subject"]] * data["day"], p["sigma"]
        ),
        _ten_days(0.0),
    )


def logistic_slopes() -> Recipe:
    """1,900 answers in 60 uneven districts, as in the survey of contraception in Bangladesh."""
    rng = np.random.RandomState(4)
    district = np.sort(rng.choice(60, 1900, p=rng.dirichlet(np.full(60, 2.0))))
    urban, x = rng.binomial(1, 0.3, 1900), rng.normal(size=(1900, 2))
    lines = np.array([-0.7, 0.7]) + rng.normal(size=(60, 2)) @ [[0.6, -0.55], [0, 0.45]]
    logit = lines[district, 0] + lines[district, 1] * urban + x @ [0.3, -0.2]

    def log_likelihood(p: Values, data: Any) -> Array:
        intercept, slope = p["u"][data["district"], 0], p["u"][data["district"], 1]
        logit = intercept + slope * data["urban"] + data["x"] @ p["beta"]
        return binomial_logit(data["y"], 1, logit)

    return Recipe(
        {"mu": Real(2), "beta": Real(2), "tau": Positive(2), "rho": Interval(-1, 1, 1)},
        lambda p: _line_prior(p) + norm.logpdf(p["beta"], 0, 2).sum() + ways.lkj(p["rho"], 2),
        {"u": ways.by_root((60, 2), _root, lambda p: p["mu"])},
        log_likelihood,
        {"district": district, "urban": 1.0 * urban, "x": x, "y": rng.binomial(1, expit(logit))},
    )


def four_slopes() -> Recipe:
    """Four correlated coefficients for each of 40 groups, from 600 rows."""
    rng = np.random.RandomState(5)
    group, x = rng.randint(40, size=600), np.c_[np.ones(600), rng.normal(size=(600, 3))]
    root = np.array([[1.0], [0.5], [0.3], [0.1]]) * np.linalg.cholesky(0.4 + 0.6 * np.eye(4))
    slopes = np.array([1, 0.5, -0.5, 0]) + rng.normal(size=(40, 4)) @ root.T
    return Recipe(
        {"mu": Real(4), "tau": Positive(4), "rho": Interval(-1, 1, 6), "sigma": Positive()},
        lambda p: _line_prior(p) + ways.lkj(p["rho"], 4) + _noise_prior(p),
        {"u": ways.by_root((40, 4), _root, lambda p: p["mu"])},
        lambda p, data: norm.logpdf(
            data["y"], jnp.sum(data["x"] * p["u"][data["group"]], 1), p["sigma"]
        ),
        {"group": group, "x": x, "y": rng.normal(np.sum(x * slopes[group], 1), 0.8)},
    )


def _counts(p: Values, data: Any) -> Array:
    return poisson.logpmf(data["y"], jnp.exp(p["f"]))


def random_walk(steps: int = 112, scale: float = 0.12) -> Recipe:
    """Counts whose log rate is a random walk, as in the coal-mining disasters."""
    rng = np.random.RandomState(6)
    path = np.cumsum(rng.normal(0, scale, steps))
    return Recipe(
        {"sigma": Positive()},
        lambda p: half_normal(p["sigma"], 0.5),
        {"f": ways.walk(steps, 2.0, lambda p: p["sigma"])},
        _counts,
        {"y": rng.poisson(np.exp(0.5 + path - path.mean()))},
    )


def robust_walk() -> Recipe:
    """150 noisy levels of a random walk, with outliers."""
    rng = np.random.RandomState(11)
    y = np.cumsum(rng.normal(0, 0.2, 150)) + 0.5 * rng.standard_t(4, 150)
    return Recipe(
        {"tau": Positive(), "sigma": Positive()},
        lambda p: half_normal(p["tau"], 0.5) + _noise_prior(p),
        {"level": ways.walk(150, 2.0, lambda p: p["tau"])},
        lambda p, data: student_t(data["y"], 4, p["level"], p["sigma"]),
        {"y": y},
    )


def volatility() -> Recipe:
    """500 returns whose log variance is an autoregression."""
    rng, h = np.random.RandomState(7), [0.0]
    for shock in rng.normal(0, 0.25, 499):
        h.append(0.95 * h[-1] + shock)
    return Recipe(
        {"mu": Real(), "phi": Interval(-1, 1), "sigma": Positive()},
        lambda p: (
            norm.logpdf(p["mu"], 0, 2)
            + beta.logpdf(p["phi"], 20, 1.5, loc=-1, scale=2)
            + half_normal(p["sigma"], 0.5)
        ),
        {"h": ways.autoregression(500)},
        lambda p, data: norm.logpdf(data["y"], 0, jnp.exp(p["h"] / 2)),
        {"y": rng.normal(0, np.exp(np.array(h) / 2))},
    )


def _squared_exponential(distance: Array) -> Array:
    return jnp.exp(-0.5 * distance**2)


def _matern(distance: Array) -> Array:
    return (1 + np.sqrt(3) * distance) * jnp.exp(-np.sqrt(3) * distance)


def _process_prior(p: Values) -> Array:
    return half_normal(p["amplitude"], 2) + inverse_gamma(p["length"], 5, 8)


def gaussian_process(size: int, kernel: Callable[[Array], Array]) -> Recipe:
    """Counts at uneven places, whose log rate is a Gaussian process."""
    rng = np.random.RandomState(8)
    x = np.sort(rng.uniform(0, 10, size))
    distance = np.abs(x[:, None] - x)

    def covariance(p: Values) -> Array:
        return p["amplitude"] ** 2 * kernel(distance / p["length"]) + JITTER * jnp.eye(size)

    return Recipe(
        {"amplitude": Positive(), "length": Positive()},
        _process_prior,
        {"f": ways.by_covariance(size, covariance)},
        _counts,
        {"y": rng.poisson(np.exp(1.5 + np.sin(x) + 0.5 * np.cos(2.3 * x)))},
    )


def spectral_process() -> Recipe:
    """200 points on a curve of 30 sines, whose scales are a Matérn process's spectral density."""
    rng, half_width = np.random.RandomState(9), 7.5
    x, frequency = rng.uniform(-5, 5, 200), np.pi * np.arange(1, 31) / (2 * half_width)
    basis = np.sin(np.outer(x + half_width, frequency)) / np.sqrt(half_width)

    def scale(p: Values) -> Array:
        rate = np.sqrt(3) / p["length"]
        return 2 * p["amplitude"] * rate**1.5 / (rate**2 + frequency**2)

    return Recipe(
        {"mu": Real(), "amplitude": Positive(), "length": Positive(), "sigma": Positive()},
        lambda p: norm.logpdf(p["mu"], 0, 2) + _process_prior(p) + _noise_prior(p),
        {"weights": independent(30, scale)},
        lambda p, data: norm.logpdf(data["y"], p["mu"] + data["basis"] @ p["weights"], p["sigma"]),
        {"basis": basis, "y": rng.normal(np.sin(x) + 0.5 * np.cos(2.3 * x), 0.4)},
    )


def spatial_field() -> Recipe:
    """Cases of a disease in an 8 by 8 grid of areas, with an intrinsic autoregressive prior."""
    rng, grid = np.random.RandomState(10), np.arange(64).reshape(8, 8)
    edges = np.array([np.append(grid[:-1], grid[:, :-1]), np.append(grid[1:], grid[:, 1:])])
    row, column = np.divmod(np.arange(64), 8)
    risk = 0.4 * np.sin(row / 2) + 0.3 * np.cos(column / 1.5) + rng.normal(0, 0.1, 64)
    expected = rng.lognormal(2, 0.7, 64)
    return Recipe(
        {"mu": Real(), "sigma": Positive()},
        lambda p: norm.logpdf(p["mu"], 0, 2) + half_normal(p["sigma"]),
        {"f": ways.icar(64, edges, lambda p: p["sigma"])},
        lambda p, data: poisson.logpmf(data["y"], data["expected"] * jnp.exp(p["mu"] + p["f"])),
        {"expected": expected, "y": rng.poisson(expected * np.exp(risk))},
    )


class Case(NamedTuple):
    """A model, and what it is an example of.

    Attributes:
        structure: Of the latent values' precision given the rest, prior and likelihood together.
        log_concave: Whether the likelihood is, as a function of those values.
        optional: It takes long, and runs only when it is named.
    """

    build: Callable[[], Recipe]
    structure: str
    log_concave: bool = True
    optional: bool = False


CASES = {
    "binomial_groups": Case(binomial_groups, "independent"),
    "crossed_groups": Case(crossed_groups, "independent"),
    "horseshoe": Case(horseshoe, "independent"),
    "normal_slopes": Case(normal_slopes, "correlated"),
    "separate_slopes": Case(separate_slopes, "correlated"),
    "logistic_slopes": Case(logistic_slopes, "correlated"),
    "four_slopes": Case(four_slopes, "correlated"),
    "random_walk": Case(random_walk, "sequential"),
    "robust_walk": Case(robust_walk, "sequential", log_concave=False),
    "volatility": Case(volatility, "sequential"),
    "long_walk": Case(partial(random_walk, 10_000, 0.02), "sequential", optional=True),
    "process_25": Case(partial(gaussian_process, 25, _squared_exponential), "dense"),
    "process_80": Case(partial(gaussian_process, 80, _matern), "dense"),
    "spectral_process": Case(spectral_process, "dense"),
    "spatial_field": Case(spatial_field, "dense"),
}
