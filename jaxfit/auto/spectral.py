"""The conditional map of a dense field, without a factorisation for each gradient.

A spline, a spatial field or a Gaussian process of known range has Q = sum_k q_k R_k and A = s A0,
where only the numbers q and s follow its parents. One basis V makes two such matrices diagonal at
once, and a third nearly so. The map is then elementwise between two fixed matrices.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine.config import float_limits
from jaxfit._engine.linalg import power
from jaxfit.auto.conditional import Conditional, Statistics
from jaxfit.auto.groups import Group
from jaxfit.auto.layer import Evidence, gather
from jaxfit.auto.layout import Product
from jaxfit.auto.likelihood import Likelihood, Observations
from jaxfit.auto.matrices import Band
from jaxfit.auto.probes import Site, random_values
from jaxfit.core.bijectors import Values

_MOST_TERMS = 3  # Of Q.
_RADII = 1, 1, 1, 2, 4, 6  # Of the parents at which that is tested. A kernel's range must show.
_RANK_POWER = 0.6  # A term counts if it shows in this share of the digits.
_RIDGE = 1e-12  # On a matrix whose diagonal is 1.


class Terms(NamedTuple):
    """The fixed matrices.

    Attributes:
        precisions: R, with a leading axis.
        loading: A0, or its diagonal.
        readers, gauge: They give q and s from the products of Q and A with the field's probe.
    """

    precisions: Any
    loading: Any
    readers: Any
    gauge: Any

    def load(self, x: Any, *, transposed: bool = False) -> Any:
        """A0 times some columns."""
        if self.loading.ndim == 1:
            return self.loading[:, None] * x
        return (self.loading.T if transposed else self.loading) @ x


class Basis(NamedTuple):
    """The fitted matrices.

    Attributes:
        vectors, inverse: V, whose determinant is 1 or -1, and its inverse.
        prior, data: The diagonals of V'R V and of V'A0' Lambda A0 V.
        transfer: The inverse of (A0 V)', which takes a gradient to the effects.
    """

    vectors: Any
    inverse: Any
    prior: Any
    data: Any
    transfer: Any


def _matrix(likelihood: Likelihood) -> np.ndarray:
    precision = likelihood.precision[..., 0]
    return precision if likelihood.is_full else np.diag(precision)


def _main_change(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The first principal component of some weighted sums of matrices, whose mean is the identity.

    Each sum counts relative to its own trace, so that no far one decides. If none differs, it is
    the last matrix.
    """
    means = np.trace(parts, axis1=1, axis2=2) / parts.shape[1]
    shapes = parts - np.multiply.outer(means, np.eye(parts.shape[1]))
    relative = weights / (weights @ means)[:, None]
    moments = relative.T @ relative @ np.tensordot(shapes, shapes, ([1, 2], [1, 2]))
    moments[-1, -1] += _RIDGE * parts.shape[1] ** 2
    values, directions = np.linalg.eig(moments)
    return np.tensordot(directions[:, values.real.argmax()].real, parts, 1)


def _basis(terms: Terms, likelihood: Likelihood, weights: np.ndarray) -> Basis:
    """The one that is exact along the direction in which some draws' precisions vary most.

    Args:
        weights: For each draw, q and then the factor on A0' Lambda A0.
    """
    half = terms.load(_matrix(likelihood), transposed=True)
    matrices = np.stack([*terms.precisions, terms.load(half.T, transposed=True)])
    typical = np.tensordot(weights.mean(0), matrices, 1)
    unit = np.diag(typical) ** -0.5
    white = unit[:, None] * power(typical * np.outer(unit, unit) + _RIDGE * np.eye(len(unit)), -0.5)
    vectors = white @ np.linalg.eigh(_main_change(white.T @ matrices @ white, weights))[1]
    vectors = vectors * np.exp(-np.linalg.slogdet(vectors)[1] / len(unit))
    *prior, data = np.sum(vectors * (matrices @ vectors), 1)
    transfer = np.linalg.pinv(terms.load(vectors).T)
    return Basis(vectors, np.linalg.inv(vectors), np.array(prior), data.clip(0), transfer)


def _products(group: Group, data: Any) -> tuple[list[Site], np.ndarray, np.ndarray]:
    """The group at several values of its parents, and there Q and A times one vector."""
    sites = [Site(group, data, values) for values in random_values(group.base, _RADII)]
    probes = [site.probe(sites[0].random) for site in sites]
    return sites, np.array([p.precision for p in probes]), np.array([p.loading for p in probes])


def _rank(products: np.ndarray) -> int:
    with np.errstate(all="ignore"):
        rows = products / np.linalg.norm(products, axis=1, keepdims=True)
    if not np.isfinite(rows).all():
        return len(rows)
    return int(np.linalg.matrix_rank(rows, rtol=float_limits().eps ** _RANK_POWER))


def has_few_terms(group: Group, data: Any) -> bool:
    _, q, a = _products(group, data)
    return _rank(q) <= _MOST_TERMS and _rank(a) == 1


def _dense(product: Product, size: int, diagonal: bool) -> np.ndarray:
    return product(np.ones(size)) if diagonal else np.stack(list(map(product, np.eye(size))), 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Spectral(Conditional):
    """Samples x = V (m + z / sqrt(p)), with p = diag V'(Q + A' Lambda A) V."""

    terms: Terms
    basis: Basis

    @classmethod
    def of(cls, layer: Conditional, data: Any) -> Self | None:
        """The cheaper form of a layer, if it has one."""
        field, (group, *_), size = layer.field, layer.field.groups, layer.field.size
        if field.layout.length < size or not has_few_terms(group, data):
            return None
        sites, q, a = _products(group, data)
        count, probe = _rank(q), sites[0].random
        found = [_dense(site.precision, size, group.independent) for site in sites[:count]]
        terms = Terms(
            np.array([np.diag(x) if x.ndim == 1 else x for x in found]),
            _dense(sites[0].loading, size, group.effect is None or group.effect.diagonal),
            np.linalg.pinv(q[:count].T),
            a[0] / (a[0] @ a[0]),
        )
        basis = _basis(terms, layer.likelihood, np.r_[1, np.zeros(count - 1), 1][None])
        probed = replace(layer, field=replace(field, probe=probe))
        return cls(**vars(probed), terms=terms, basis=basis)

    def _gaussian(self, values: Values, data: Any) -> tuple[Array, Array, Array, Array, Any]:
        """The mean and the variances in the basis, and then q, s and the reading."""
        reading = q, h, loading, offset, _ = self.field.read(values, data)
        q = self.terms.readers @ q.diagonal[:, 0]
        s = jnp.ones(()) if loading is None else self.terms.gauge @ loading.diagonal[:, 0]
        precision, b = self._data(values, data)
        b = b if offset is None else b - precision @ offset
        weight = s**2 * self.likelihood.gain.at(gather(values, self.noise), jnp)
        variance = 1 / (jnp.abs(q @ self.basis.prior) + weight * self.basis.data)
        information = (h + s * self.terms.load(b, transposed=True))[:, 0] @ self.basis.vectors
        return variance * information, variance, q, s, reading

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        mean, variance, *_ = self._gaussian(values, data)
        scale = jnp.sqrt(variance)
        x = self.basis.vectors @ (mean + scale * gather(values, self.moved))
        return self.field.with_elements(values, x[:, None]), jnp.sum(jnp.log(scale))

    def inverse(self, values: Values, data: Any) -> Values:
        mean, variance, *_ = self._gaussian(values, data)
        z = (self.basis.inverse @ gather(values, self.moved) - mean) / jnp.sqrt(variance)
        return self.field.with_elements(values, z[:, None])

    def statistics(self, values: Values, data: Any) -> tuple[Statistics, Array, Array]:  # type: ignore[override]
        """Also q and s. The lever still lacks the basis's `transfer`."""
        _, variance, q, s, reading = self._gaussian(values, data)
        x, (vectors, *_, transfer) = self.field.elements(values), self.basis
        prior = reading.information - jnp.tensordot(q, self.terms.precisions @ x, 1)
        spread = jnp.abs(s) * jnp.sqrt(self.terms.load(vectors) ** 2 @ variance)[:, None]
        seen = Observations(
            s * self.terms.load(x) + (0.0 if reading.offset is None else reading.offset),
            -transfer @ (vectors.T @ prior) / s,
            spread,
            self._predictors(values, data),
            gather(values, self.noise),
        )
        own = self._data(values, data)[0].diagonal * spread**2
        lever = Band({0: 1 / (s * jnp.sqrt(variance)[:, None])})
        return Statistics(seen, lever, jnp.minimum(own, 1)), q, s

    def _observations(self, evidence: Evidence) -> Observations:
        (seen, lever, _), *_ = evidence.statistics
        excess = (lever @ evidence.gradients[..., None])[..., 0] @ self.basis.transfer.T
        return seen._replace(gradient=seen.gradient + excess[..., None])

    def fit(self, evidence: Evidence) -> Self:
        fitted, ((seen, *_), q, s) = super().fit(evidence), evidence.statistics
        weights = np.column_stack([q, s**2 * fitted.likelihood.gain.at(seen.noise)])
        return replace(fitted, basis=_basis(self.terms, fitted.likelihood, weights))

    def alternatives(self) -> dict[str, Self]:
        return {"centered": self, "groups alone": self}

    def learned(self, statistics: Any) -> dict[str, Any]:
        return super().learned(statistics[0])
