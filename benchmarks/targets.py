"""The benchmarks' targets beyond the catalogue. All their data is simulated from fixed seeds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal, nbinom, norm

import jaxfit
from jaxfit import Model, Positive, Real
from jaxfit.bench.entrants import Build
from jaxfit.catalogue.hierarchies import simulated_groups
from jaxfit.densities import binomial_logit, half_normal, student_t

Problem = tuple[Model, Any]


def regression(groups: int = 60, seed: int = 1) -> Problem:
    """Varying intercepts whose mean is a regression, a covariate, and unknown noise."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), rng.geometric(0.12, groups) - 1)  # Some have no data.
    u, x = rng.normal(size=groups), rng.binomial(1, 0.3, len(group)).astype(float)
    y = rng.normal(1.5 + 0.7 * u, 0.2)[group] - 0.6 * x + rng.normal(0, 0.75, len(group))
    model = Model(
        {
            "gamma": Real(2),
            "beta": Real(),
            "tau": Positive(),
            "sigma": Positive(),
            "a": Real(groups),
        },
        lambda p, d: (
            norm.logpdf(p["gamma"], 0, 5).sum()
            + norm.logpdf(p["beta"], 0, 5)
            + half_normal(p["tau"])
            + half_normal(p["sigma"])
            + norm.logpdf(p["a"], p["gamma"][0] + p["gamma"][1] * d["u"], p["tau"]).sum()
        ),
        lambda p, d: norm.logpdf(d["y"], p["a"][d["group"]] + p["beta"] * d["x"], p["sigma"]),
    )
    return model, {"group": group, "u": u, "x": x, "y": y}


def nested(schools: int = 8, classes: int = 48, seed: int = 2) -> Problem:
    """Binomial counts for classes within schools. Some classes have only failures."""
    rng = np.random.default_rng(seed)
    school, trials = np.arange(classes) % schools, rng.integers(3, 60, classes)
    logit = rng.normal(rng.normal(-1.5, 0.5, schools)[school], 0.3)
    model = Model(
        {
            "mu": Real(),
            "tau": Positive(),
            "sigma": Positive(),
            "a": Real(schools),
            "b": Real(classes),
        },
        lambda p, d: (
            norm.logpdf(p["mu"], 0, 3)
            + half_normal(p["tau"])
            + half_normal(p["sigma"])
            + norm.logpdf(p["a"], p["mu"], p["tau"]).sum()
            + norm.logpdf(p["b"], p["a"][d["school"]], p["sigma"]).sum()
        ),
        lambda p, d: binomial_logit(d["y"], d["trials"], p["b"]),
    )
    y = rng.binomial(trials, 1 / (1 + np.exp(-logit)))
    return model, {"school": school, "trials": trials, "y": y}


def heavy_tailed(groups: int = 25, seed: int = 5) -> Problem:
    """Effects with standard errors, from a Student-t population."""
    rng = np.random.default_rng(seed)
    se = np.exp(rng.uniform(-1.5, 1, groups))
    model = Model(
        {"mu": Real(), "sigma": Positive(), "alpha": Real(groups)},
        lambda p, d: (
            norm.logpdf(p["mu"], 0, 5)
            + half_normal(p["sigma"], 2)
            + student_t(p["alpha"], 4.0, p["mu"], p["sigma"]).sum()
        ),
        lambda p, d: norm.logpdf(d["y"], p["alpha"], d["se"]),
    )
    return model, {"y": rng.normal(0.4 * rng.standard_t(4, groups), se), "se": se}


def counts(groups: int, form: Any = "auto") -> jaxfit.Posterior:
    """Rates near a quarter, from 1 to 700 trials each, as in a season of baseball."""
    rng = np.random.default_rng(6)
    trials = rng.integers(1, 700, groups)
    successes = rng.binomial(trials, 1 / (1 + np.exp(-rng.normal(-1, 0.11, groups))))
    return jaxfit.models.hierarchical_binomial(successes, trials, parametrization=form)


def mixture(points: int, form: Any = "auto") -> jaxfit.Posterior:
    """The catalogue's mixture line, with a fifth of the points in the background."""
    rng = np.random.default_rng(7)
    x, y_err = rng.uniform(-2, 2, points), rng.uniform(0.1, 0.3, points)
    y = rng.normal(np.where(rng.random(points) < 0.2, rng.normal(size=points), 0.1 + x), y_err)
    return jaxfit.load("line_mixture", form).with_data(x=x, y=y, y_err=y_err)


def homes(rows: int, counties: int, form: Any = "auto") -> jaxfit.Posterior:
    """In the shape of the radon survey: counties of very different sizes, and two covariates."""
    rng = np.random.default_rng(8)
    size = rng.lognormal(0, 1.1, counties)
    county = np.sort(np.r_[:counties, rng.choice(counties, rows - counties, p=size / size.sum())])
    uranium, floor = rng.normal(0.6, 0.35, counties)[county], rng.binomial(1, 0.35, rows)
    y = rng.normal(rng.normal(0.6, 0.45, counties)[county] + 0.8 * uranium - 0.6 * floor, 0.9)
    covariates = {"floor": floor, "uranium": uranium}
    return jaxfit.models.varying_intercepts(y, county, covariates, parametrization=form)


def overdispersed(rows: int) -> jaxfit.Posterior:
    """A user's own model: negative binomial counts in 20 groups, by `jax.scipy.stats`."""
    rng = np.random.default_rng(9)
    group = rng.integers(20, size=rows)
    model = Model(
        {"mu": Real(), "sigma": Positive(), "size": Positive(), "a": Real(20)},
        lambda p, d: (
            norm.logpdf(p["mu"], 0, 3)
            + half_normal(p["sigma"])
            + half_normal(p["size"], 10)
            + norm.logpdf(p["a"], p["mu"], p["sigma"]).sum()
        ),
        lambda p, d: nbinom.logpmf(d["y"], p["size"], jax.nn.sigmoid(-p["a"][d["group"]])),
    )
    y = rng.negative_binomial(3, 1 / (1 + np.exp(rng.normal(0, 0.5, 20)[group])))
    return jaxfit.Posterior(model, {"group": group, "y": y})


def logistic(rows: int) -> jaxfit.Posterior:
    """A user's own model: logistic regression on 20 correlated predictors."""
    rng = np.random.default_rng(10)
    x = rng.normal(size=(rows, 20)) + rng.normal(size=(rows, 1))
    model = Model(
        {"beta": Real(20)},
        lambda p, d: norm.logpdf(p["beta"]).sum(),
        lambda p, d: binomial_logit(d["y"], 1, d["x"] @ p["beta"]),
    )
    y = rng.logistic(size=rows) < x @ rng.normal(0, 0.3, 20)
    return jaxfit.Posterior(model, {"x": x, "y": y.astype(float)})


def gaussian_process(points: int) -> jaxfit.Posterior:
    """A user's own model: a smooth curve, integrated out. Each gradient factors a matrix."""

    def log_likelihood(p: Any, d: Any) -> jax.Array:
        smooth = p["height"] ** 2 * jnp.exp(-(((d["t"][:, None] - d["t"]) / p["length"]) ** 2) / 2)
        covariance = smooth + p["noise"] ** 2 * jnp.eye(points)
        return multivariate_normal.logpdf(d["y"], jnp.zeros(points), covariance)

    params = {name: Positive() for name in ("height", "length", "noise")}
    model = Model(params, lambda p, d: -sum(p.values()), log_likelihood, observed=["y"])
    t = np.linspace(0, 10, points)
    return jaxfit.Posterior(model, {"t": t, "y": np.random.default_rng(11).normal(np.sin(t), 0.3)})


def _built(problem: Callable[[], Problem]) -> Build:
    return functools.partial(jaxfit.Posterior, *problem())


HIERARCHIES: dict[str, Build] = {
    **{name: functools.partial(jaxfit.load, name) for name in ("efron_morris", "eight_schools")},
    "weak": functools.partial(simulated_groups, 0.1, [2] * 30),
    "strong": functools.partial(simulated_groups, 2.0, [400] * 30),
    "mixed": functools.partial(jaxfit.load, "mixed_groups"),
    "crossed": functools.partial(jaxfit.load, "crossed_poisson"),
    "horseshoe": functools.partial(jaxfit.load, "horseshoe"),
    **{problem.__name__: _built(problem) for problem in (regression, nested, heavy_tailed)},
}
