"""One level of partial pooling: alpha_j ~ Normal(mu, sigma)."""

import csv
from importlib import resources

import numpy as np

from jaxfit import models
from jaxfit.core import priors
from jaxfit.models.following import pinned
from jaxfit.models.hierarchical import NORMAL, RANGES
from jaxfit.posterior import Parametrization, Posterior


def efron_morris(parametrization: Parametrization) -> Posterior:
    """18 batting averages, partially pooled.

    mu ~ Normal(0, 3), sigma ~ HalfNormal(3) and hits_j ~ Binomial(45, logit = alpha_j). The hits
    are from Efron and Morris (1975), JASA 70(350). They allow sigma = 0, which makes a funnel.
    """
    hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]
    return pinned(
        models.hierarchical_binomial(hits, 45, parametrization="centered"), parametrization
    )


def eight_schools(parametrization: Parametrization) -> Posterior:
    """8 coaching effects with standard errors.

    mu ~ Normal(0, 5), sigma ~ HalfCauchy(5) and effect_j ~ Normal(alpha_j, se_j). The data are
    Rubin's (1981) and the priors posteriordb's. sigma has both a funnel and a long upper tail.
    """
    data = {
        "effect": [28, 8, -3, 7, -1, 1, 18, 12],
        "se": [15, 10, 16, 11, 9, 11, 10, 18],
        "priors": priors.read({"mu": ("normal", 0, 5), "sigma": ("half_cauchy", 5)}, None, RANGES),
    }
    return Posterior(NORMAL, data, parametrization)


def simulated_groups(spread: float, counts: list[int], form: Parametrization) -> Posterior:
    """The means of `counts` points with unit noise, in groups whose true means have this spread."""
    rng, se = np.random.RandomState(0), np.power(counts, -0.5)
    effect = rng.normal(0, spread, len(se)) + rng.normal(0, se)
    vague = {"mu": ("normal", 0, 5), "sigma": ("half_normal", 5)}
    return pinned(
        models.hierarchical_normal(effect, se, priors=vague, parametrization="centered"), form
    )


def mixed_groups(parametrization: Parametrization) -> Posterior:
    """30 simulated groups: half with one point, and half with 1,000.

    mu ~ Normal(0, 5), sigma ~ HalfNormal(5) and mean_j ~ Normal(alpha_j, 1 / sqrt(n_j)). Half of
    the groups want centered coordinates and half do not, so neither fixed form suits.
    """
    return simulated_groups(0.3, [1] * 15 + [1000] * 15, parametrization)


def radon(parametrization: Parametrization) -> Posterior:
    """Radon in 919 Minnesota homes, by county, floor and the county's uranium.

    `models.varying_intercepts` on log(activity + 0.1), with the floor and log uranium as
    covariates. The data are the US EPA's, from Gelman and Hill (2006), as PyMC3 3.8 ships them.
    Counties have from 1 to 116 homes, and uranium leaves little spread between them.
    """
    lines = (resources.files(__package__) / "radon.csv").read_text("utf-8").splitlines()
    county, *numbers = zip(*csv.reader(lines[1:]), strict=True)
    floor, uranium, activity = np.array(numbers, float)
    covariates = {"floor": floor, "log_uranium": np.log(uranium)}
    y = np.log(activity + 0.1)
    slopes = {"beta": ("normal", [0, 0], [5 * y.std() / x.std() for x in covariates.values()])}
    post = models.varying_intercepts(
        y, county, covariates, priors=slopes, parametrization="centered"
    )
    return pinned(post, parametrization)
