"""Writes a fit: the draws, the data and what warm-up learned, as an ArviZ DataTree."""

import itertools
import json
import uuid
import weakref
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit.auto.layer import Learned
from jaxfit.core.model import UNNAMED
from jaxfit.core.priors import Prior
from jaxfit.posterior import Posterior
from jaxfit.results.draws import Draws, record_types
from jaxfit.results.groups import GroupRecord, groups_held
from jaxfit.results.read import locate

if TYPE_CHECKING:
    from xarray import DataTree

FORMAT_VERSION = 1

# The posteriors of this process's fits. Each lives for at least as long as its fit.
SAMPLED: weakref.WeakValueDictionary[str, Posterior] = weakref.WeakValueDictionary()


def data_name(path: Any) -> str:
    """A name that netCDF accepts, for the leaf of a model's data at this path."""
    return (jax.tree_util.keystr(path, simple=True, separator="_") or "data").replace("/", "_")


def split_data(data: Any) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A model's data: its numeric leaves by name, and its priors."""
    named, priors = {}, {}
    for path, leaf in jax.tree.leaves_with_path(data, lambda x: isinstance(x, Prior)):
        if isinstance(leaf, Prior):
            priors[path[-1].key] = leaf.written()
        elif not isinstance(leaf, str) and getattr(path[0] if path else None, "key", 0) != UNNAMED:
            named[data_name(path)] = np.array(leaf)
    return named, priors


def _shape_in_data(post: Posterior, name: str) -> tuple[int, ...]:
    data = post.target.data
    return getattr(data.get(name), "shape", ()) if isinstance(data, dict) else ()


def _observed(post: Posterior, data: dict[str, np.ndarray]) -> list[str]:
    """Which of the data the likelihood describes."""
    if post.model.observed is not None:
        return [name for name in data if name in post.model.observed]
    described = {name for group, name in record_types(post.target) if group == "log_likelihood"}
    return [name for name in data if name in described] or list(data)


def axes_of(post: Posterior, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The name and the labels of each axis of a parameter, a derived value or a data array."""
    dims = post.model.dims.get(name, ())
    if len(dims) != len(shape):
        dims = [f"{name}_dim_{i}" for i in range(len(shape))]
    return {dim: post.coords.get(dim, np.arange(n)) for dim, n in zip(dims, shape, strict=True)}


def _term_axes(post: Posterior, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Those of a log likelihood. That of vectors, such as rows of counts, lacks their own axis."""
    observed = _shape_in_data(post, name)
    if observed[: len(shape)] == shape:
        return dict(itertools.islice(axes_of(post, name, observed).items(), len(shape)))
    return {f"{name}_terms": np.arange(1)} if shape == (1,) else axes_of(post, name, shape)


def group_axes(post: Posterior, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Those of a group, which may be a stretch of a vector, or a support's free coordinates."""
    whole, stretch = locate(name, post.supports)
    if stretch is not None:
        (labels,) = axes_of(post, whole, post.supports[whole].shape).values()
        return {f"{name}_dim_0": np.asarray(labels)[stretch]} if shape else {}
    if name in post.supports and shape != post.supports[name].shape:
        return {f"{name}_free_{i}": np.arange(n) for i, n in enumerate(shape)}
    return axes_of(post, name, shape)


def _as_json(post: Posterior, priors: dict[str, Any], omitted: list[str]) -> dict[str, str]:
    """The attributes that netCDF has no type for."""
    supports = post.supports
    bounded = {name: support.bounds for name, support in supports.items() if support.is_bounded}
    bounds = {name: [np.asarray(end).tolist() for end in ends] for name, ends in bounded.items()}
    groups = [GroupRecord.of(group)._asdict() for group in groups_held(post.target)]
    listed = {"parameters": list(supports), "priors": priors, "bounds": bounds, "omitted": omitted}
    return {key: json.dumps(value) for key, value in (listed | {"groups": groups}).items() if value}


def _reported(name: str, values: np.ndarray) -> bool:
    """Whether a statistic applies to this kernel and this posterior."""
    return bool(values.any() if name == "mode" else not values.size or not np.isnan(values[0, 0]))


def to_datatree(post: Posterior, draws: Draws, attrs: dict[str, Any]) -> "DataTree":
    """The draws that every chain has reached, with the data and what warm-up learned."""
    import xarray as xr

    chains, length = len(draws.complete), draws.complete.min()
    indexes: dict[tuple[str, int], xr.Coordinates] = {}  # Building one is slow, so groups share.

    def dataset(
        arrays: dict[str, np.ndarray], find_axes: Any = axes_of, **lead: np.ndarray
    ) -> xr.Dataset:
        variables, coords, xindexes = {}, {}, {}
        for name, values in arrays.items():
            axes = lead | find_axes(post, name, values.shape[len(lead) :])
            variables[name] = xr.Variable(tuple(axes), values)
            for dim, labels in axes.items():
                if (key := (dim, len(labels))) not in indexes:
                    indexes[key] = xr.Coordinates({dim: labels})
                coords[dim], xindexes[dim] = indexes[key].variables[dim], indexes[key].xindexes[dim]
        return xr.Dataset(variables, xr.Coordinates(coords, xindexes))

    lead = {"chain": np.arange(chains), "draw": np.arange(length)}
    sampled: dict[str, dict[str, Any]] = {"posterior": dict.fromkeys(post.supports)}
    for (group, name), values in draws.values.items():
        sampled.setdefault(group, {})[name] = values
    sampled["sample_stats"] = {n: v for n, v in draws.stats.items() if _reported(n, v[:, :length])}
    groups = {
        group: dataset(
            {name: x[:, :length] for name, x in arrays.items()},
            _term_axes if group == "log_likelihood" else axes_of,
            **lead,
        )
        for group, arrays in sampled.items()
    }
    data, priors = split_data(post.target.data)
    observed = {name: data.pop(name) for name in _observed(post, data)}
    for group, arrays in {"observed_data": observed, "constant_data": data}.items():
        if arrays:
            groups[group] = dataset(arrays)
    for field in Learned._fields if post.learned else ():
        learned = {name: getattr(each, field) for name, each in (post.learned or {}).items()}
        groups[field] = dataset(learned, group_axes)

    attrs = {"format_version": FORMAT_VERSION} | _as_json(post, priors, draws.omitted) | attrs
    fit = xr.DataTree()
    fit.attrs, fit.children = attrs, {name: xr.DataTree(group) for name, group in groups.items()}
    return fit


def remember(fit: "DataTree", post: Posterior) -> None:
    """Lets `compare` and `predict` find the posterior of this fit, and of slices of it."""
    SAMPLED[fit.attrs.setdefault("posterior_id", uuid.uuid4().hex)] = post
    weakref.finalize(fit, id, post)  # Its arguments live as long as the fit does.
