"""Targets that try the warm-up: ordinary models in extreme units, and awkward ones.

Each of `UNITS` is one posterior whatever its `unit`, since the priors change units with the data.
With `hinted`, its supports say roughly where the parameters are.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit
from jax.scipy.stats import norm

from jaxfit import Interval, Model, Positive, Posterior, Real
from jaxfit.densities import binomial_logit, half_cauchy, half_normal, log_normal, student_t

Density = Callable[[Any, Any], Any]


def _posterior(
    log_prior: Density, log_likelihood: Density, data: Any, hinted: bool = True, **supports: Any
) -> Posterior:
    if not hinted:
        supports = {n: s if s.is_bounded else type(s)(s.shape) for n, s in supports.items()}
    return Posterior(Model(supports, log_prior, log_likelihood), data)


def _poisson(count: Any, log_rate: Any) -> Any:
    return count * log_rate - jnp.exp(log_rate)


def _coefficients(p: Any, d: Any) -> Any:
    return norm.logpdf(p["b"], 0, d["width"]).sum()


def _coefficients_and_noise(p: Any, d: Any) -> Any:
    return _coefficients(p, d) + half_cauchy(p["sigma"], d["unit"])


def _linear(p: Any, d: Any) -> Any:
    return norm.logpdf(d["y"], d["x"] @ p["b"], p["sigma"])


def _design(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """An intercept, and columns that are not centred."""
    return np.column_stack([np.ones(rows), rng.normal(3, 1, (rows, columns - 1))])


def regression(unit: float, hinted: bool) -> Posterior:
    """An intercept of a thousand times the noise."""
    rng, b = np.random.default_rng(0), np.array([1000, 2, -1, 0.5])
    x = _design(rng, 60, 4)
    data = {"x": x, "y": unit * rng.normal(x @ b), "unit": unit, "width": unit * np.full(4, 1e4)}
    supports = {"b": Real(4, unit * b.round(-1), unit), "sigma": Positive(scale=unit)}
    return _posterior(_coefficients_and_noise, _linear, data, hinted, **supports)


def mixed_columns(unit: float, hinted: bool) -> Posterior:
    """Coefficients from `unit` to its inverse, in one vector."""
    rng, units = np.random.default_rng(1), unit ** np.linspace(-1, 1, 12)
    x = _design(rng, 80, 12)
    data = {"x": x / units, "y": rng.normal(x @ rng.normal(size=12)), "unit": 1.0}
    supports = {"b": Real(12, scale=units), "sigma": Positive()}
    data["width"] = 10 * units
    return _posterior(_coefficients_and_noise, _linear, data, hinted, **supports)


def _robust(p: Any, d: Any) -> Any:
    return student_t(d["y"], 4.0, d["x"] @ p["b"], p["sigma"])


def robust_regression(unit: float, hinted: bool) -> Posterior:
    """Student-t noise, whose pull weakens with distance."""
    rng, b = np.random.default_rng(2), np.array([50, 2, -1])
    x = _design(rng, 50, 3)
    y = unit * (x @ b + rng.standard_t(4, 50))
    data = {"x": x, "y": y, "unit": unit, "width": unit * np.full(3, 100.0)}
    supports = {"b": Real(3, unit * b.round(-1), unit), "sigma": Positive(scale=unit)}
    return _posterior(_coefficients_and_noise, _robust, data, hinted, **supports)


def _bernoulli(p: Any, d: Any) -> Any:
    return binomial_logit(d["y"], 1, d["x"] @ p["b"])


def logistic(unit: float, hinted: bool) -> Posterior:
    """Far from the answer the log-density is piecewise linear, with no curvature to go by."""
    rng, units = np.random.default_rng(3), unit ** np.array([0, 1, 1, -0.5, 0])
    x = _design(rng, 150, 5)
    y = rng.binomial(1, expit(x @ np.array([-1, 1, -0.7, 0.4, -0.3])))
    data = {"x": x / units, "y": y, "width": 5 * units}
    return _posterior(_coefficients, _bernoulli, data, hinted, b=Real(5, scale=units))


def _counts(p: Any, d: Any) -> Any:
    return _poisson(d["y"], d["x"] @ p["b"])


def poisson(unit: float, hinted: bool) -> Posterior:
    """The rate overflows unless the coefficients start in their own units."""
    rng, units = np.random.default_rng(4), unit ** np.array([0, 1, 0.5, -1])
    x = _design(rng, 50, 4)
    y = rng.poisson(np.exp(x @ np.array([2, 0.4, -0.3, 0.2])))
    data = {"x": x / units, "y": y, "width": 5 * units}
    return _posterior(_coefficients, _counts, data, hinted, b=Real(4, scale=units))


def _population(p: Any, d: Any) -> Any:
    top = norm.logpdf(p["mu"], 0, 1000 * d["unit"]) + half_cauchy(p["tau"], 5 * d["unit"])
    return top + norm.logpdf(p["a"], p["mu"], p["tau"]).sum()


def _measured(p: Any, d: Any) -> Any:
    return norm.logpdf(d["y"], p["a"], d["error"])


def meta_analysis(unit: float, hinted: bool) -> Posterior:
    """Ten effects with known errors, which say little about each."""
    rng = np.random.default_rng(5)
    error = rng.uniform(5, 15, 10)
    data = {"y": unit * rng.normal(rng.normal(40, 5, 10), error), "error": unit * error}
    place = {"loc": 40 * unit, "scale": 5 * unit}
    supports = {"mu": Real(**place), "tau": Positive(scale=5 * unit), "a": Real(10, **place)}
    return _posterior(_population, _measured, data | {"unit": unit}, hinted, **supports)


def _population_and_noise(p: Any, d: Any) -> Any:
    return _population(p, d) + _coefficients_and_noise(p, d)


def _grouped(p: Any, d: Any) -> Any:
    return norm.logpdf(d["y"], p["a"][d["group"]] + d["x"] @ p["b"], p["sigma"])


def varying_intercepts(unit: float, hinted: bool) -> Posterior:
    """Thirty groups around a large mean, with one slope in the data's units and one in none."""
    rng, group, units = np.random.default_rng(6), np.arange(150) % 30, np.array([unit, 1])
    x = rng.normal(3, 1, (150, 2))
    y = unit * rng.normal(rng.normal(300, 2, 30)[group] + x @ np.array([1, -2]))
    data = {"x": x * unit / units, "y": y, "group": group, "unit": unit, "width": 10 * units}
    place, spread = {"loc": 300 * unit, "scale": unit}, Positive(scale=unit)
    supports = {"mu": Real(**place), "tau": spread, "a": Real(30, **place), "sigma": spread}
    supports["b"] = Real(2, scale=units)
    return _posterior(_population_and_noise, _grouped, data, hinted, **supports)


def _correlated(p: Any, d: Any) -> Any:
    mu, tau, rho, unit = p["mu"], p["tau"], p["rho"], d["unit"]
    top = norm.logpdf(mu, 0, 300 * unit).sum() + half_normal(tau, 50 * unit).sum()
    top += half_normal(p["sigma"], 50 * unit) + jnp.log1p(-(rho**2))
    expected = mu[1] + rho * tau[1] / tau[0] * (p["a"] - mu[0])
    slopes = norm.logpdf(p["c"], expected, tau[1] * jnp.sqrt(1 - rho**2))
    return top + norm.logpdf(p["a"], mu[0], tau[0]).sum() + slopes.sum()


def _lines(p: Any, d: Any) -> Any:
    return norm.logpdf(d["y"], p["a"][:, None] + p["c"][:, None] * d["t"], p["sigma"]).ravel()


def varying_slopes(unit: float, hinted: bool) -> Posterior:
    """Sixteen lines whose intercepts and slopes are correlated."""
    rng, t = np.random.default_rng(7), np.arange(10.0)[None]
    y = unit * rng.normal(rng.normal(250, 25, (16, 1)) + rng.normal(10, 6, (16, 1)) * t, 25)
    loc, scale = unit * np.array([250, 10]), unit * np.array([25, 5])
    supports = {
        "mu": Real(2, loc, scale),
        "tau": Positive(2, scale),
        "rho": Interval(-1, 1),
        "sigma": Positive(scale=scale[0]),
        "a": Real(16, loc[0], scale[0]),
        "c": Real(16, loc[1], scale[1]),
    }
    return _posterior(_correlated, _lines, {"y": y, "t": t, "unit": unit}, hinted, **supports)


def _effects(p: Any, d: Any) -> Any:
    return _coefficients(p, d) + half_normal(p["tau"]) + norm.logpdf(p["a"], 0, p["tau"]).sum()


def _grouped_counts(p: Any, d: Any) -> Any:
    return _poisson(d["y"], p["a"][d["group"]] + d["x"] @ p["b"])


def multilevel_poisson(unit: float, hinted: bool) -> Posterior:
    """Group effects of ordinary size, beside a coefficient in other units."""
    rng, group, units = np.random.default_rng(8), np.arange(100) % 20, unit ** np.arange(2.0)
    x = _design(rng, 100, 2)
    y = rng.poisson(np.exp(rng.normal(0, 0.5, 20)[group] + x @ np.array([1, 0.3])))
    data = {"x": x / units, "y": y, "group": group, "width": 5 * units}
    supports = {"b": Real(2, scale=units), "tau": Positive(), "a": Real(20)}
    return _posterior(_effects, _grouped_counts, data, hinted, **supports)


def _kinetics(p: Any, d: Any) -> Any:
    rates = log_normal(p["most"], jnp.log(d["unit"]), 3) + half_cauchy(p["sigma"], d["unit"])
    return rates + log_normal(p["half"], -jnp.log(d["unit"]), 3)


def _saturating(p: Any, d: Any) -> Any:
    return norm.logpdf(d["y"], p["most"] * d["x"] / (p["half"] + d["x"]), p["sigma"])


def saturation(unit: float, hinted: bool) -> Posterior:
    """A Michaelis-Menten curve, whose two constants are in opposite units."""
    rng, x = np.random.default_rng(9), np.geomspace(0.1, 10, 30)
    data = {"x": x / unit, "y": unit * rng.normal(2 * x / (1 + x), 0.1), "unit": unit}
    rate = Positive(scale=unit)
    supports = {"most": rate, "half": Positive(scale=1 / unit), "sigma": rate}
    return _posterior(_kinetics, _saturating, data, hinted, **supports)


UNITS: dict[str, Callable[[float, bool], Posterior]] = {
    build.__name__: build
    for build in [
        regression,
        mixed_columns,
        robust_regression,
        logistic,
        poisson,
        meta_analysis,
        varying_intercepts,
        varying_slopes,
        multilevel_poisson,
        saturation,
    ]
}


def collinear() -> Posterior:
    """Two columns that differ by a part in 1e9, under a vague prior."""
    rng = np.random.default_rng(10)
    x = _design(rng, 60, 4)
    x[:, 3] = x[:, 2] + 1e-9 * rng.normal(size=60)
    data = {"x": x, "y": rng.normal(x.sum(1)), "unit": 1.0, "width": np.full(4, 1e6)}
    return _posterior(_coefficients_and_noise, _linear, data, b=Real(4), sigma=Positive())


def group_covariate() -> Posterior:
    """Tiny noise, and a covariate that only the groups' prior tells from their intercepts."""
    rng, group = np.random.default_rng(11), np.arange(150) % 30
    x = np.column_stack([rng.normal(size=30)[group], rng.normal(size=150)])
    y = rng.normal(rng.normal(10, 2, 30)[group] + x @ np.array([1, -2]), 1e-4)
    data = {"x": x, "y": y, "group": group, "unit": 1.0, "width": np.full(2, 10.0)}
    supports = {"mu": Real(), "tau": Positive(), "a": Real(30), "b": Real(2), "sigma": Positive()}
    return _posterior(_population_and_noise, _grouped, data, **supports)


def _two_levels(p: Any, d: Any) -> Any:
    def levels(mean: Any, between: Any, within: Any, upper: Any, lower: Any) -> Any:
        top = norm.logpdf(mean, 0, 2) + half_normal(between) + half_normal(within)
        top += norm.logpdf(upper, mean, between).sum()
        return top + norm.logpdf(lower, upper[d["region"]], within).sum()

    parts = "mean", "between", "within", "region", "site"
    return sum(levels(*(p[f"{term}_{part}"] for part in parts)) for term in ("level", "trend"))


def _trials(p: Any, d: Any) -> Any:
    logit = p["level_site"][:, None] + p["trend_site"][:, None] * d["t"]
    return binomial_logit(d["y"], 2000, logit).ravel()


def nested_binomial() -> Posterior:
    """Eight sites in four regions, with so many trials that a site's likelihood is a sharp V."""
    rng, region, t = np.random.default_rng(12), np.arange(8) // 2, np.linspace(-1, 1, 8)[None]
    level, trend = rng.normal(rng.normal(size=(2, 4, 1))[:, region], 0.05)
    data = {"y": rng.binomial(2000, expit(level + trend * t)), "region": region, "t": t}
    parts = {"mean": Real(), "between": Positive(), "within": Positive()}
    parts |= {"region": Real(4), "site": Real(8)}
    supports = {f"{term}_{part}": s for term in ("level", "trend") for part, s in parts.items()}
    return _posterior(_two_levels, _trials, data, **supports)


def _arms_and_people(p: Any, d: Any) -> Any:
    top = norm.logpdf(p["grand"], 0, 100).sum() + norm.logpdf(p["arms"], 0, 50).sum()
    top += sum(half_cauchy(p[name], 2) for name in ("tau_a", "tau_c", "sigma"))
    return top + norm.logpdf(p["a"], 0, p["tau_a"]).sum() + norm.logpdf(p["c"], 0, p["tau_c"]).sum()


def _summed_lines(p: Any, d: Any) -> Any:
    level, slope = p["grand"][:, None] + p["arms"][:, d["arm"]]
    return _lines(p | {"a": level + p["a"], "c": slope + p["c"]}, d)


def redundant_terms() -> Posterior:
    """Lines with a grand, an arm's and a person's term, of which precise data fix only the sum."""
    rng, arm, t = np.random.default_rng(13), np.arange(45) % 3, np.arange(1.0, 7)[None]
    level, slope = rng.normal(50 + 40 * arm, 6)[:, None], rng.normal(1 - arm, 0.2)[:, None]
    data = {"y": rng.normal(level + slope * t, 0.005), "arm": arm, "t": t}
    supports = {"grand": Real(2), "arms": Real((2, 3)), "a": Real(45), "c": Real(45)}
    scales = dict.fromkeys(("tau_a", "tau_c", "sigma"), Positive())
    return _posterior(_arms_and_people, _summed_lines, data, **supports, **scales)


def _log_odds(p: Any, d: Any) -> Any:
    top = norm.logpdf(p["mu"], 0, 3) + half_normal(p["tau"])
    return top + norm.logpdf(p["a"], p["mu"], p["tau"]).sum()


def _events(p: Any, d: Any) -> Any:
    return binomial_logit(d["y"], 1e13, p["a"])


def rare_events() -> Posterior:
    """About a thousand events in 1e13 trials a group, eight prior widths from the prior's mean."""
    rng = np.random.default_rng(14)
    data = {"y": rng.poisson(1000 * np.exp(rng.normal(0, 0.3, 8)))}
    return _posterior(_log_odds, _events, data, mu=Real(), tau=Positive(), a=Real(8))


AWKWARD: dict[str, Callable[[], Posterior]] = {
    build.__name__: build
    for build in [collinear, group_covariate, nested_binomial, redundant_terms, rare_events]
}
