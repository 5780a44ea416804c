"""The way back from a fit to its posterior, and to values that the fit was too large to hold."""

import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxfit import _inputs, _labels
from jaxfit._process import require_unforked
from jaxfit._rows import Rows
from jaxfit.bijectors import Compose
from jaxfit.catalogue import ENTRIES, load
from jaxfit.diagnostics.variables import parameters
from jaxfit.models import hierarchical, lines, regression
from jaxfit.posterior import Posterior
from jaxfit.priors import Prior
from jaxfit.sampling.result import SAMPLED, record_types, split_data
from jaxfit.target import Target

if TYPE_CHECKING:
    from xarray import DataTree

_FAMILIES = (
    *lines.MODELS.values(),
    hierarchical.BINOMIAL,
    hierarchical.NORMAL,
    regression.VARYING_INTERCEPTS,
)
_BLOCK = 2**22  # Numbers.


def recorded_data(fit: "DataTree") -> dict[Any, Any]:
    groups = [fit[g].dataset for g in ("observed_data", "constant_data") if g in fit.children]
    return {name: array.values for group in groups for name, array in group.data_vars.items()}


def labels_of(fit: "DataTree") -> dict[str, np.ndarray]:
    """Those of each axis of the parameters that is not simply numbered."""
    axes = {str(dim): axis.values for dim, axis in fit["posterior"].coords.items() if axis.ndim}
    return {
        dim: labels
        for dim, labels in axes.items()
        if dim not in {"chain", "draw"} and labels.tolist() != list(range(len(labels)))
    }


def _rebuild(fit: "DataTree") -> Posterior | None:
    """A bundled model's posterior, from what its fit records."""
    name, form = fit.attrs.get("model"), fit.attrs.get("parametrization")
    model = next((model for model in _FAMILIES if model.name == name), None)
    if model is None and name in ENTRIES:
        model = load(name, "centered").model
    if model is None:
        return None
    data = recorded_data(fit)
    if "priors" in fit.attrs:
        written = json.loads(fit.attrs["priors"])
        data["priors"] = {n: Prior(p[0], np.array(p[1:])) for n, p in written.items()}
    coords = {str(dim): v.values for dim, v in fit["posterior"].coords.items()}
    known = form in {"centered", "noncentered", *model.parametrizations}
    return Posterior(model, data or None, str(form) if known else "auto", coords=coords)


def find_posterior(fit: "DataTree", post: Posterior | None = None) -> Posterior | None:
    """`post`, or the one that was sampled if it is still in this process, or a bundled model's."""
    parameters(fit)
    if post is None:
        sampled = SAMPLED.get(fit.attrs.get("posterior_id", ""))
        return sampled or (_rebuild(fit) if fit.attrs.get("bundled") else None)
    # A bundled model's defaults may have changed since, and then the fit's own hold.
    same_model = fit.attrs.get("bundled") and fit.attrs.get("model") == post.model.name
    own, recorded = _rebuild(fit) if same_model else None, recorded_data(fit)
    for name, values in split_data(post.target.data)[0].items():
        matters = own is None or name in [*post.model.dims, *(post.model.observed or ())]
        if matters and not np.array_equal(values, recorded.get(name, values)):
            raise ValueError(f"The fit is not of this posterior: their {name!r} differ.")
    return own or post


def posterior_of(fit: "DataTree", post: Posterior | None = None) -> Posterior:
    if (post := find_posterior(fit, post)) is None:
        raise ValueError("This needs the fit's model, which no file can hold. Pass its Posterior.")
    return post


def natural(fit: "DataTree", post: Posterior) -> tuple[Target, np.ndarray]:
    """The target whose flat vector is the model's own parameters, and the fit's draws of that."""
    require_unforked()
    layout = tuple((name, s.shape) for name, s in post.supports.items())
    found = {p.name: p.draws for p in parameters(fit)}
    for name, shape in layout:
        if name not in found or found[name].shape[2] != np.prod(shape):
            raise ValueError(
                f"The fit is not of this posterior: it has no {name} of shape {shape}."
            )
    for dim in post.coords.keys() & set(map(str, fit["posterior"].dims)):
        places = _labels.positions(dim, fit["posterior"][dim].values, post.coords[dim])
        if not np.array_equal(places, np.arange(len(places))):
            raise ValueError(f"The fit's labels on the axis {dim!r} are not its posterior's.")
    flat = np.concatenate([found[name] for name, _ in layout], axis=-1)
    return replace(post.target, bijector=Compose(), layout=layout), flat


def omitted(fit: "DataTree") -> list[str]:
    return json.loads(fit.attrs.get("omitted", "[]"))


@functools.cache
def _computation(name: str) -> Callable[[Target, Array], Array]:
    if name == "log_likelihood":
        return Target.log_likelihood
    return lambda target, x: target.constrain(x)[name]


def pointwise(
    fit: "DataTree", name: str = "log_likelihood", post: Posterior | None = None
) -> Iterator[np.ndarray]:
    """Yields the log likelihood or a derived value in blocks of draws, one chain after another.

    A fit leaves out any such value that has more than 2^25 numbers. This computes it.

    Args:
        post: Only for a saved fit of your own model.

    Example:
        total = sum(block.sum(0) for block in jaxfit.pointwise(fit, "p_outlier"))
    """
    likelihood = name == "log_likelihood"
    stored = fit.children.get("log_likelihood" if likelihood else "posterior", None)
    keys = [] if stored is None else [k for k in stored.data_vars if likelihood or k == name]
    if stored is not None and keys:
        if len(keys) > 1:
            raise ValueError(f"Expected one pointwise log likelihood, but found {keys}.")
        values = stored.dataset[keys[0]].transpose("chain", "draw", ...).values
        rows = values.reshape(-1, *values.shape[2:])
        step = max(1, _BLOCK // max(1, rows[:1].size))
        return (rows[start : start + step] for start in range(0, len(rows), step))
    _inputs.choice("pointwise value", name, omitted(fit))
    target, flat = natural(fit, posterior_of(fit, post))
    width = max(np.prod(t.shape, dtype=int) for t in record_types(target).values())
    compute = Rows(_computation(name), target, width=width, most=1024)
    rows, step = flat.reshape(-1, target.dim), max(1, _BLOCK // width)
    return (compute(target, rows[start : start + step]) for start in range(0, len(rows), step))


def posterior_mean(fit: "DataTree", name: str) -> np.ndarray:
    """Of a pointwise value. One that the fit left out is computed at a few hundred draws."""
    if name not in fit["posterior"].data_vars:
        chains, draws = (fit["posterior"].sizes[dim] for dim in ("chain", "draw"))
        fit = fit.isel(draw=slice(None, None, min(draws, chains * draws // 400 + 1)))
    count = fit["posterior"].sizes["chain"] * fit["posterior"].sizes["draw"]
    return np.asarray(sum(block.sum(0) for block in pointwise(fit, name))) / count
