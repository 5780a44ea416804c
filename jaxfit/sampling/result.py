"""Collects the kept draws, and lays them out as an ArviZ DataTree."""

import json
import math
import os
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxfit._compiled import Rows, per_signature
from jaxfit.posterior import Learned, Posterior
from jaxfit.sampling.chains import Window
from jaxfit.sampling.kernel import STATS
from jaxfit.target import Target

if TYPE_CHECKING:
    from xarray import DataTree

FORMAT_VERSION = 1


def _record(target: Target, x: Array) -> dict[str, dict[str, Array]]:
    groups = {"posterior": target.constrain(x)}
    if target.model.log_likelihood is not None:
        groups["log_likelihood"] = {_observed(target)[0]: target.log_likelihood(x)}
    return groups


def _observed(target: Target) -> list[str]:
    return list(target.model.observed or ["obs"])


@per_signature
def _record_types(target: Target) -> Any:
    return jax.eval_shape(_record, target, np.zeros(target.dim))


def _physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


class Draws:
    """The arrays of a result, which the chains fill block by block from their own threads."""

    def __init__(self, target: Target, chains: int, draws: int) -> None:
        types = _record_types(target)
        self.width = sum(math.prod(t.shape) for t in jax.tree.leaves(types))
        if (size := 8 * chains * draws * (self.width + len(STATS))) > _physical_memory():
            raise ValueError(
                f"{chains} chains of {draws} draws need {size / 1e9:,.0f} GB, which is more than "
                "this machine's memory. Ask for fewer draws or chains."
            )
        self.groups = jax.tree.map(lambda t: np.empty((chains, draws, *t.shape), t.dtype), types)
        self.stats: dict[str, np.ndarray] = {
            name: np.empty((chains, draws), t) for name, t in STATS.items()
        }
        self.complete = np.zeros(chains, int)

    def compile(self, target: Target) -> Any:
        self._record = Rows(_record, target, width=self.width, most=1024, vectorize=True)
        return self._record.compiled

    def add(self, target: Target, chains: slice, start: int, rows: np.ndarray) -> None:
        window, stop = Window.of(rows), start + rows.shape[1]
        new = self._record(target, window.draws), window.stats
        for store, values in zip(
            *map(jax.tree.leaves, ((self.groups, self.stats), new)), strict=True
        ):
            store[chains, start:stop] = values
        self.complete[chains] = stop


def _arrays(data: Any) -> dict[str, np.ndarray]:
    """The numeric leaves of a model's data, under names that netCDF accepts."""
    named = {}
    for path, leaf in jax.tree.leaves_with_path(data):
        if not isinstance(leaf, str):
            name = jax.tree_util.keystr(path, simple=True, separator="_") or "data"
            named[name.replace("/", "_")] = np.array(leaf)
    return named


def axes_of(post: Posterior, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """The name and the labels of each axis of a parameter, a derived value or a data array."""
    dims = post.model.dims.get(name, ())
    if len(dims) != len(shape):
        dims = [f"{name}_dim_{i}" for i in range(len(shape))]
    return {dim: post.coords.get(dim, np.arange(n)) for dim, n in zip(dims, shape, strict=True)}


def to_datatree(post: Posterior, draws: Draws, attrs: dict[str, Any]) -> "DataTree":
    """The draws that every chain has reached, with the data and what warm-up learned."""
    import xarray as xr

    chains, length = len(draws.complete), draws.complete.min()
    params = list(post.model.supports(post.data))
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
    sampled = draws.groups | {"sample_stats": draws.stats}
    sampled["posterior"] = dict.fromkeys(params) | sampled["posterior"]
    groups = {
        group: dataset({name: x[:, :length] for name, x in arrays.items()}, **lead)
        for group, arrays in sampled.items()
    }
    data = _arrays(post.data)
    observed = {
        name: data.pop(name) for name in list(data) if name in (post.model.observed or data)
    }
    for group, arrays in {"observed_data": observed, "constant_data": data}.items():
        if arrays:
            groups[group] = dataset(arrays)
    for field in Learned._fields if post.learned else ():
        groups[field] = dataset({n: getattr(v, field) for n, v in (post.learned or {}).items()})

    attrs = {"format_version": FORMAT_VERSION, "parameters": json.dumps(params)} | attrs
    children = {name: xr.DataTree(group) for name, group in groups.items()}
    return xr.DataTree(xr.Dataset(attrs=attrs), children)
