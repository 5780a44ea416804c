"""Standardises a group by its approximate posterior given everything above it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit.auto.groups import Group
from jaxfit.auto.layer import Evidence, Layer, Learned, gather, projector
from jaxfit.core.bijectors import Values

_DRAWS_PER_PREDICTOR = 3  # Fewer cannot tell the predictors apart, which are then left out.
_GAIN_STEPS, _GAIN_RIDGE, _MOST_GAIN_STEP = 2, 1e-2, 2  # Of the fit of the noise's exponents.


class Statistics(NamedTuple):
    value: Any
    prior_precision: Any
    prior_information: Any
    scale: Any
    predictors: Any
    noise: Any
    pull: Any


@dataclass(frozen=True, eq=False, repr=False)
class Conditional(Layer):
    """Samples a group as `mean + scale * z`, where mean and scale follow its parents.

    Each element's likelihood gets a Gaussian approximation, exp(b a - lambda a^2 / 2). With a prior
    of precision P and mean m, that gives precision P + lambda and mean (P m + b) / (P + lambda).
    So lambda = 0 is non-centered and a large lambda is centered.

    Attributes:
        whole, averaged: Parameters that shift b, as an intercept in the likelihood does: through
            each of their elements, or through their mean alone.
        noise: Parameters that multiply b and lambda, as the log of a noise level does.
        pull: 1, or 0 to ignore the prior and stay centered.
    """

    group: Group
    whole: tuple[str, ...]
    averaged: tuple[str, ...]
    noise: tuple[str, ...]
    precision: np.ndarray  # lambda
    information: np.ndarray  # b
    coupling: np.ndarray  # (predictors, elements)
    exponents: np.ndarray
    noise_origin: np.ndarray
    pull: float = 1.0

    @classmethod
    def initial(
        cls,
        group: Group,
        whole: tuple[str, ...],
        averaged: tuple[str, ...],
        noise: tuple[str, ...],
        sizes: dict[str, int],
    ) -> Self:
        """The non-centered form."""
        elements, scalars = (
            np.zeros(sizes[group.name]),
            np.zeros(sum(sizes[name] for name in noise)),
        )
        coupling = np.zeros((sum(sizes[name] for name in whole) + len(averaged), len(elements)))
        return cls(group, whole, averaged, noise, elements, elements, coupling, scalars, scalars)

    def centered(self) -> Self:
        """The form that changes nothing."""
        return replace(
            self,
            precision=np.ones_like(self.precision),
            information=np.zeros_like(self.information),
            coupling=np.zeros_like(self.coupling),
            exponents=np.zeros_like(self.exponents),
            pull=0.0,
        )

    def __repr__(self) -> str:
        return f"Conditional({self.group.name!r} | {', '.join(self.group.parents)})"

    @property
    def moved(self) -> tuple[str, ...]:
        return (self.group.name,)

    def _predictors(self, values: Values) -> Array:
        means = {name: jnp.mean(values[name]) for name in self.averaged}
        return gather(values | means, self.whole + self.averaged)

    def _mean_and_scale(self, values: Values, data: Any) -> tuple[Array, Array]:
        precision, information = map(jnp.ravel, self.group.prior(values, data))
        b = self.information + self._predictors(values) @ self.coupling
        gain = jnp.exp(self.exponents @ (gather(values, self.noise) - self.noise_origin))
        variance = 1 / (self.pull * precision + gain * self.precision)
        mean = variance * (self.pull * information + gain * b)
        return mean.reshape(self.group.shape), jnp.sqrt(variance).reshape(self.group.shape)

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        mean, scale = self._mean_and_scale(values, data)
        name = self.group.name
        return values | {name: mean + scale * values[name]}, jnp.sum(jnp.log(scale))

    def inverse(self, values: Values, data: Any) -> Values:
        mean, scale = self._mean_and_scale(values, data)
        return values | {self.group.name: (values[self.group.name] - mean) / scale}

    def statistics(self, values: Values, data: Any) -> Statistics:
        precision, information = self.group.prior(values, data)
        return Statistics(
            values[self.group.name].ravel(),
            precision.ravel(),
            information.ravel(),
            self._mean_and_scale(values, data)[1].ravel(),
            self._predictors(values),
            gather(values, self.noise),
            jnp.full(1, self.pull),
        )

    def fit(self, evidence: Evidence) -> Self:
        """Regresses what the prior leaves of each element's gradient on the element itself."""
        statistics, scores = evidence.statistics, evidence.gradients
        value, predictors = statistics.value, statistics.predictors
        observed = (
            scores / statistics.scale
            + statistics.prior_precision * value
            - statistics.prior_information
        )
        origin = statistics.noise.mean(0)
        noise, exponents = statistics.noise - origin, np.zeros_like(self.exponents)
        enough = len(value) > _DRAWS_PER_PREDICTOR * predictors.shape[1]
        design = (predictors - predictors.mean(0)) * enough
        project = projector(design)
        value_slopes = project @ value
        residual = value - value.mean(0) - design @ value_slopes
        spread = np.einsum("nj,nj->j", residual, residual)

        for remaining in range(_GAIN_STEPS if self.noise else 0, -1, -1):
            score = observed * np.exp(-noise @ exponents)[:, None]
            precision = np.fmax(-np.einsum("nj,nj->j", residual, score) / spread, 0.0)
            coupling = project @ score + precision * value_slopes
            information = score.mean(0) + precision * value.mean(0)
            if remaining:
                fitted = information + design @ coupling - precision * value
                exponents = exponents + _gain_step(
                    noise, fitted * statistics.scale, score * statistics.scale
                )

        return replace(
            self,
            precision=precision,
            information=information - predictors.mean(0) @ coupling,
            coupling=coupling,
            exponents=exponents,
            noise_origin=origin,
            pull=1.0,
        )

    def alternatives(self) -> dict[str, Self]:
        return {"centered": self.centered(), "groups alone": self}

    def learned(self, statistics: Statistics) -> dict[str, Learned]:
        """Centering is the data's typical share of an element's precision."""
        share = 1 - statistics.pull * statistics.prior_precision * statistics.scale**2
        found = np.median(share, axis=0).clip(0, 1), self.precision / self.group.unit**2
        return {self.group.name: Learned(*(each.reshape(self.group.shape) for each in found))}


def _gain_step(noise: np.ndarray, fitted: np.ndarray, score: np.ndarray) -> np.ndarray:
    """A Gauss-Newton step for c in `score = exp(noise @ c) * fitted`."""
    weight = np.sqrt(np.einsum("nj,nj->n", fitted, fitted)) + 1e-8
    excess = np.einsum("nj,nj->n", fitted, score - fitted) / weight
    design = weight[:, None] * np.column_stack([np.ones(len(noise)), noise])
    return (projector(design, ridge=_GAIN_RIDGE) @ excess)[1:].clip(
        -_MOST_GAIN_STEP, _MOST_GAIN_STEP
    )
