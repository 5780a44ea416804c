"""Standardises a field by its approximate posterior given everything above it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine.config import float_limits
from jaxfit.auto.groups import Field, Group, Reading
from jaxfit.auto.layer import Evidence, Layer, Learned, gather
from jaxfit.auto.likelihood import Likelihood, Observations
from jaxfit.auto.matrices import SMALL, Band, Blocks, Factors, Matrix, solve
from jaxfit.core.bijectors import Bijector, Values

_STEP = 0.01  # Of a finite difference, in standard deviations.
_NEGLIGIBLE = 1000  # In rounding errors: a variance of an effect, against the largest.


class Statistics(NamedTuple):
    """Of one draw.

    Attributes:
        seen: Its `gradient` is what the likelihood's would be if that in z were zero.
        lever: From the gradient in z to the rest of the likelihood's.
        share: The data's, of each element's precision.
    """

    seen: Observations
    lever: Matrix
    share: Any


@dataclass(frozen=True, eq=False, repr=False)
class Conditional(Layer):
    """Samples a field x by the residual z of its approximate posterior, which follows its parents.

    Its prior is exp(h'x - x'Q x / 2), and the data see the effects a = A x + c. Their likelihood is
    about exp(b'a - a' Lambda a / 2). With L L' = Q + A' Lambda A,

        x = L'^-1 (L^-1 (h + A'(b - Lambda c)) + z).

    So Lambda = 0 is non-centered and a large Lambda is centered, however the model is written.
    Where the inverse of A is banded, the same is done for A x.

    Attributes:
        whole, averaged: What shifts b, as an intercept in the likelihood does: through each of its
            elements, or through their mean alone. A group does so through its effects.
        noise: Parameters that set the gain on b and Lambda, as the log of a noise level does.
        pull: 1, or 0 to ignore the prior and stay centered.
    """

    field: Field
    whole: tuple[str | Group, ...]
    averaged: tuple[str | Group, ...]
    noise: tuple[str, ...]
    likelihood: Likelihood
    pull: float = 1.0

    def centered(self) -> Self:
        """The form that samples the effects themselves."""
        return replace(self, likelihood=self.likelihood.standard(), pull=0.0)

    def __repr__(self) -> str:
        return f"Conditional({', '.join(map(repr, self.moved))} | {', '.join(self.field.parents)})"

    @property
    def moved(self) -> tuple[str, ...]:
        return self.field.names

    def _predictors(self, values: Values, data: Any) -> Array:
        def read(source: str | Group) -> Array:
            if isinstance(source, Group):
                return source.effects(values, data)
            return values[source].ravel()

        means = (read(source).mean(keepdims=True) for source in self.averaged)
        return jnp.concatenate([jnp.zeros(0), *map(read, self.whole), *means])

    def _data(self, values: Values, data: Any) -> tuple[Matrix, Array]:
        """Lambda and b."""
        _, information, coupling, gain = self.likelihood
        factor = gain.at(gather(values, self.noise), jnp)
        b = information + jnp.tensordot(self._predictors(values, data), coupling, 1)
        return factor * self.likelihood.matrix, factor * b

    def _terms(self, reading: Reading, values: Values, data: Any) -> tuple[Matrix, Matrix, Array]:
        """The prior's precision, the data's, and the information of both."""
        q, h, loading, offset, recurrence = reading
        precision, b = self._data(values, data)
        if offset is not None:
            b -= precision @ offset
        if loading is not None:
            precision, b = loading.T @ (precision @ loading), loading.T @ b
        if recurrence is not None:
            q, h = recurrence.T @ (q @ recurrence), recurrence.T @ h
        return self.pull * q, precision, self.pull * h + b

    def _factors(self, reading: Reading, values: Values, data: Any) -> Factors:
        prior, precision, information = self._terms(reading, values, data)
        return (prior + precision).factor(information)

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        reading = self.field.read(values, data)
        unit, variance, reduced = self._factors(reading, values, data)
        scale = jnp.sqrt(variance)
        x = unit.T.substitute(variance * reduced + scale * self.field.elements(values))
        if reading.recurrence is not None:
            x, scale = reading.recurrence @ x, scale * jnp.abs(reading.recurrence.diagonal)
        return self.field.with_elements(values, x), jnp.sum(jnp.log(scale))

    def _residual(self, reading: Reading, factors: Factors, x: Array) -> tuple[Array, Array]:
        """z, and what it is the residual of."""
        if reading.recurrence is not None:
            rows = Band({0: 1 / reading.recurrence.diagonal})
            x = (rows @ reading.recurrence).substitute(rows @ x)
        unit, variance, reduced = factors
        return (unit.T @ x - variance * reduced) / jnp.sqrt(variance), x

    def inverse(self, values: Values, data: Any) -> Values:
        reading, x = self.field.read(values, data), self.field.elements(values)
        z, _ = self._residual(reading, self._factors(reading, values, data), x)
        return self.field.with_elements(values, z)

    def statistics(self, values: Values, data: Any) -> Statistics:
        """The gradient in z is -z where the approximation holds. Any excess is the likelihood's."""
        reading, x = self.field.read(values, data), self.field.elements(values)
        q, h, loading, offset, _ = reading
        prior, precision, information = self._terms(reading, values, data)
        unit, variance, _ = factors = (prior + precision).factor(information)
        z, effects = self._residual(reading, factors, x)
        lever, ignored = unit @ Band({0: 1 / jnp.sqrt(variance)}), (1 - self.pull) * (h - q @ x)
        if reading.recurrence is not None:
            ignored = reading.recurrence.T @ ignored
        if loading is not None:
            effects, variance = loading @ x, jax.tree.map(jnp.square, loading) @ variance
            lever, ignored = _pulled_back(loading, lever, ignored)
        effects = effects if offset is None else effects + offset
        own, b = self._data(values, data)
        seen = Observations(
            effects,
            b - own @ effects + lever @ z - ignored,
            jnp.sqrt(variance),
            self._predictors(values, data),
            gather(values, self.noise),
        )
        return Statistics(seen, lever, precision.diagonal / (prior.diagonal + precision.diagonal))

    def _observations(self, evidence: Evidence) -> Observations:
        seen, lever, _ = evidence.statistics
        excess = lever @ self.field.layout.arrange(evidence.gradients)
        return seen._replace(gradient=seen.gradient + excess)

    def _differences(self, evidence: Evidence) -> Observations:
        """From a few draws to their neighbours along each element."""
        count = 1 + self.field.size
        steps = _STEP * np.eye(count)[:, 1:] * evidence.draws.std(0)
        seen = self._observations(evidence.near(steps))

        def change(x: np.ndarray) -> np.ndarray:
            return x - np.repeat(x[::count], count, 0)

        return seen._replace(effects=change(seen.effects), gradient=change(seen.gradient))

    def fit(self, evidence: Evidence) -> Self:
        """Draws cannot show all of a large block's curvature, so differences do."""
        large = self.field.coupled and self.field.layout.length > SMALL
        differences = self._differences(evidence) if large else None
        likelihood = self.likelihood.fitted(self._observations(evidence), differences)
        return replace(self, likelihood=likelihood, pull=1.0)

    def alternatives(self) -> dict[str, Self]:
        return {"centered": self.centered(), "groups alone": self}

    def learned(self, statistics: Statistics) -> dict[str, Learned]:
        """Centering is the data's typical share of an element's precision."""
        both = np.stack(
            [np.median(statistics.share, 0).clip(0, 1), self.likelihood.matrix.diagonal]
        )
        learned, groups = {}, self.field.groups
        for group, part in zip(
            groups, np.hsplit(self.field.layout.flatten(both), len(groups)), strict=True
        ):
            share, precision = part.reshape(2, *group.shape)
            learned[group.name] = Learned(np.asarray(share), np.asarray(precision / group.unit**2))
        return learned


@dataclass(frozen=True, eq=False, repr=False)
class Factored(Conditional):
    """The map of a large block, whose factors cost several gradients. It can be switched off."""

    active: float = 1.0

    def cheaper(self) -> Self:
        return replace(self, active=0.0) if self.active else self

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        forward = super().forward
        return jax.lax.cond(self.active > 0, lambda: forward(values, data), lambda: (values, 0.0))

    def inverse(self, values: Values, data: Any) -> Values:
        inverse = super().inverse
        return jax.lax.cond(self.active > 0, lambda: inverse(values, data), lambda: values)

    def fit(self, evidence: Evidence) -> Self:
        return super().fit(evidence) if self.active else self


@dataclass(frozen=True, eq=False, repr=False)
class Whiten(Bijector):
    """The non-centered form of a group whose elements are coupled. Warm-up does not fit it."""

    layer: Conditional

    @classmethod
    def of(cls, group: Group) -> Self:
        field = Field((replace(group, effect=None),), group.layout)
        # An improper prior is made proper by a standard normal's worth of precision in all.
        likelihood = Likelihood.flat(field, 0, 0).standard(group.intrinsic / group.size)
        return cls(Conditional(field, (), (), (), likelihood))

    @property
    def field(self) -> Field:
        return self.layer.field

    def __repr__(self) -> str:
        return repr(self.layer).replace("Conditional", "Whiten", 1)

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        return self.layer.forward(values, data)

    def inverse(self, values: Values, data: Any) -> Values:
        return self.layer.inverse(values, data)


def _pulled_back(loading: Matrix, matrix: Matrix, v: Array) -> tuple[Matrix, Array]:
    """A'^-1 times a matrix and a vector. What A all but removes is left out."""
    gram = loading @ loading.T
    ridge = _NEGLIGIBLE * float_limits().eps * gram.diagonal.max()
    gram += Band({0: jnp.full_like(v, ridge)})
    if isinstance(gram, Band):
        inverse = Band({0: 1 / gram.diagonal}) @ loading
        return inverse @ matrix, inverse @ v
    columns = jax.vmap(solve, (None, 1), 1)(gram, (loading @ matrix).entries)
    return Blocks(columns), solve(gram, loading @ v)
