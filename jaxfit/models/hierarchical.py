"""One level of partial pooling: groups drawn from a normal population."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxfit import _inputs
from jaxfit.bijectors import Compose, NonCentered, Supports, Values
from jaxfit.densities import binomial_logit, half_cauchy, half_normal
from jaxfit.model import Model
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.supports import Positive, Real

BINOMIAL_PRIORS = {"mu": (0.0, 3.0), "sigma": 3.0}


def _hierarchy(
    name: str,
    observed: str,
    known: str,
    spread_prior: Callable[[Array, Any], Array],
    log_likelihood: Callable[[Values, Any], Array],
    validate: Callable[[Any], Any],
) -> Model:
    """mu ~ Normal, sigma ~ `spread_prior` and alpha_i ~ Normal(mu, sigma), a group for each row."""

    def params(data: Any) -> Supports:
        return {"mu": Real(), "sigma": Positive(), "alpha": Real(len(data[observed]))}

    def log_prior(p: Values, data: Any) -> Array:
        return (
            norm.logpdf(p["mu"], *data["priors"]["mu"])
            + spread_prior(p["sigma"], data["priors"]["sigma"])
            + norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum()
        )

    return Model(
        params,
        log_prior,
        log_likelihood,
        validate=validate,
        parametrizations={
            "centered": Compose(),
            "noncentered": NonCentered("alpha", loc="mu", scale="sigma"),
        },
        observed=[observed],
        dims={key: ["group"] for key in ("alpha", observed, known)},
        name=name,
    )


def _validate_counts(data: Any) -> Any:
    counts = _inputs.columns(successes=data["successes"], trials=data["trials"])
    for name, values in counts.items():
        whole = (values >= 0) & (values == np.round(values))
        _inputs.require(name, values, whole, "must be a whole number, 0 or more")
    successes = counts["successes"]
    _inputs.require("successes", successes, successes <= counts["trials"], "must not exceed trials")
    return data | counts


def _validate_effects(data: Any) -> Any:
    effects = _inputs.columns(effect=data["effect"], se=data["se"])
    _inputs.require("se", effects["se"], effects["se"] > 0, "must be positive")
    return data | effects


BINOMIAL = _hierarchy(
    "hierarchical_binomial",
    "successes",
    "trials",
    half_normal,
    lambda p, data: binomial_logit(data["successes"], data["trials"], p["alpha"]),
    _validate_counts,
)

NORMAL = _hierarchy(
    "hierarchical_normal",
    "effect",
    "se",
    half_cauchy,
    lambda p, data: norm.logpdf(data["effect"], p["alpha"], data["se"]),
    _validate_effects,
)


def hierarchical_binomial(
    successes: Any, trials: Any, *, parametrization: Parametrization = "auto"
) -> Posterior:
    """Partially pooled rates.

    mu ~ Normal(0, 3), sigma ~ HalfNormal(3), alpha_i ~ Normal(mu, sigma), and
    successes_i ~ Binomial(trials_i, logit = alpha_i).
    """

    data = {"successes": successes, "trials": trials, "priors": BINOMIAL_PRIORS}
    return Posterior(BINOMIAL, data, parametrization)
