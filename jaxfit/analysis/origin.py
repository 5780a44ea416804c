"""Recovers the posterior that a fit was drawn from."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from jaxfit._engine.labels import positions
from jaxfit._engine.process import require_unforked
from jaxfit.catalogue import ENTRIES, load
from jaxfit.core.bijectors import Compose
from jaxfit.core.priors import Prior
from jaxfit.core.target import Target
from jaxfit.models import hierarchical, lines, regression
from jaxfit.posterior import Posterior
from jaxfit.results.read import parameters, recorded_data
from jaxfit.results.write import SAMPLED, split_data

if TYPE_CHECKING:
    from xarray import DataTree

_FAMILIES = (
    *lines.MODELS.values(),
    hierarchical.BINOMIAL,
    hierarchical.NORMAL,
    regression.VARYING_INTERCEPTS,
)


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
    post = Posterior(model, data or None, str(form) if known else "auto", coords=coords)
    return post.prior() if fit.attrs.get("prior") else post


def find_posterior(fit: "DataTree", post: Posterior | None = None) -> Posterior | None:
    """`post`, or the one that was sampled if it is still in this process, or a bundled model's."""
    parameters(fit)
    if post is None:
        sampled = SAMPLED.get(fit.attrs.get("posterior_id", ""))
        return sampled or (_rebuild(fit) if fit.attrs.get("bundled") else None)
    if post.is_prior and not fit.attrs.get("prior"):
        raise ValueError("The fit is of a whole posterior, but a prior was given for it.")
    # A bundled model's defaults may have changed since, and then the fit's own hold.
    same_model = fit.attrs.get("bundled") and fit.attrs.get("model") == post.model.name
    own, recorded = _rebuild(fit) if same_model else None, recorded_data(fit)
    for name, values in split_data(post.target.data)[0].items():
        matters = own is None or name in [*post.model.dims, *(post.model.observed or ())]
        if matters and not np.array_equal(values, recorded.get(name, values), equal_nan=True):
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
        places = positions(dim, fit["posterior"][dim].values, post.coords[dim])
        if not np.array_equal(places, np.arange(len(places))):
            raise ValueError(f"The fit's labels on the axis {dim!r} are not its posterior's.")
    flat = np.concatenate([found[name] for name, _ in layout], axis=-1)
    return replace(post.target, bijector=Compose(), layout=layout), flat
