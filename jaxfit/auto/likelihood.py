"""Fits a Gaussian approximation of a field's likelihood to its gradients, by least squares."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfit.auto.groups import Field
from jaxfit.auto.layer import projector
from jaxfit.auto.matrices import Band, Blocks, Matrix

_DRAWS_PER_PREDICTOR = 3  # Fewer cannot tell the predictors apart, which are then left out.
_GAIN_STEPS, _GAIN_RIDGE, _MOST_GAIN_STEP = 12, 1e-2, 2  # Of the fit of the gain.
_GAIN_TOLERANCE = 0.05  # That fit ends when no draw's gain changes by more than this share.
_WIDE_GAIN, _MOST_SATURATION = 0.5, 0.9  # Saturation shows only if the log gain varies this much.
_RIDGE = 1e-10  # On the couplings within a block, for standardised effects.
_LEAST_UNIT = 1e-4  # They are in no smaller units than this share of the largest in their block.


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


class Observations(NamedTuple):
    """Of some draws. The effects and what goes with them have the axes (draw, element, sequence).

    Attributes:
        gradient: Of all but the field's prior, in its effects.
        spread: Each effect's standard deviation given its parents.
    """

    effects: Any
    gradient: Any
    spread: Any
    predictors: Any
    noise: Any


class Likelihood(NamedTuple):
    """exp(gain (b'a - a' Lambda a / 2)) in the effects a, with b = information + coupling p.

    Attributes:
        precision: Lambda. It has the shape of a where it is diagonal, and else full blocks.
        coupling: To the predictors p, with a leading axis for them.
    """

    precision: Any
    information: Any
    coupling: Any
    gain: Gain

    @classmethod
    def flat(cls, field: Field, predictors: int, noise: int) -> Self:
        shape = field.layout.length, field.size // field.layout.length
        precision = np.zeros((shape[0], *shape) if field.coupled else shape)
        return cls(
            precision, np.zeros(shape), np.zeros((predictors, *shape)), Gain.flat(np.zeros(noise))
        )

    @property
    def is_full(self) -> bool:
        return self.precision.ndim == 3

    @property
    def matrix(self) -> Matrix:
        return Blocks(self.precision) if self.is_full else Band({0: self.precision})

    def standard(self, precision: float = 1.0) -> Self:
        """Independent normals around zero."""
        ones = np.eye(len(self.precision))[..., None] if self.is_full else 1.0
        return self._replace(
            precision=np.zeros_like(self.precision) + precision * ones,
            information=np.zeros_like(self.information),
            coupling=np.zeros_like(self.coupling),
            gain=Gain.flat(self.gain.origin),
        )

    def fitted(self, seen: Observations, differences: Observations | None = None) -> Self:
        """Lambda comes from `differences` between pairs of near points, if there are any."""

        def regress(gain: Gain) -> tuple[Any, np.ndarray]:
            factor = gain.at(seen.noise)
            explain, scores = _explainer(seen.predictors, factor), _scores(seen, gain)
            if differences is None:
                weight = np.sqrt(factor)[:, None, None]
                a, g = (weight * explain(y)[2] for y in (seen.effects, scores))
            else:
                a, g = differences.effects, _scores(differences, gain)
            if self.is_full:
                precision = _blocks(a, g)
                pull = (precision.transpose(2, 0, 1) @ seen.effects.T).T
            else:
                precision = _diagonal(a, g)
                pull = precision * seen.effects
            information, coupling, residual = explain(scores + pull)
            fitted = seen.gradient - factor[:, None, None] * residual
            return type(self)(precision, information, coupling, gain), fitted

        best, fitted = regress(Gain.flat(seen.noise.mean(0)))
        for _ in range(_GAIN_STEPS if seen.noise.size else 0):
            scaled = ((x * seen.spread).reshape(len(x), -1) for x in (fitted, seen.gradient))
            before = best.gain.at(seen.noise)
            best, fitted = regress(best.gain.improved(seen.noise, *scaled))
            if np.allclose(best.gain.at(seen.noise), before, rtol=_GAIN_TOLERANCE, atol=0):
                break
        return best


def _scores(seen: Observations, gain: Gain) -> np.ndarray:
    return seen.gradient / gain.at(seen.noise)[:, None, None]


def _explainer(predictors: np.ndarray, gain: np.ndarray) -> Callable[[np.ndarray], Any]:
    """Gives the intercepts, slopes and residuals of a regression. A draw's weight is its gain."""
    weight, root = gain / gain.sum(), np.sqrt(gain)[:, None]
    centre = weight @ predictors
    shared = (predictors - centre) * (len(gain) > _DRAWS_PER_PREDICTOR * len(centre))
    project = projector(root * shared) * root.T

    def explain(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = np.tensordot(weight, y, 1)
        slopes = np.tensordot(project, y - mean, 1)
        residual = y - mean - np.tensordot(shared, slopes, 1)
        return mean - np.tensordot(centre, slopes, 1), slopes, residual

    return explain


def _diagonal(a: np.ndarray, g: np.ndarray) -> np.ndarray:
    """The precisions, none negative, that best give g = -lambda a."""
    squares = np.einsum("nij,nij->ij", a, a)
    return (-np.einsum("nij,nij->ij", a, g) / (squares + (squares == 0))).clip(0)


def _blocks(a: np.ndarray, g: np.ndarray) -> np.ndarray:
    """The positive semidefinite blocks that best give g = -Lambda a, from the best diagonal.

    The symmetric solution has G Lambda + Lambda G = M + M', with G = a a' and M = -g a'.
    """
    diagonal, unit = _diagonal(a, g), np.sqrt(np.sum(a**2, 0))
    unit = np.maximum(unit, _LEAST_UNIT * unit.max(0)) + (unit.max(0) == 0)
    a, rest = ((x * u).transpose(2, 1, 0) for x, u in ((a, 1 / unit), (-g - diagonal * a, unit)))
    variances, axes = np.linalg.eigh(a @ a.mT)
    moments = axes.mT @ (rest @ a.mT) @ axes
    change = (moments + moments.mT) / (variances[:, None] + variances[..., None] + _RIDGE)
    blocks = np.eye(len(unit)) * (diagonal * unit**2).T[:, None] + axes @ change @ axes.mT

    # Each element is scaled by its own curvature, so that the others' rounding does not swamp it.
    size = np.sqrt(np.abs(np.diagonal(blocks, 0, 1, 2)))
    size = np.where(size > 0, size, 1.0)
    values, axes = np.linalg.eigh(blocks / size[:, None] / size[..., None])
    roots = axes * np.sqrt(values.clip(0))[:, None] * (size / unit.T)[..., None]
    return (roots @ roots.mT).transpose(1, 2, 0)
