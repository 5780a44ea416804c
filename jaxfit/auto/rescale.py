"""Lets the spread of means and coefficients follow the scale parameters."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine.linalg import fisher_covariance, power
from jaxfit.auto.layer import Evidence, Layer, gather, projector, scatter
from jaxfit.core.bijectors import Values

_REACH = 4  # In standard deviations. Beyond it, where there were no draws, the features level off.
_MEAN_HYPERBOLA = 1.3  # About the mean of sqrt(1 + w^2) for a standard normal w.
_PSEUDO_DRAWS = 10  # The ridge on the features' coefficients.
_APEX_RIDGE = 1  # It stays at the mean where the spread hardly changes.
_STEPS, _MOST_SCALE_STEP = 6, 0.3  # Of the descent in `fit`.


class Statistics(NamedTuple):
    value: Any
    features: Any
    log_scale: Any


@dataclass(frozen=True, eq=False, repr=False)
class Rescale(Layer):
    """Samples `names` as `apex + root @ (exp(log_scale) * (shift + z))`.

    The shift and the log scale are smooth, piecewise linear functions of each element in `given`.
    This straightens the funnel between a population's mean and its spread. The shift is in units
    of the funnel's width, so its error stays small in a neck that warm-up has hardly seen.
    """

    names: tuple[str, ...]
    given: tuple[str, ...]
    apex: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray
    log_det: float
    shifts: np.ndarray  # (features, elements)
    log_scales: np.ndarray

    @classmethod
    def initial(cls, names: tuple[str, ...], given: tuple[str, ...], sizes: dict[str, int]) -> Self:
        """The identity."""
        size = sum(sizes[name] for name in names)
        flat = np.zeros((1 + 2 * sum(sizes[name] for name in given), size))
        return cls(names, given, np.zeros(size), np.eye(size), np.eye(size), 0.0, flat, flat)

    def __repr__(self) -> str:
        return f"Rescale({', '.join(map(repr, self.names))} | {', '.join(self.given)})"

    @property
    def moved(self) -> tuple[str, ...]:
        return self.names

    def _features(self, values: Values) -> Array:
        w = gather(values, self.given)
        w = w / jnp.sqrt(1 + (w / _REACH) ** 2)
        return jnp.concatenate([jnp.ones(1), w, jnp.sqrt(1 + w**2) - _MEAN_HYPERBOLA])

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        features = self._features(values)
        log_scale = features @ self.log_scales
        white = jnp.exp(log_scale) * (features @ self.shifts + gather(values, self.names))
        value = self.apex + self.root @ white
        return scatter(values, self.names, value), self.log_det + jnp.sum(log_scale)

    def inverse(self, values: Values, data: Any) -> Values:
        features = self._features(values)
        white = self.inverse_root @ (gather(values, self.names) - self.apex)
        z = white * jnp.exp(-features @ self.log_scales) - features @ self.shifts
        return scatter(values, self.names, z)

    def statistics(self, values: Values, data: Any) -> Statistics:
        features = self._features(values)
        return Statistics(gather(values, self.names), features, features @ self.log_scales)

    def fit(self, evidence: Evidence) -> Self:
        """Descends the Fisher divergence, the mean of |z + gradient|^2, from a standard normal."""
        if not evidence.settled:
            return self
        statistics, scores = evidence.statistics, evidence.gradients
        features, mean = statistics.features, statistics.value.mean(0)
        x, g = statistics.value - mean, (scores * np.exp(-statistics.log_scale)) @ self.inverse_root
        units = (np.mean(x**2, 0) / np.var(g, 0)) ** 0.25
        covariance = fisher_covariance(x / units, (g - g.mean(0)) * units)
        root, inverse_root = (
            units[:, None] * power(covariance, 0.5),
            power(covariance, -0.5) / units,
        )
        x, g = x @ inverse_root.T, g @ root

        project = projector(features, ridge=_PSEUDO_DRAWS / len(x))
        shifts, log_scales = np.zeros_like(self.shifts), np.zeros_like(self.log_scales)
        apex = np.zeros_like(mean)  # Given the scales, it and the shifts are least squares.
        for remaining in range(_STEPS, -1, -1):
            scale = np.exp(features @ log_scales)
            score, lever = g * scale, 1 / scale
            residual = (x - apex) * lever - features @ shifts + score
            own = lever - features @ (project @ lever)  # What no shift can do in the apex's place.
            move = np.sum(own * residual, 0) / (np.sum(own * lever, 0) + _APEX_RIDGE)
            apex, shifts = apex + move, shifts + project @ (residual - move * lever)
            if remaining:
                z = (x - apex) * lever - features @ shifts
                step = project @ (z**2 - score**2) / np.mean(z**2 + score**2, 0) / 2
                log_scales = log_scales + step.clip(-_MOST_SCALE_STEP, _MOST_SCALE_STEP)
        log_det = float(np.linalg.slogdet(root)[1])
        return replace(
            self,
            apex=mean + root @ apex,
            root=root,
            inverse_root=inverse_root,
            log_det=log_det,
            shifts=shifts,
            log_scales=log_scales,
        )
