"""One level of partial pooling: groups alpha_i ~ Normal(mu, sigma), with one row for each."""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxfit._engine import inputs
from jaxfit.core.bijectors import Compose, NonCentered, Supports, Values
from jaxfit.core.model import Model
from jaxfit.core.priors import POSITIVE, REAL, log_prior, read
from jaxfit.core.supports import Real
from jaxfit.densities import binomial_logit
from jaxfit.models.following import PRECISE, Following
from jaxfit.posterior import Parametrization, Posterior

RANGES = {"sigma": POSITIVE, "sigma_y": POSITIVE}
FORMS = {"centered": Compose(), "noncentered": NonCentered("alpha", loc="mu", scale="sigma")}
_USELESS, _SIGNIFICANT = 100, 3  # In spreads, and in standard errors.


def population(data: Any, groups: int) -> Supports:
    """The supports of mu, sigma and alpha. A frame in the data is a rough location and scale."""
    frame = data.get("frame", (None, None))
    return {
        "mu": data["priors"]["mu"].support(REAL, frame=frame),
        "sigma": data["priors"]["sigma"].support(POSITIVE, frame=frame),
        "alpha": Real(groups, *data.get("alpha_frame", frame)),
    }


def pooled_prior(p: Values, data: Any) -> Array:
    return log_prior(p, data) + norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum()


def new_groups(p: Values, key: Array, count: int) -> Array:
    return p["mu"] + p["sigma"] * jax.random.normal(key, (count,))


def _counts(**named: Any) -> dict[str, np.ndarray]:
    counts = inputs.columns(**named)
    for name, values in counts.items():
        whole = (values >= 0) & (values == np.round(values))
        inputs.require(name, values, whole, "must be a whole number, 0 or more")
    return counts


def _validate_counts(data: Any) -> Any:
    counts = _counts(successes=data["successes"], trials=data["trials"])
    successes = counts["successes"]
    inputs.require("successes", successes, successes <= counts["trials"], "must not exceed trials")
    return data | counts


def _predict_counts(p: Values, data: Any, key: Array, trials: Any = None) -> Values:
    """Each group's count again, or those of new groups with these `trials`."""
    keys, n = jax.random.split(key), _counts(trials=data["trials"] if trials is None else trials)
    alpha = p["alpha"] if trials is None else new_groups(p, keys[0], len(n["trials"]))
    rate = jax.nn.sigmoid(alpha)
    successes = jax.random.binomial(keys[1], n["trials"], rate)
    return {"alpha": alpha, "rate": rate, "successes": successes}


def _effects(**named: Any) -> dict[str, np.ndarray]:
    effects = inputs.columns(**named)
    inputs.require("se", effects["se"], effects["se"] > 0, "must be positive")
    return effects


def _predict_effects(p: Values, data: Any, key: Array, se: Any = None) -> Values:
    """Each group's estimate again, or those of new groups with these standard errors."""
    keys, error = jax.random.split(key), _effects(se=data["se"] if se is None else se)["se"]
    alpha = p["alpha"] if se is None else new_groups(p, keys[0], len(error))
    return {"alpha": alpha, "effect": alpha + error * jax.random.normal(keys[1], error.shape)}


BINOMIAL = Model(
    lambda data: population(data, len(data["successes"])),
    pooled_prior,
    lambda p, data: binomial_logit(data["successes"], data["trials"], p["alpha"]),
    predict=_predict_counts,
    validate=_validate_counts,
    parametrizations=FORMS,
    observed=["successes"],
    dims={key: ["group"] for key in ("alpha", "rate", "successes", "trials")},
    name="hierarchical_binomial",
)

NORMAL = Model(
    lambda data: population(data, len(data["effect"])),
    pooled_prior,
    lambda p, data: norm.logpdf(data["effect"], p["alpha"], data["se"]),
    predict=_predict_effects,
    validate=lambda data: data | _effects(effect=data["effect"], se=data["se"]),
    parametrizations=FORMS,
    observed=["effect"],
    dims={key: ["group"] for key in ("alpha", "effect", "se")},
    name="hierarchical_normal",
)


def _coords(labels: Any, column: Any) -> dict[str, Any]:
    """The given labels, or else a pandas column's index if that is made of distinct names."""
    index = getattr(column, "index", None)
    if labels is None and getattr(index, "inferred_type", "") == "string":
        labels = index if getattr(index, "is_unique", False) else None
    return {} if labels is None else {"group": inputs.labels("labels", labels).copy()}


def _remake(build: Any, old: dict[str, Any], kept: Any, **new: Any) -> Posterior:
    """The groups keep their labels, unless the new data has its own or another number of rows."""
    given = old | new
    first, second = (given[key] for key in old)
    same_length = kept is not None and max(np.size(first), np.size(second)) == len(kept)
    if same_length and not _coords(given.get("labels"), first):
        given["labels"] = kept
    return build(**given)


def _following(
    model: Model, build: Any, data: dict[str, Any], labels: Any, **options: Any
) -> Posterior:
    """The posterior of `data`, for which `build` made the default priors."""
    columns = {key: data[key] for key in data if key in model.dims}
    coords = _coords(labels, next(iter(columns.values())))
    remake = functools.partial(_remake, build, copy.deepcopy(columns), coords.get("group"))
    return Following(
        model, data, coords=coords, remake=remake, keys=[*columns, "labels"], **options
    )


def hierarchical_binomial(
    successes: Any,
    trials: Any,
    *,
    labels: Any = None,
    priors: Mapping[str, Any] | None = None,
    parametrization: Parametrization = "auto",
) -> Posterior:
    """Partially pooled rates: successes_i ~ Binomial(trials_i, logit = alpha_i).

    By default mu ~ Normal(0, 3) and sigma ~ HalfNormal(3). For rates beyond 1 in 400, mu's scale
    is half of the pooled log-odds.

    Args:
        labels: A distinct name for each group, for the result's `group` axis.
        priors: For `mu` or `sigma`, such as `{"sigma": ("half_cauchy", 1)}`.
    """
    data = {"successes": successes, "trials": trials}
    hits, total = (counts.sum() for counts in _validate_counts(data).values())
    pooled = np.log((hits + 0.5) / (total - hits + 0.5))
    defaults = {"mu": ("normal", 0, max(3, abs(pooled) / 2)), "sigma": ("half_normal", 3)}
    data["priors"] = read(defaults, priors, RANGES)
    return _following(
        BINOMIAL,
        hierarchical_binomial,
        data,
        labels,
        priors=priors,
        parametrization=parametrization,
    )


def _centre_and_spread(effect: np.ndarray, se: np.ndarray) -> tuple[float, float]:
    """Without the rows whose se is so far above the best rows' spread that they say nothing."""
    best = np.argsort(se)[:3]
    precise = se <= _USELESS * np.hypot(np.ptp(effect[best]), se[best].max())
    useful = precise | (np.abs(effect - np.median(effect[precise])) > _SIGNIFICANT * se)
    return np.median(effect[useful]), np.hypot(effect[useful].std(), np.median(se[useful]))


def hierarchical_normal(
    effect: Any,
    se: Any,
    *,
    labels: Any = None,
    priors: Mapping[str, Any] | None = None,
    parametrization: Parametrization = "auto",
) -> Posterior:
    """Partially pooled estimates, as in meta-analysis: effect_i ~ Normal(alpha_i, se_i).

    By default mu ~ Normal(m, 5 s) and sigma ~ HalfNormal(2 s), where m is the effects' median and
    s^2 is their variance plus the median se squared. The options are `hierarchical_binomial`'s.
    """
    data = {"effect": effect, "se": se}
    rows = _effects(**data)
    centre, spread = _centre_and_spread(**rows)
    defaults = {"mu": ("normal", centre, 5 * spread), "sigma": ("half_normal", 2 * spread)}
    data |= {"frame": [centre, spread], "priors": read(defaults, priors, RANGES)}
    if np.median(rows["se"]) < PRECISE * spread:
        data["alpha_frame"] = [rows["effect"], np.minimum(rows["se"], spread)]
    return _following(
        NORMAL, hierarchical_normal, data, labels, priors=priors, parametrization=parametrization
    )
