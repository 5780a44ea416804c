"""The priors of the bundled models, as data: a family's name and its numbers."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from jaxfit import densities
from jaxfit._engine import inputs
from jaxfit.core.bijectors import Values
from jaxfit.core.supports import Interval, Positive, Real, Shape, Support

Range = tuple[float, float]
REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)


class _Family(NamedTuple):
    arguments: str  # All but `loc`, `low` and `high` must be positive.
    range: Range
    logpdf: Callable[..., Array]


_FAMILIES = {
    "normal": _Family("loc, scale", REAL, stats.norm.logpdf),
    "student_t": _Family("nu, loc, scale", REAL, densities.student_t),
    "uniform": _Family("low, high", REAL, lambda x, a, b: jnp.full_like(x, -jnp.log(b - a))),
    "half_normal": _Family("scale", POSITIVE, densities.half_normal),
    "half_cauchy": _Family("scale", POSITIVE, densities.half_cauchy),
    "exponential": _Family("scale", POSITIVE, lambda x, scale: stats.expon.logpdf(x, 0, scale)),
    "log_normal": _Family("loc, scale", POSITIVE, densities.log_normal),
    "gamma": _Family("shape, rate", POSITIVE, lambda x, a, b: stats.gamma.logpdf(x, a, 0, 1 / b)),
    "inverse_gamma": _Family("shape, scale", POSITIVE, densities.inverse_gamma),
    "beta": _Family("a, b", UNIT, stats.beta.logpdf),
}


class Prior(NamedTuple):
    """Such as ("normal", [0, 3]). Other numbers compile nothing, and another family does."""

    family: str
    args: Any

    def logpdf(self, x: Array) -> Array:
        return jnp.sum(_FAMILIES[self.family].logpdf(x, *self.args))

    def within(self, natural: Range) -> Range:
        """Where the prior has mass, cut to the values that a parameter can take."""
        low, high = self.args if self.family == "uniform" else _FAMILIES[self.family].range
        return max(low, natural[0]), min(high, natural[1])

    def support(self, natural: Range, shape: Shape = (), frame: Any = (None, None)) -> Support:
        """`frame` is the parameter's rough location and scale."""
        low, high = self.within(natural)
        if math.isfinite(high):
            return Interval(low, high, shape)
        return Positive(shape, scale=frame[1]) if low == 0 else Real(shape, *frame)

    def written(self) -> list[Any]:
        """The form that users give, and that a fit records."""
        return [self.family, *np.asarray(self.args).tolist()]


def _read(name: str, written: Any, natural: Range, default: Any) -> Prior:
    if not (isinstance(written, tuple | list) and written and isinstance(written[0], str)):
        raise ValueError(
            f'The prior of {name} must be a family and its numbers, such as ("normal", 0, 1), '
            f"not {written!r}."
        )
    inputs.choice(f"family for the prior of {name}:", written[0], _FAMILIES)
    arguments = _FAMILIES[written[0]].arguments
    prior = Prior(written[0], inputs.array(f"The prior of {name}", written[1:]).astype(float))
    if prior.args.shape[:1] != (len(arguments.split()),):
        raise ValueError(f"The prior of {name} must be given as {prior.family}({arguments}).")
    if prior.args.ndim > 1 and (
        prior.args.shape[1:] != np.shape(default[-1]) or prior.family == "uniform"
    ):
        raise ValueError(f"The prior of {name} takes single numbers here.")
    for argument, value in zip(arguments.split(", "), prior.args, strict=True):
        signed = argument in {"loc", "low", "high"}
        rule = "must be finite" if signed else "must be positive"
        ok = np.isfinite(value) & (signed | (value > 0))
        inputs.require(f"In the prior of {name}, {argument}", value, ok, rule)
    low, high = prior.within(natural)
    if low >= high:
        raise ValueError(f"The prior of {name} has no mass between {natural[0]} and {natural[1]}.")
    return prior


def read(
    defaults: Mapping[str, Any], given: Mapping[str, Any] | None, ranges: Mapping[str, Range]
) -> dict[str, Prior]:
    """The defaults, with a user's priors in place of some. A range is real unless listed."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"priors must be a dict by parameter, not {given!r}.")
    for name in given or ():
        inputs.choice("parameter in priors:", name, defaults)
    return {
        n: _read(n, p, ranges.get(n, REAL), defaults[n])
        for n, p in {**defaults, **(given or {})}.items()
    }


def log_prior(p: Values, data: Any) -> Array:
    """The sum of the independent priors in `data["priors"]`."""
    return sum((prior.logpdf(p[name]) for name, prior in data["priors"].items()), jnp.zeros(()))
