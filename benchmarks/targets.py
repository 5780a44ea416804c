"""Hierarchical targets for the benchmarks, each written through `Model` with no hints.

All their data is simulated from fixed seeds.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm, poisson

import jaxfit
from jaxfit import Model, Positive, Real
from jaxfit.densities import binomial_logit, half_cauchy, half_normal, student_t

Problem = tuple[Model, Any]


def normal_groups(spread: float, counts: list[int], seed: int = 0) -> Problem:
    """Group means under unit noise, reduced to their sufficient statistics."""
    rng, n = np.random.default_rng(seed), np.array(counts)
    mean = rng.normal(0, spread, len(n)) + rng.normal(0, n**-0.5)
    model = Model(
        {"mu": Real(), "sigma": Positive(), "alpha": Real(len(n))},
        lambda p, d: (
            norm.logpdf(p["mu"], 0, 5)
            + half_normal(p["sigma"], 5)
            + norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum()
        ),
        lambda p, d: norm.logpdf(d["mean"], p["alpha"], d["se"]),
    )
    return model, {"mean": mean, "se": n**-0.5}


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


def crossed(rows: int = 20, columns: int = 12, seed: int = 3) -> Problem:
    """Poisson counts with an intercept and two crossed effects."""
    rng = np.random.default_rng(seed)
    row, column = rng.integers(rows, size=200), rng.integers(columns, size=200)
    y = rng.poisson(
        np.exp(1 + rng.normal(0, 0.5, rows)[row] + rng.normal(0, 0.15, columns)[column])
    )
    model = Model(
        {"mu": Real(), "tau": Positive(), "sigma": Positive(), "a": Real(rows), "b": Real(columns)},
        lambda p, d: (
            norm.logpdf(p["mu"], 0, 3)
            + half_normal(p["tau"])
            + half_normal(p["sigma"])
            + norm.logpdf(p["a"], 0, p["tau"]).sum()
            + norm.logpdf(p["b"], 0, p["sigma"]).sum()
        ),
        lambda p, d: poisson.logpmf(
            d["y"], jnp.exp(p["mu"] + p["a"][d["row"]] + p["b"][d["column"]])
        ),
    )
    return model, {"row": row, "column": column, "y": y}


def horseshoe(points: int = 100, predictors: int = 20, seed: int = 4) -> Problem:
    """Sparse regression, with a scale for each coefficient."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(points, predictors))
    y = x[:, :3] @ [2.0, -1.0, 0.5] + rng.normal(size=points)
    model = Model(
        {
            "tau": Positive(),
            "sigma": Positive(),
            "lam": Positive(predictors),
            "beta": Real(predictors),
        },
        lambda p, d: (
            half_cauchy(p["tau"], 0.2)
            + half_normal(p["sigma"], 2)
            + half_cauchy(p["lam"]).sum()
            + norm.logpdf(p["beta"], 0, p["tau"] * p["lam"]).sum()
        ),
        lambda p, d: norm.logpdf(d["y"], d["x"] @ p["beta"], p["sigma"]),
    )
    return model, {"x": x, "y": y}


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


def bundled(name: str) -> Problem:
    post = jaxfit.load(name, "centered")
    return post.model, post.data


HIERARCHIES: dict[str, Callable[[], Problem]] = {
    "efron_morris": lambda: bundled("efron_morris"),
    "eight_schools": lambda: bundled("eight_schools"),
    "weak": lambda: normal_groups(0.1, [2] * 30),
    "strong": lambda: normal_groups(2.0, [400] * 30),
    "mixed": lambda: normal_groups(0.3, [1] * 15 + [1000] * 15),
    "regression": regression,
    "nested": nested,
    "crossed": crossed,
    "horseshoe": horseshoe,
    "heavy_tailed": heavy_tailed,
}
