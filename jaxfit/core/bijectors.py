"""Explicit invertible maps from the sampler's coordinates to a model's parameters."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs
from jaxfit._engine.pytree import Pytree
from jaxfit.core.supports import Interval, Real, Support

Values = dict[str, Array]
Supports = dict[str, Support]
Term = str | ArrayLike | Callable[[Values, Any], ArrayLike]


class Bijector(Pytree, abc.ABC):
    """An invertible map from dict to dict. It may read keys that it leaves alone.

    Subclasses are pytrees, with floats and arrays traced. Test yours with `jaxfit.check`.

    Example:
        @dataclass(frozen=True)
        class Sinh(jaxfit.Bijector):
            name: str

            def forward(self, values, data):
                z = values[self.name]
                return values | {self.name: jnp.sinh(z)}, jnp.sum(jnp.log(jnp.cosh(z)))

            def inverse(self, values, data):
                return values | {self.name: jnp.arcsinh(values[self.name])}
    """

    @abc.abstractmethod
    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        """Maps towards the model's parameters. Also returns log |det| of that map's Jacobian."""

    @abc.abstractmethod
    def inverse(self, values: Values, data: Any) -> Values:
        """Maps back, towards the sampler's coordinates."""

    def domain(self, supports: Supports) -> Supports:
        """The names and supports of `forward`'s inputs, given those of its outputs."""
        return supports


def require_real(owner: str, name: str, supports: Supports, advice: str = "") -> Support:
    """The support of `name`, which a map onto the whole real line may be applied to."""
    inputs.choice(f"parameter in {owner}:", name, supports)
    if not isinstance(supports[name], Real):
        kind = type(supports[name]).__name__
        raise ValueError(
            f"{owner} needs a Real parameter, but {name!r} is {kind}. {advice}".strip()
        )
    return supports[name]


def renamed(supports: Supports, **new: tuple[str, Support]) -> Supports:
    """`supports` in the same order, with each `old=(name, support)` replaced."""
    result = dict(new.get(name, (name, support)) for name, support in supports.items())
    if len(result) < len(supports):
        raise ValueError(f"The model already has a parameter among {[n for n, _ in new.values()]}.")
    return result


@dataclass(frozen=True, eq=False, init=False)
class Compose(Bijector):
    """Applies bijectors in order, from the sampler's side to the model's."""

    parts: tuple[Bijector, ...]

    def __init__(self, *parts: Bijector) -> None:
        vars(self)["parts"] = tuple(
            inner for part in parts for inner in (part.parts if type(part) is Compose else [part])
        )

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self.parts))})"

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        total: ArrayLike = 0.0
        for part in self.parts:
            values, log_det = part.forward(dict(values), data)
            total = total + jnp.sum(log_det)
        return values, total

    def inverse(self, values: Values, data: Any) -> Values:
        for part in reversed(self.parts):
            values = part.inverse(dict(values), data)
        return values

    def domain(self, supports: Supports) -> Supports:
        for part in reversed(self.parts):
            supports = part.domain(dict(supports))
        return supports


@dataclass(frozen=True, eq=False)
class Constrain(Bijector):
    """Maps real numbers into each parameter's support."""

    supports: Supports

    def __repr__(self) -> str:
        kinds = {name: type(support).__name__ for name, support in self.supports.items()}
        return f"Constrain({', '.join(f'{n}: {k}' for n, k in kinds.items() if k != 'Real')})"

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        params: Values = {}
        total: ArrayLike = 0.0
        for name, u in values.items():
            params[name], log_det = (support := self.supports[name]).constrain(u)
            if (shape := jnp.shape(params[name])) != support.shape:
                raise ValueError(
                    f"{type(support).__name__}.constrain must return the shape {support.shape} "
                    f"for {name!r}, but returns {shape}. It is given its free_shape, {u.shape}."
                )
            total = total + (jnp.sum(log_det) if jnp.ndim(log_det) else log_det)
        return params, total

    def inverse(self, values: Values, data: Any) -> Values:
        return {name: self.supports[name].unconstrain(x) for name, x in values.items()}

    def domain(self, supports: Supports) -> Supports:
        return {name: Real.behind(support) for name, support in supports.items()}


@dataclass(frozen=True, eq=False)
class Angle(Bijector):
    """Samples a line by its angle and its signed distance from the origin.

    slope = tan(angle) and intercept = distance / cos(angle).
    """

    intercept: str = "alpha"
    slope: str = "beta"
    distance: str = "alpha_p"
    angle: str = "theta"

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        rest = dict(values)
        slope, distance = jnp.tan(rest.pop(self.angle)), rest.pop(self.distance)
        secant = jnp.sqrt(1 + slope**2)
        line = {self.intercept: distance * secant, self.slope: slope}
        return rest | line, 3 * jnp.sum(jnp.log(secant))

    def inverse(self, values: Values, data: Any) -> Values:
        rest = dict(values)
        slope, intercept = rest.pop(self.slope), rest.pop(self.intercept)
        distance = intercept / jnp.sqrt(1 + slope**2)
        return rest | {self.angle: jnp.arctan(slope), self.distance: distance}

    def domain(self, supports: Supports) -> Supports:
        shape = require_real("Angle", self.slope, supports).shape
        if require_real("Angle", self.intercept, supports).shape != shape:
            raise ValueError(f"Angle needs {self.intercept!r} and {self.slope!r} in one shape.")
        angle = (self.angle, Interval(-math.pi / 2, math.pi / 2, shape))
        return renamed(
            supports, **{self.slope: angle, self.intercept: (self.distance, Real(shape))}
        )


def evaluate(term: Term, values: Values, data: Any) -> Array:
    """The value of a parameter's name, a number or a function."""
    if isinstance(term, str):
        return values[term]
    return jnp.asarray(term(values, data) if callable(term) else term)


def _describe(term: Any) -> str:
    if isinstance(term, str):
        return repr(term)
    if callable(term):
        return f"<{getattr(getattr(term, 'func', term), '__name__', 'function')}>"
    return np.array2string(np.asarray(term), precision=2, threshold=8, separator=", ")


@dataclass(frozen=True, eq=False)
class NonCentered(Bijector):
    """Samples `name` as a standardised residual: name = loc + scale * z.

    With a centering weight w, name = loc + scale^(1 - w) (z - w loc), so that z has the prior
    mean w loc and scale scale^w (Gorinova, Moore and Hoffman 2020).

    Args:
        name: A `Real` parameter.
        loc: A parameter's name, a number, or a function of `(params, data)`.
        scale: Likewise. Neither may depend on `name` itself.
        centering: One weight or one for each element, from 0 (non-centered) to 1 (centered).
            The default is non-centered, at no cost for the weights.
    """

    name: str
    loc: Term = 0.0
    scale: Term = 1.0
    centering: ArrayLike | None = None

    def __post_init__(self) -> None:
        for field in ("loc", "scale", "centering"):
            if isinstance(value := getattr(self, field), int | list | tuple):
                vars(self)[field] = np.asarray(value, float)

    def __repr__(self) -> str:
        terms = {"loc": self.loc, "scale": self.scale, "centering": self.centering}
        listed = ", ".join(f"{k}={_describe(v)}" for k, v in terms.items() if v is not None)
        return f"NonCentered({self.name!r}, {listed})"

    def _affine(self, values: Values, data: Any) -> tuple[Array, Array, Array]:
        """`(loc, origin, factor)` such that name = loc + factor (z - origin)."""
        others = {name: value for name, value in values.items() if name != self.name}
        loc, scale = evaluate(self.loc, others, data), evaluate(self.scale, others, data)
        if self.centering is None:
            return loc, jnp.zeros(()), scale
        return loc, loc * self.centering, jnp.exp((1 - self.centering) * jnp.log(scale))

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        loc, origin, factor = self._affine(values, data)
        z = values[self.name]
        log_det = jnp.sum(jnp.log(jnp.abs(factor))) * (z.size // factor.size)
        return values | {self.name: loc + factor * (z - origin)}, log_det

    def inverse(self, values: Values, data: Any) -> Values:
        loc, origin, factor = self._affine(values, data)
        return values | {self.name: origin + (values[self.name] - loc) / factor}

    def domain(self, supports: Supports) -> Supports:
        advice = 'The "noncentered" and "auto" parametrizations do it on the unconstrained scale.'
        shape = require_real("NonCentered", self.name, supports, advice).shape
        for term in (self.loc, self.scale):
            if isinstance(term, str):
                inputs.choice("loc or scale", term, [n for n in supports if n != self.name])
        if self.centering is not None:
            weights = np.asarray(self.centering)
            if weights.shape not in {(), shape}:
                raise ValueError(f"centering must be one weight or have shape {shape}.")
            inputs.require("centering", weights, (weights >= 0) & (weights <= 1), "must be 0 to 1")
        return supports | {self.name: Real(shape)}
