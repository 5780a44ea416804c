"""Fits a posterior's layers to a window of draws.

The sampler's coordinates z pass through the layers to the unconstrained parameters u, which no fit
changes. So draws are held as u, and can be viewed in any candidate's z.
"""

import functools
import itertools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_object
from jaxfit._engine.rows import Rows, rows_per_call
from jaxfit.auto.layer import Layer, Learned
from jaxfit.chains.chains import Chains
from jaxfit.core.bijectors import Compose
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior

_NEIGHBOURHOODS = 4  # The chains whose last draws `Evidence.near` starts from.


def layers_of(target: Target) -> list[Any]:
    """Those on the sampler's side. One that was given as a fixed bijector comes later."""
    return list(itertools.takewhile(Layer.__instancecheck__, target.bijector.parts))


def has_unfitted_layers(post: Posterior) -> bool:
    return post.learned is None and bool(layers_of(post.target))


def _forward(target: Target, z: Array) -> Array:
    return target.join(Compose(*layers_of(target)).forward(target.split(z), target.data)[0])


def _inverse(target: Target, u: Array) -> tuple[Array, list[Any]]:
    values, statistics = target.split(u), []
    for layer in reversed(layers_of(target)):
        statistics.append(layer.statistics(values, target.data))
        values = layer.inverse(values, target.data)
    return target.join(values), statistics[::-1]


class Maps(NamedTuple):
    """The compiled maps between z and u. `inverse` also gives each layer's statistics."""

    forward: Rows
    inverse: Rows


@per_object
def _maps(target: Target) -> Maps:
    rows = functools.partial(Rows, target=target, width=target.dim)
    return Maps(rows(_forward, most=512), rows(_inverse, most=rows_per_call(target)))


def maps_of(chains: Chains) -> Maps | None:
    """None if the chains' posterior has no layers to fit."""
    return _maps(chains.posterior.target) if has_unfitted_layers(chains.posterior) else None


class View(NamedTuple):
    """Draws in one candidate's coordinates, with axes (chain, draw, ...)."""

    target: Target
    statistics: list[Any]
    draws: np.ndarray
    logdensity: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Sample:
    """A window's draws of u.

    Attributes:
        few: Those at which gradients are taken.
        many: More, for what needs none.
        views: All that have been taken, by the identities of their layers.
    """

    chains: Chains
    maps: Maps
    few: np.ndarray
    many: np.ndarray
    settled: bool
    views: dict[tuple[int, ...], View] = field(default_factory=dict)

    def view(self, layers: list[Layer]) -> View:
        target, key = self.chains.target, tuple(map(id, layers))
        if key not in self.views:
            parts = *layers, *target.bijector.parts[len(layers) :]
            target = replace(target, bijector=Compose(*parts))
            z, statistics = self.maps.inverse(target, self.few.reshape(-1, target.dim))
            z = z.reshape(self.few.shape)
            self.views[key] = View(target, statistics, z, *self.chains.evaluator(target, z))
        return self.views[key]

    def fit(self) -> list[Layer]:
        """Fits each layer given those on the model's side of it, whose gradients it inherits."""
        layers = layers_of(self.chains.target)
        for i, layer in reversed(list(enumerate(layers))):
            try:
                fitted = layer.fit(_Evidence(self, layers.copy(), i))
            except (_NotFinite, np.linalg.LinAlgError):
                break
            if fitted is layer:
                continue
            leaves, structure = jax.tree.flatten(fitted)
            if _form(leaves, structure) != _forms(self.chains.posterior.target)[i]:
                raise ValueError(
                    f"{type(layer).__name__}.fit must return a layer with the same shapes, and "
                    "floats where it had floats. A Python integer counts as a part of its shape."
                )
            if np.isfinite(np.concatenate([[], *leaves], axis=None)).all():
                layers[i] = fitted
        return layers


def _form(leaves: list[Any], structure: Any) -> tuple[Any, ...]:
    """What compiled code depends on of a flattened layer. Floats may change their precision."""
    return structure, [(x.shape, x.dtype.kind) for x in map(np.asarray, leaves)]


@per_object
def _forms(target: Target) -> list[tuple[Any, ...]]:
    return [_form(*jax.tree.flatten(layer)) for layer in layers_of(target)]


class _NotFinite(Exception):
    """Some draws have no finite gradient in the coordinates fitted so far."""


@dataclass(frozen=True)
class _Evidence:
    """The `Evidence` for one of the layers."""

    sample: Sample
    layers: list[Layer]
    index: int

    @functools.cached_property
    def _view(self) -> View:
        if not np.isfinite((view := self.sample.view(self.layers)).scores).all():
            raise _NotFinite
        return view

    def _columns(self, rows: np.ndarray) -> np.ndarray:
        slices, moved = self.sample.chains.target.slices, self.layers[self.index].moved
        parts = np.concatenate([rows[..., slices[name]] for name in moved], axis=-1)
        return parts.reshape(-1, parts.shape[-1])

    @property
    def settled(self) -> bool:
        return self.sample.settled

    @property
    def statistics(self) -> Any:
        return self._view.statistics[self.index]

    @property
    def gradients(self) -> np.ndarray:
        return self._columns(self._view.scores)

    @property
    def draws(self) -> np.ndarray:
        return self._columns(self.sample.many)

    def near(self, steps: np.ndarray) -> "_Evidence":
        target, moved = self.sample.chains.target, self.layers[self.index].moved
        points = np.repeat(self.sample.few[:_NEIGHBOURHOODS, -1:], len(steps), 1)
        points[..., np.r_[*(target.slices[name] for name in moved)]] += steps
        return replace(self, sample=replace(self.sample, few=points, views={}))


def alternatives(fitted: list[Layer], initial: list[Layer]) -> list[list[Layer]]:
    """The layers as they started, and in each simpler form that any of them names."""
    forms = [layer.alternatives() for layer in fitted]
    names = dict.fromkeys(name for form in forms for name in form)
    pairs = list(zip(forms, initial, strict=True))
    return [initial, *([form.get(name, start) for form, start in pairs] for name in names)]


def learned(fitted: list[Layer], in_use: View) -> dict[str, Learned]:
    pairs = zip(fitted, in_use.statistics, strict=True)
    return {name: x for layer, statistics in pairs for name, x in layer.learned(statistics).items()}
