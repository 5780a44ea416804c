"""Varying intercepts: y_i ~ Normal(alpha[group_i] + beta . (x_i - mean x), sigma_y)."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxfit._engine import inputs
from jaxfit._engine.labels import columns as columns_by_label
from jaxfit.core.bijectors import Supports, Values
from jaxfit.core.model import Model
from jaxfit.core.priors import POSITIVE, REAL, read
from jaxfit.models.following import PRECISE, Following
from jaxfit.models.hierarchical import FORMS, RANGES, new_groups, pooled_prior, population
from jaxfit.models.least_squares import estimate, own_spreads
from jaxfit.posterior import Parametrization, Posterior

_CANCELLING = 1.5  # Levels that spread this much more than y are cancelled by the covariates.


def _params(data: Any) -> Supports:
    priors, frame, slopes = data["priors"], data["frame"], {}
    if "x" in data:
        units = data.get("beta_frame", (0.0, frame[1] / data["x_spread"]))
        slopes["beta"] = priors["beta"].support(REAL, len(data["x_spread"]), units)
    noise = {"sigma_y": priors["sigma_y"].support(POSITIVE, frame=data.get("noise_frame", frame))}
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
    residual = turned = jnp.concatenate([jnp.ones(1), -p.get("beta", jnp.zeros(0))])
    if "rotation" in data:
        # Along the principal axes no squares cancel, however collinear or precise the data are.
        axes, duals = data["rotation"]
        within, turned = within @ axes, residual @ duals
    scatter = within.T @ (weights[:, None] * within)
    squares = turned @ scatter @ turned + counts @ (means @ residual - p["alpha"]) ** 2
    return counts.sum() * norm.logpdf(0, 0, p["sigma_y"]) - squares / (2 * p["sigma_y"] ** 2)


def _predict(p: Values, data: Any, key: Array, group: Any = None, covariate: Any = None) -> Values:
    """Each row again, or new rows. Groups past the fitted ones are drawn from the population."""
    keys, rows = jax.random.split(key), {"group": data["group_index"], "x": data.get("x")}
    if group is not None or covariate is not None:
        if group is None or (covariate is None and "beta" in p):
            raise ValueError("New rows need their group, and a value for each covariate.")
        if covariate is not None and not ("beta" in p and isinstance(covariate, dict)):
            raise ValueError("covariate must be a dict of the columns that the model was given.")
        quoted = {f"covariate {name!r}": column for name, column in (covariate or {}).items()}
        columns = inputs.columns(group=group, **quoted)
        rows = {"group": columns.pop("group").astype(int), "x": np.array([*columns.values()]).T}
    unseen = max(0, rows["group"].max() + 1 - len(p["alpha"]))
    alpha = jnp.concatenate([p["alpha"], new_groups(p, keys[0], unseen)])
    mean = alpha[rows["group"]] + _trend(p, data, rows["x"])
    return {"mean": mean, "y": mean + p["sigma_y"] * jax.random.normal(keys[1], mean.shape)}


def _validate(data: Any) -> Any:
    first = {"x": inputs.array("x", data["x"])[:, 0]} if "x" in data else {}
    rows = inputs.columns(y=data["y"], group_index=data["group_index"], **first)
    index = rows["group_index"]
    inputs.require("group_index", index, (index >= 0) & (index % 1 == 0), "must count from 0")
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


def _defaults(y: np.ndarray, x: np.ndarray, index: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """The data keys that say where the parameters roughly are, and the default priors."""
    centre, plain, own = y.mean(), estimate(y, x, index), own_spreads(x)
    spread = max(y.std(), plain.levels[index].std())
    frames: dict[str, Any] = {"frame": [centre, spread], "rotation": plain.rotation}
    if plain.sigma_y < PRECISE * y.std() or spread > _CANCELLING * y.std():
        # Chains that started at y's own level and spread would not get here.
        frames["noise_frame"] = [0.0, plain.sigma_y]
        frames["alpha_frame"] = [plain.levels, plain.sigma_y / np.sqrt(np.bincount(index))]
        frames["beta_frame"] = [plain.beta, plain.sigma_y / np.sqrt(len(y)) / own]
    priors = {
        "mu": ("normal", centre, 5 * spread),
        "sigma": ("half_normal", 2 * spread),
        "sigma_y": ("half_normal", 2 * y.std()),
    }
    if len(own):
        return frames, priors | {"beta": ("normal", 0 * own, 5 * spread / own)}
    return {key: frames[key] for key in frames if key not in {"rotation", "beta_frame"}}, priors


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
            They widen where columns are collinear, with each other or with the groups.
    """
    named = inputs.table("covariates", {} if covariates is None else covariates)
    labels, index = np.unique(inputs.labels("group", group), return_inverse=True)
    quoted = {f"covariate {name!r}": column for name, column in named.items()}
    y, _, *x = inputs.columns(y=y, group=index, **quoted).values()
    for name, column in zip(["y", *quoted], [y, *x], strict=True):
        if np.ptp(column) == 0:
            raise ValueError(f"{name} must vary, but is {column[0]} in every row.")
    data, coords = {"y": y, "group_index": index}, {"group": labels}
    if x:
        data |= {"x": np.transpose(x), "x_mean": np.mean(x, 1), "x_spread": np.std(x, 1)}
        coords["covariate"] = np.array(list(named))
    frames, defaults = _defaults(y, data.get("x", np.zeros((len(y), 0))), index)
    data |= frames | {"priors": read(defaults, priors, RANGES)}
    remake = functools.partial(_remake, y, labels, index, dict(zip(named, x, strict=True)))
    keys = "y", "group", "covariates", "group_index", "x"
    return Following(
        VARYING_INTERCEPTS,
        data,
        parametrization,
        coords=coords,
        remake=remake,
        keys=keys,
        priors=priors,
    )


def _remake(
    y: np.ndarray, labels: np.ndarray, index: np.ndarray, covariates: dict[str, Any], /, **new: Any
) -> Posterior:
    """`group_index` and `x` are the data's own keys, and go by the old labels."""
    if {"group", "group_index"} <= new.keys() or {"covariates", "x"} <= new.keys():
        raise ValueError("Give either group or group_index, and either covariates or x.")
    if "group_index" in new:
        index = inputs.columns(group_index=new.pop("group_index"))["group_index"]
        known = np.isin(index, np.arange(len(labels)))
        rule = f"must count the {len(labels)} groups from 0 (give others as group=labels)"
        inputs.require("group_index", index, known, rule)
    if inputs.is_table(x := new.pop("x", None)):
        covariates = columns_by_label("x", x, np.array(list(covariates)))
    elif x is not None:
        if (x := inputs.array("x", x)).shape[1:] != (len(covariates),):
            raise ValueError(
                f"x needs a column for each of {list(covariates)}, not shape {x.shape}."
            )
        covariates = dict(zip(covariates, x.T, strict=True))
    old: dict[str, Any] = {"y": y, "group": labels[index.astype(int)], "covariates": covariates}
    return varying_intercepts(**old | new)
