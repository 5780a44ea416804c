"""Fits the `auto` coordinates and the metric to a warm-up window."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfit._engine.rows import Rows
from jaxfit.auto.conditional import Conditional
from jaxfit.auto.layer import Layer
from jaxfit.auto.warp import Warp
from jaxfit.core.bijectors import Compose
from jaxfit.core.target import Target
from jaxfit.posterior import Learned
from jaxfit.sampling import metric as metrics
from jaxfit.sampling.chains import Chains, subsample

# Fixed forms are tried when the fit leaves more than this Fisher divergence in each dimension.
_POOR_FIT = 0.1


def layers_of(target: Target) -> list[Layer]:
    return [part for part in target.bijector.parts if isinstance(part, Layer)]


def _unfit(target: Target, z: Array) -> Array:
    """From the sampler's coordinates to the unconstrained parameters, which no fit changes."""
    return target.join(Compose(*layers_of(target)).forward(target.split(z), target.data)[0])


def _survey(target: Target, u: Array) -> tuple[Array, list[Any]]:
    """The way back, with each layer's survey."""
    values, surveys = target.split(u), []
    for layer in reversed(layers_of(target)):
        surveys.append(layer.survey(values, target.data))
        values = layer.inverse(values, target.data)
    return target.join(values), surveys[::-1]


class _View(NamedTuple):
    """The same draws in one candidate's coordinates."""

    target: Target
    surveys: list[Any]
    draws: np.ndarray
    logdensity: np.ndarray
    scores: np.ndarray


class _Candidate(NamedTuple):
    misfit: metrics.Misfit
    view: _View
    metric: metrics.Metric


class Refitter:
    """Replaces the chains' coordinates without moving them, so R-hat still sees them disagree."""

    def __init__(self, chains: Chains) -> None:
        self.chains, self.initial = chains, layers_of(chains.target)
        self.learned: dict[str, Learned] = {}
        self.unfit = Rows(_unfit, chains.target, width=chains.target.dim, most=512)
        self.survey = Rows(_survey, chains.target, width=chains.target.dim, most=128)

    def __call__(
        self, draws: np.ndarray, total: int, *, margins: bool, final: bool
    ) -> metrics.Misfit:
        """Refits to about `total` of the draws, and returns the misfit that is left.

        Args:
            margins: Whether the chains are settled enough to fit more than the groups.
            final: Whether to weigh the fit against the fixed forms.
        """
        chains = self.chains
        many = self.unfit(chains.target, subsample(draws, 8 * total if margins else total))
        u = subsample(many, total)
        fitted = self._fit(u, many, margins)
        best = self._judge(fitted, u)
        if best.misfit.shape >= (_POOR_FIT * chains.target.dim if final else np.inf):
            rivals = [self._judge(layers, u) for layers in self._simpler(fitted)]
            best = min([best, *rivals], key=lambda candidate: candidate.misfit.shape)
        if best.misfit.shape == np.inf:
            return best.misfit
        view = best.view
        chains.target = view.target
        chains.move(view.draws[:, -1], view.logdensity[:, -1], view.scores[:, -1])
        chains.configure(metric=best.metric)
        for used, fit, survey in zip(layers_of(view.target), fitted, view.surveys, strict=True):
            if final and isinstance(used, Conditional) and isinstance(fit, Conditional):
                values = used.centering(survey), fit.precision / used.group.unit**2
                self.learned[used.group.name] = Learned(
                    *(v.reshape(used.group.shape) for v in values)
                )
        return best.misfit

    def round_trip(self, target: Target, z: np.ndarray) -> np.ndarray:
        return self.survey(target, self.unfit(target, z))[0]

    def _simpler(self, fitted: list[Layer]) -> list[list[Layer]]:
        """The non-centered form, the centered one, and the fitted groups with nothing else."""
        if not any(isinstance(layer, Conditional) for layer in fitted):
            return [self.initial]
        pairs = zip(fitted, self.initial, strict=True)
        return [
            self.initial,
            [old.centered() if isinstance(old, Conditional) else old for old in self.initial],
            [new if isinstance(new, Conditional) else old for new, old in pairs],
        ]

    def _view(self, layers: list[Layer], u: np.ndarray) -> _View:
        fixed = self.chains.target.bijector.parts[len(layers) :]
        target = replace(self.chains.target, bijector=Compose(*layers, *fixed))
        z, surveys = self.survey(target, u.reshape(-1, target.dim))
        z = z.reshape(u.shape)
        return _View(target, surveys, z, *self.chains.evaluate(target, z))

    def _fit(self, u: np.ndarray, many: np.ndarray, margins: bool) -> list[Layer]:
        """Fits each layer given those on the model's side of it, whose gradients it inherits."""
        layers, slices = layers_of(self.chains.target), self.chains.target.slices

        def columns(layer: Layer, rows: np.ndarray) -> np.ndarray:
            parts = np.concatenate([rows[..., slices[name]] for name in layer.moved], axis=-1)
            return parts.reshape(-1, parts.shape[-1])

        for i, layer in reversed(list(enumerate(layers))):
            if not (margins or isinstance(layer, Conditional)):
                break
            if isinstance(layer, Warp):
                fitted: Layer = layer.fit(columns(layer, many))
            else:
                view = self._view(layers, u)
                if not np.isfinite(view.scores).all():
                    break
                fitted = layer.fit(view.surveys[i], columns(layer, view.scores))
            if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted)):
                layers[i] = fitted
        return layers

    def _judge(self, layers: list[Layer], u: np.ndarray) -> _Candidate:
        view = self._view(layers, u)
        metric = metrics.from_scores(self.chains.settings.metric, view.draws, view.scores)
        finite = np.isfinite(view.logdensity).all()
        misfit = metrics.misfit(metric, view.draws, view.scores) if finite else metrics.Misfit()
        return _Candidate(misfit, view, metric)
