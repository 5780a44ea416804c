"""Varying intercepts: y_i ~ Normal(alpha[group_i] + beta . (x_i - mean x), sigma_y)."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxfit import _inputs
from jaxfit.bijectors import Supports, Values
from jaxfit.model import Model
from jaxfit.models.hierarchical import FORMS, RANGES, new_groups, pooled_prior, population
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.priors import POSITIVE, REAL, read


def _params(data: Any) -> Supports:
    priors, frame, slopes = data["priors"], data["frame"], {}
    if "x" in data:
        units = 0.0, frame[1] / data["x_spread"]
        slopes["beta"] = priors["beta"].support(REAL, len(data["x_spread"]), units)
    noise = {"sigma_y": priors["sigma_y"].support(POSITIVE, frame=frame)}
    return slopes | noise | population(data, int(data["group_index"].max()) + 1)


def _trend(p: Values, data: Any, x: Any) -> Array | float:
    if "beta" not in p:
        return 0.0
    centred = (x - data["x_mean"][None]).T
    if len(centred) > 8:
        return p["beta"] @ centred
    return sum(p["beta"][k] * column for k, column in enumerate(centred))  # XLA fuses this.


def _log_likelihood(p: Values, data: Any) -> Array:
    mean = p["alpha"][data["group_index"]] + _trend(p, data, data.get("x"))
    return norm.logpdf(data["y"], mean, p["sigma_y"])


def _total(p: Values, data: Any, weights: Array) -> Array:
    """From each group's means and the scatter within groups, so a gradient touches no row."""
    index, groups = data["group_index"], len(p["alpha"])
    x = data["x"] - data["x_mean"][None] if "x" in data else jnp.zeros((len(index), 0))
    rows = jnp.column_stack([data["y"], x])
    counts = jax.ops.segment_sum(weights, index, groups)
    sums = jax.ops.segment_sum(weights[:, None] * rows, index, groups)
    means = sums / jnp.where(counts > 0, counts, 1)[:, None]
    within = rows - means[index]
    scatter = within.T @ (weights[:, None] * within)

    residual = jnp.concatenate([jnp.ones(1), -p.get("beta", jnp.zeros(0))])
    squares = residual @ scatter @ residual + counts @ (means @ residual - p["alpha"]) ** 2
    return counts.sum() * norm.logpdf(0, 0, p["sigma_y"]) - squares / (2 * p["sigma_y"] ** 2)


def _predict(p: Values, data: Any, key: Array, group: Any = None, covariate: Any = None) -> Values:
    """Each row again, or new rows. Groups past the fitted ones are drawn from the population."""
    keys, rows = jax.random.split(key), {"group": data["group_index"], "x": data.get("x")}
    if group is not None or covariate is not None:
        if group is None or (covariate is None and "beta" in p):
            raise ValueError("New rows need their group, and a value for each covariate.")
        columns = _inputs.columns(group=group, **(covariate or {}))
        rows = {"group": columns.pop("group").astype(int), "x": np.array([*columns.values()]).T}
    unseen = max(0, rows["group"].max() + 1 - len(p["alpha"]))
    alpha = jnp.concatenate([p["alpha"], new_groups(p, keys[0], unseen)])
    mean = alpha[rows["group"]] + _trend(p, data, rows["x"])
    return {"mean": mean, "y": mean + p["sigma_y"] * jax.random.normal(keys[1], mean.shape)}


def _validate(data: Any) -> Any:
    first = {"x": _inputs.array("x", data["x"])[:, 0]} if "x" in data else {}
    rows = _inputs.columns(y=data["y"], group_index=data["group_index"], **first)
    index = rows["group_index"]
    _inputs.require("group_index", index, (index >= 0) & (index % 1 == 0), "must count from 0")
    return data | {"y": rows["y"], "group_index": index.astype(int)}


VARYING_INTERCEPTS = Model(
    _params,
    pooled_prior,
    _log_likelihood,
    total=_total,
    derived=lambda p, data: {"intercept": p["mu"] + jnp.sum(_trend(p, data, np.zeros((1, 1))))},
    predict=_predict,
    validate=_validate,
    parametrizations=FORMS,
    observed=["y"],
    dims={"alpha": ["group"], "x": ["row", "covariate"]}
    | {key: ["covariate"] for key in ("beta", "x_mean", "x_spread")}
    | {key: ["row"] for key in ("y", "mean", "group_index")},
    name="varying_intercepts",
)


def varying_intercepts(
    y: Any,
    group: Any,
    covariates: Any = None,
    *,
    priors: Mapping[str, Any] | None = None,
    parametrization: Parametrization = "auto",
) -> Posterior:
    """A regression with an intercept alpha_j ~ Normal(mu, sigma) for each group.

    alpha and mu are levels at the covariates' means. The derived `intercept` is mu at zero.

    Args:
        y: The outcome of each row.
        group: Each row's label.
        covariates: A dict of columns, or a DataFrame. A group's own predictor is a column too.
        priors: For `mu`, `sigma`, `sigma_y` or `beta`. With m and s the mean and sd of y, they are
            Normal(m, 5 s), HalfNormal(2 s), HalfNormal(2 s) and Normal(0, 5 s / sd of the column).
    """
    named = _inputs.table("covariates", {} if covariates is None else covariates)
    labels, index = np.unique(_inputs.labels("group", group), return_inverse=True)
    quoted = {f"covariate {name!r}": column for name, column in named.items()}
    y, _, *x = _inputs.columns(y=y, group=index, **quoted).values()
    for name, column in zip(["y", *quoted], [y, *x], strict=True):
        if np.ptp(column) == 0:
            raise ValueError(f"{name} must vary, but is {column[0]} in every row.")
    centre, spread = y.mean(), y.std()
    data, coords = {"y": y, "group_index": index, "frame": [centre, spread]}, {"group": labels}
    defaults: dict[str, Any] = {"mu": ("normal", centre, 5 * spread)}
    defaults |= dict.fromkeys(["sigma", "sigma_y"], ("half_normal", 2 * spread))
    if x:
        data |= {"x": np.transpose(x), "x_mean": np.mean(x, 1), "x_spread": np.std(x, 1)}
        defaults["beta"] = "normal", np.zeros(len(x)), 5 * spread / data["x_spread"]
        coords["covariate"] = np.array(list(named))
    data["priors"] = read(defaults, priors, RANGES)
    return Posterior(VARYING_INTERCEPTS, data, parametrization, coords=coords)
