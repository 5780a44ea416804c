"""Posteriors with a second mode, a spike, a slab or a neck, and no `guess` to give it away."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.scipy.stats import logistic, norm
from scipy import stats
from scipy.integrate import quad

import jaxfit

OTHERS = 20
CORRELATION = 0.9


class Exact(NamedTuple):
    """A posterior, an event as a function of its draws, and the event's probability."""

    post: jaxfit.Posterior
    event: Callable[[Any], Any]
    probability: float


class Part(NamedTuple):
    """A normal component beside a standard one, and the interval in which it shows."""

    weight: float
    mean: float
    sd: float
    low: float
    high: float = np.inf


PARTS = {
    "mode at 8": Part(0.3, 8, 1, 4),
    "mode at 6": Part(0.5, 6, 1, 3),
    "mode at 300": Part(0.3, 300, 1, 150),
    "narrow mode": Part(0.1, 6, 0.5, 4),
    "heavier mode": Part(0.95, -12, 2, -np.inf, -4),
    "light mode": Part(0.02, 10, 1, 5),
    "spike at 0": Part(0.1, 0, 0.01, -0.03, 0.03),
    "needle at 0": Part(0.5, 0, 1e-5, -3e-5, 3e-5),
    "spike at 2": Part(0.1, 2, 0.02, 1.94, 2.06),
    "slab of 10": Part(0.02, 0, 10, 3),
    "slab of 100": Part(0.05, 0, 100, 5),
}
NECKS = {
    "neck, 5 precise": ([0.1, 0.11, 0.09, 0.1, 0.11, 1.4, -1, 1.1], [0.01] * 5 + [0.3] * 3),
    "neck, 4 precise": ([0.1, 0.12, 0.08, 0.1, 1.2, -0.9, 1.1, -0.7], [0.02] * 4 + [0.35] * 4),
}
NECK, MU_SD, SIGMA_SD = 0.1, 3.5, 1.4


def _mixture(p: Any, d: Any) -> Any:
    return logsumexp(norm.logpdf(p["x"], d["means"], d["sds"]), b=d["weights"])


def _independent(p: Any, d: Any) -> Any:
    """The others have different scales, and are not normal."""
    return _mixture(p, d) + logistic.logpdf(p["y"] / np.geomspace(0.1, 10, OTHERS)).sum()


def _correlated(p: Any, d: Any) -> Any:
    """The others are a chain that starts at x."""
    chain = jnp.append(p["x"], p["y"])
    return _mixture(p, d) - jnp.sum((chain[1:] - CORRELATION * chain[:-1]) ** 2) / 0.4


_ALONE = {"x": jaxfit.Real()}
_CROWD = _ALONE | {"y": jaxfit.Real(OTHERS)}
SETTINGS = {
    "alone": jaxfit.Model(_ALONE, _mixture),
    "among 20": jaxfit.Model(_CROWD, _independent),
    "tied to 20": jaxfit.Model(_CROWD, _correlated),
}


def mixture(part: Part, model: jaxfit.Model) -> Exact:
    weights, means, sds = np.array([[1 - part.weight, 0, 1], part[:3]], float).T
    post = jaxfit.Posterior(model, {"weights": weights, "means": means, "sds": sds})
    inside = stats.norm.cdf(part.high, means, sds) - stats.norm.cdf(part.low, means, sds)
    return Exact(post, lambda p: (p["x"] > part.low) & (p["x"] < part.high), weights @ inside)


def neck(y: list[float], se: list[float]) -> Exact:
    """A meta-analysis whose precise studies agree. Given sigma, the effects are jointly normal."""
    priors = {"mu": ("normal", 0, MU_SD), "sigma": ("half_normal", SIGMA_SD)}
    post = jaxfit.models.hierarchical_normal(y, se, priors=priors)

    def density(sigma: float) -> float:
        covariance = np.diag(np.square(se) + sigma**2) + MU_SD**2
        return stats.multivariate_normal.pdf(y, cov=covariance) * stats.norm.pdf(sigma / SIGMA_SD)

    below, above = (quad(density, *ends, epsabs=0)[0] for ends in [(0, NECK), (NECK, np.inf)])
    return Exact(post, lambda p: p["sigma"] < NECK, below / (below + above))


HIDDEN: dict[str, Callable[[], Exact]] = {
    **{
        f"{name}, {setting}": functools.partial(mixture, part, model)
        for setting, model in SETTINGS.items()
        for name, part in PARTS.items()
    },
    **{name: functools.partial(neck, *data) for name, data in NECKS.items()},
}
