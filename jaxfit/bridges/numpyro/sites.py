"""A NumPyro model's densities, transforms and predictions, as functions of its parameters."""

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import biject_to

from jaxfit.bridges.numpyro.call import Call, Site, is_latent
from jaxfit.bridges.numpyro.discovery import discover, is_factor
from jaxfit.bridges.program import Sites
from jaxfit.bridges.transforms import Transform
from jaxfit.bridges.translation import Translation, flattened
from jaxfit.core.bijectors import Values


def _log_prob(site: Site) -> Array:
    terms = site["fn"].log_prob(site["value"])
    return jnp.asarray(terms if site["scale"] is None else site["scale"] * terms, float)


def _deterministic(sites: dict[str, Site]) -> Values:
    values = {name: s["value"] for name, s in sites.items() if s["type"] == "deterministic"}
    return {name: jnp.asarray(value) for name, value in flattened(values).items()}


def _run(call: Call, observed: Collection[str], params: Values) -> Sites:
    sites = call.at(params)
    terms = {name: _log_prob(site) for name, site in sites.items() if site["type"] == "sample"}
    prior, likelihood = ({name: terms.pop(name) for name in names} for names in (params, observed))
    return Sites(prior, likelihood, terms, _deterministic(sites))


def _forward(call: Call, name: str, free: Array, params: Values) -> tuple[Array, Array]:
    transform = biject_to(call.at(params)[name]["fn"].support)
    value = transform(free)
    return value, transform.log_abs_det_jacobian(free, value)


def _inverse(call: Call, name: str, value: Array, params: Values) -> Array:
    return biject_to(call.at(params)[name]["fn"].support).inv(value)


def _replicate(site: Site, key: Array, *, same_rows: bool) -> Array:
    """A draw of an observed site, whose distribution may lack some axes of its data."""
    fn, shape = site["fn"], jnp.shape(site["value"])
    rows = shape[: len(shape) - fn.event_dim]
    if not same_rows:
        rows = rows[: max(0, len(rows) - len(fn.batch_shape))] + fn.batch_shape
    return fn.expand(jnp.broadcast_shapes(rows, fn.batch_shape)).sample(key)


def _predict(
    call: Call, observed: Collection[str], params: Values, data: Any, key: Array, /, **new: Any
) -> Values:
    """Each observed variable, given the data of those before it, and each site that is new."""
    first, *keys = jax.random.split(key, 1 + len(observed))
    sites = call.with_arguments(**new).at(params, first)
    for name in (name for name in params if name in sites and is_latent(sites[name])):
        needed = sites[name]["kwargs"]["sample_shape"] + sites[name]["fn"].shape()
        if new and params[name].shape[-len(needed) :] != needed != ():
            raise ValueError(
                f"For those arguments {name!r} has the shape {needed}, but it was fitted with "
                f"{params[name].shape}. Give the new elements a site of their own."
            )
    drawn = {n: s["value"] for n, s in sites.items() if is_latent(s) and n not in params}
    for name, own in zip(observed, keys, strict=True):
        if name in sites and name not in drawn and not is_factor(sites[name]):
            drawn[name] = _replicate(sites[name], own, same_rows=not new)
    return drawn | (_deterministic(sites) if new else {})


def _remake(call: Call, /, **new: Any) -> Translation:
    return translate(call.with_arguments(**new))


def translate(call: Call) -> Translation:
    supports, free_shapes, observed, dims = discover(call)
    transforms = {
        name: Transform(shape, partial(_forward, call, name), partial(_inverse, call, name))
        for name, shape in free_shapes.items()
    }
    return Translation(
        call.name,
        supports,
        partial(_run, call, tuple(observed)),
        transforms=transforms,
        observed=observed,
        arguments=call.arguments,
        remake=partial(_remake, call),
        predict=partial(_predict, call, tuple(observed)) if observed else None,
        dims=dims,
    )
