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
_GAIN_STEPS, _GAIN_RIDGE, _MOST_GAIN_STEP = 12, 1e-2, 2  # Of the fit of the gain.
_GAIN_TOLERANCE = 0.05  # That fit ends when no draw's gain changes by more than this share.
_WIDE_GAIN, _MOST_SATURATION = 0.5, 0.9  # Saturation shows only if the log gain varies this much.
_PAIR_RIDGE = 1e-12


class Statistics(NamedTuple):
    value: Any
    prior_precision: Any
    prior_information: Any
    scale: Any
    predictors: Any
    partners: Any
    noise: Any
    pull: Any


class Gain(NamedTuple):
    """The factor on b and lambda: a product of powers of the noise levels, which may level off.

    It does for a group whose subgroups lie between it and the data. However small their spread,
    they pass on no more than the data tell them.

    Attributes:
        origin: The log noise levels at which it is 1.
        saturation: The inverse of its upper limit.
    """

    exponents: Any
    origin: Any
    saturation: Any = 0.0

    @classmethod
    def flat(cls, origin: np.ndarray) -> Self:
        return cls(np.zeros_like(origin), origin)

    def at(self, noise: Any, xp: Any = np) -> Any:
        variance = xp.exp((self.origin - noise) @ self.exponents)
        return 1 / (self.saturation + (1 - self.saturation) * variance)

    def improved(self, noise: np.ndarray, fitted: np.ndarray, observed: np.ndarray) -> Self:
        """After a Gauss-Newton step towards `observed = fitted`, which is proportional to it."""
        gain, saturation = self.at(noise), self.saturation
        slopes = np.column_stack([
            np.ones(len(noise)),
            (noise - self.origin) * (1 - saturation * gain)[:, None],
            (1 - gain) / (1 - saturation) * (saturation > 0 or np.log(gain).std() > _WIDE_GAIN),
        ])  # fmt: skip
        weight = np.sqrt(np.einsum("nj,nj->n", fitted, fitted)) + 1e-8
        excess = np.einsum("nj,nj->n", fitted, observed - fitted) / weight
        step = projector(weight[:, None] * slopes, ridge=_GAIN_RIDGE) @ excess
        return self._replace(
            exponents=self.exponents + step[1:-1].clip(-_MOST_GAIN_STEP, _MOST_GAIN_STEP),
            saturation=np.clip(saturation + step[-1], 0.0, _MOST_SATURATION),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Conditional(Layer):
    """Samples a group as `mean + scale * z`, where mean and scale follow its parents.

    Each element's likelihood gets a Gaussian approximation, exp(b a - lambda a^2 / 2). With a prior
    of precision P and mean m, that gives precision P + lambda and mean (P m + b) / (P + lambda).
    So lambda = 0 is non-centered and a large lambda is centered.

    Attributes:
        whole, averaged: Parameters that shift b, as an intercept in the likelihood does: through
            each of their elements, or through their mean alone.
        paired: Those of `averaged` that have as many elements as the group. Each element also
            shifts its counterpart's b, as a person's intercept does their slope's.
        noise: Parameters that set the `gain` on b and lambda, as the log of a noise level does.
        pull: 1, or 0 to ignore the prior and stay centered.
    """

    group: Group
    whole: tuple[str, ...]
    averaged: tuple[str, ...]
    paired: tuple[str, ...]
    noise: tuple[str, ...]
    precision: np.ndarray  # lambda
    information: np.ndarray  # b
    coupling: np.ndarray  # (predictors, elements)
    pairing: np.ndarray  # (paired, elements)
    gain: Gain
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
        elements = np.zeros(sizes[group.name])
        gain = Gain.flat(np.zeros(sum(sizes[name] for name in noise)))
        coupling = np.zeros((sum(sizes[name] for name in whole) + len(averaged), len(elements)))
        paired = tuple(name for name in averaged if sizes[name] == len(elements))
        pairing = np.zeros((len(paired), len(elements)))
        return cls(
            group, whole, averaged, paired, noise, elements, elements, coupling, pairing, gain
        )

    def centered(self) -> Self:
        """The form that changes nothing."""
        return replace(
            self,
            precision=np.ones_like(self.precision),
            information=np.zeros_like(self.information),
            coupling=np.zeros_like(self.coupling),
            pairing=np.zeros_like(self.pairing),
            gain=Gain.flat(self.gain.origin),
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

    def _partners(self, values: Values) -> Array:
        return gather(values, self.paired).reshape(self.pairing.shape)

    def _mean_and_scale(self, values: Values, data: Any) -> tuple[Array, Array]:
        precision, information = map(jnp.ravel, self.group.prior(values, data))
        b = self.information + self._predictors(values) @ self.coupling
        if self.paired:
            b += jnp.sum(self.pairing * self._partners(values), 0)
        gain = self.gain.at(gather(values, self.noise), jnp)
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
            self._partners(values),
            gather(values, self.noise),
            jnp.full(1, self.pull),
        )

    def fit(self, evidence: Evidence) -> Self:
        """Regresses what the prior leaves of each element's gradient on the element itself."""
        statistics = evidence.statistics
        noise, scale = statistics.noise, statistics.scale
        prior = statistics.prior_information - statistics.prior_precision * statistics.value
        observed, gain = evidence.gradients / scale - prior, Gain.flat(noise.mean(0))
        factor = gain.at(noise)
        terms, fitted = _regress(statistics, observed, factor)
        for _ in range(_GAIN_STEPS if self.noise else 0):
            gain = gain.improved(noise, fitted * scale, observed * scale)
            before, factor = factor, gain.at(noise)
            terms, fitted = _regress(statistics, observed, factor)
            if np.allclose(factor, before, rtol=_GAIN_TOLERANCE, atol=0):
                break
        return replace(self, **terms, gain=gain, pull=1.0)

    def alternatives(self) -> dict[str, Self]:
        return {"centered": self.centered(), "groups alone": self}

    def learned(self, statistics: Statistics) -> dict[str, Learned]:
        """Centering is the data's typical share of an element's precision."""
        share = 1 - statistics.pull * statistics.prior_precision * statistics.scale**2
        found = np.median(share, axis=0).clip(0, 1), self.precision / self.group.unit**2
        return {self.group.name: Learned(*(each.reshape(self.group.shape) for each in found))}


def _regress(
    statistics: Statistics, observed: np.ndarray, gain: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """The terms of `observed = gain * (b - lambda * value)`, and the values that they give it.

    A draw's weight is its gain. What the shared predictors explain is removed first, which leaves
    each element a small regression on itself and its partners.
    """
    weight, root = gain / gain.sum(), np.sqrt(gain)[:, None]
    enough = len(gain) > _DRAWS_PER_PREDICTOR * statistics.predictors.shape[1]
    centre = weight @ statistics.predictors
    shared = (statistics.predictors - centre) * enough
    project = projector(root * shared) * root.T

    def explain(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = np.tensordot(weight, y, 1)
        slopes = np.tensordot(project, y - mean, 1)
        return mean, slopes, y - mean - np.tensordot(shared, slopes, 1)

    score = observed / gain[:, None]
    own = np.concatenate([-statistics.value[:, None], statistics.partners], 1)
    free = explain(own)[2]
    gram = np.einsum("n,nkj,nlj->jkl", weight, free, free)
    gram += np.eye(own.shape[1]) * (_PAIR_RIDGE * gram + (gram == 0))
    moments = np.einsum("n,nkj,nj->jk", weight, free, explain(score)[2])
    slopes = np.linalg.solve(gram, moments[..., None])[..., 0].T
    slopes = np.where(slopes[0] > 0, slopes, 0.0)
    information, coupling, residual = explain(score - np.einsum("nkj,kj->nj", own, slopes))
    terms = {
        "precision": slopes[0],
        "pairing": slopes[1:],
        "coupling": coupling,
        "information": information - centre @ coupling,
    }
    return terms, observed - gain[:, None] * residual
