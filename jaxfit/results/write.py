"""Collects the kept draws, and lays them out as an ArviZ DataTree."""

import functools
import json
import math
import os
import uuid
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.rows import Rows
from jaxfit.core.bijectors import Supports
from jaxfit.posterior import Learned
from jaxfit.posterior import Posterior
from jaxfit.core.priors import Prior
from jaxfit.sampling.chains import Window
from jaxfit.sampling.kernel import STATS
from jaxfit.core.target import Target

if TYPE_CHECKING:
    from xarray import DataTree

FORMAT_VERSION = 1
_MOST_POINTWISE = 2**25  # Numbers. A derived value or a log likelihood with more is left out.

# The posteriors of this process's fits. Each lives for at least as long as its fit.
SAMPLED: weakref.WeakValueDictionary[str, Posterior] = weakref.WeakValueDictionary()

Key = tuple[str, str]  # A group of the result, and a variable in it.


def _record(target: Target, x: Array) -> dict[Key, Array]:
    values = {("posterior", name): value for name, value in target.constrain(x).items()}
    if target.model.log_likelihood is not None:
        values["log_likelihood", (target.model.observed or ["obs"])[0]] = target.log_likelihood(x)
    return values


@functools.cache
def _recorder(keys: tuple[Key, ...]) -> Callable[[Target, Array], dict[Key, Array]]:
    return lambda target, x: {key: v for key, v in _record(target, x).items() if key in keys}


@per_signature
def record_types(target: Target) -> dict[Key, Any]:
    return jax.eval_shape(_record, target, np.zeros(target.dim))


def require_memory(numbers: int, what: str, advice: str) -> None:
    """Refuses an array of floats that would take over half of this machine's memory."""
    known = hasattr(os, "sysconf")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else math.inf
    if 8 * numbers > memory / 2:
        raise ValueError(
            f"{what} need {8 * numbers / 1e9:,.0f} GB, which is more than half of this machine's "
            f"memory. {advice}"
        )


class Draws:
    """The arrays of a result, which the chains fill block by block from their own threads."""

    def __init__(self, post: Posterior, chains: int, draws: int) -> None:
        types, most = record_types(post.target), max(1, _MOST_POINTWISE // (chains * draws))
        params = {("posterior", name) for name in post.supports}
        large = [key for key, kind in types.items() if key not in params and kind.size > most]
        types = {key: kind for key, kind in types.items() if key not in large}
        self.omitted = [name if group == "posterior" else group for group, name in large]
        self.width = sum(kind.size for kind in types.values())
        require_memory(
            chains * draws * (self.width + len(STATS)),
            f"{chains} chains of {draws} draws",
            "Ask for fewer draws or chains.",
        )
        self.values = {k: np.empty((chains, draws, *t.shape), t.dtype) for k, t in types.items()}
        self.stats: dict[str, np.ndarray] = {
            name: np.empty((chains, draws), t) for name, t in STATS.items()
        }
        self.complete = np.zeros(chains, int)

    def compile(self, target: Target) -> Any:
        record = _recorder(tuple(self.values))
        self._record = Rows(record, target, width=self.width, most=2048, vectorize=True)
        return self._record.compiled

    def add(self, target: Target, chains: slice, start: int, rows: np.ndarray) -> None:
        length = max(1, self._record.batch // len(rows))  # One batch at a time stays in the cache.
        for first in range(0, rows.shape[1], length):
            window = Window.of(rows[:, first : first + length])
            where = chains, slice(start, start := start + window.draws.shape[1])
            for key, values in self._record(target, window.draws).items():
                self.values[key][where] = values
            for name, values in window.stats.items():
                self.stats[name][where] = values
        self.complete[chains] = start


def data_name(path: Any) -> str:
    """A name that netCDF accepts, for the leaf of a model's data at this path."""
    return (jax.tree_util.keystr(path, simple=True, separator="_") or "data").replace("/", "_")


def split_data(data: Any) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """A model's data: its numeric leaves by name, and its priors."""
    named, priors = {}, {}
    for path, leaf in jax.tree.leaves_with_path(data, lambda x: isinstance(x, Prior)):
        if isinstance(leaf, Prior):
            priors[path[-1].key] = leaf.written()
        elif not isinstance(leaf, str):
            named[data_name(path)] = np.array(leaf)
    return named, priors


def axes_of(post: Posterior, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The name and the labels of each axis of a parameter, a derived value or a data array."""
    dims = post.model.dims.get(name, ())
    if len(dims) != len(shape):
        dims = [f"{name}_dim_{i}" for i in range(len(shape))]
    return {dim: post.coords.get(dim, np.arange(n)) for dim, n in zip(dims, shape, strict=True)}


def _as_json(supports: Supports, priors: dict[str, Any], omitted: list[str]) -> dict[str, str]:
    """The attributes that netCDF has no type for."""
    bounded = {name: support.bounds for name, support in supports.items() if support.is_bounded}
    bounds = {name: [np.asarray(end).tolist() for end in ends] for name, ends in bounded.items()}
    listed = {"parameters": list(supports), "priors": priors, "bounds": bounds, "omitted": omitted}
    return {key: json.dumps(value) for key, value in listed.items() if value}


def to_datatree(post: Posterior, draws: Draws, attrs: dict[str, Any]) -> "DataTree":
    """The draws that every chain has reached, with the data and what warm-up learned."""
    import xarray as xr

    chains, length = len(draws.complete), draws.complete.min()
    supports = post.supports
    indexes: dict[tuple[str, int], xr.Coordinates] = {}  # Building one is slow, so groups share.

    def dataset(arrays: dict[str, np.ndarray], **lead: np.ndarray) -> xr.Dataset:
        variables, coords, xindexes = {}, {}, {}
        for name, values in arrays.items():
            axes = lead | axes_of(post, name, values.shape[len(lead) :])
            variables[name] = xr.Variable(tuple(axes), values)
            for dim, labels in axes.items():
                if (key := (dim, len(labels))) not in indexes:
                    indexes[key] = xr.Coordinates({dim: labels})
                coords[dim], xindexes[dim] = indexes[key].variables[dim], indexes[key].xindexes[dim]
        return xr.Dataset(variables, xr.Coordinates(coords, xindexes))

    lead = {"chain": np.arange(chains), "draw": np.arange(length)}
    sampled: dict[str, dict[str, Any]] = {"posterior": dict.fromkeys(supports)}
    for (group, name), values in draws.values.items():
        sampled.setdefault(group, {})[name] = values
    sampled["sample_stats"] = {
        n: v for n, v in draws.stats.items() if n != "mode" or v[:, :length].any()
    }
    groups = {
        group: dataset({name: x[:, :length] for name, x in arrays.items()}, **lead)
        for group, arrays in sampled.items()
    }
    data, priors = split_data(post.target.data)
    observed = {
        name: data.pop(name) for name in list(data) if name in (post.model.observed or data)
    }
    for group, arrays in {"observed_data": observed, "constant_data": data}.items():
        if arrays:
            groups[group] = dataset(arrays)
    for field in Learned._fields if post.learned else ():
        groups[field] = dataset({n: getattr(v, field) for n, v in (post.learned or {}).items()})

    attrs = {"format_version": FORMAT_VERSION} | _as_json(supports, priors, draws.omitted) | attrs
    fit = xr.DataTree()
    fit.attrs, fit.children = attrs, {name: xr.DataTree(group) for name, group in groups.items()}
    return fit


def remember(fit: "DataTree", post: Posterior) -> None:
    """Lets `compare` and `predict` find the posterior of this fit, and of slices of it."""
    SAMPLED[fit.attrs.setdefault("posterior_id", uuid.uuid4().hex)] = post
    weakref.finalize(fit, id, post)  # Its arguments live as long as the fit does.
