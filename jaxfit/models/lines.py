"""Straight lines with normal, Student-t or mixture noise.

The line alpha + beta x has the angle theta = arctan(beta) and the perpendicular intercept
alpha_p = alpha cos(theta). A prior that is uniform in those two favours no direction.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxfit import _inputs
from jaxfit.bijectors import Angle, Bijector, Compose, Supports, Values, renamed
from jaxfit.densities import half_normal, inverse_gamma, mixture, student_t
from jaxfit.model import Model
from jaxfit.supports import Interval, Positive, Real

_REACH = 0.5  # How far from the origin a line may pass.


def _line(p: Values, data: Any) -> Values:
    line, _ = Angle().forward({"theta": p["theta"], "alpha_p": p["alpha_p"]}, data)
    return line


def _residual(p: Values, data: Any) -> Array:
    line = _line(p, data)
    return data["y"] - line["alpha"] - line["beta"] * data["x"]


@dataclass(frozen=True)
class Slope(Bijector):
    """Samples a line by its slope and intercept, under the same prior as by its angle.

    That prior bounds the intercept by _REACH sqrt(1 + beta^2). A tanh keeps it inside, and is
    close to the identity away from the bound.
    """

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        values = Angle().inverse(values, data)
        free = values["alpha_p"] / _REACH
        log_det = 3 * jnp.log(jnp.cos(values["theta"])) - 2 * jnp.log(jnp.cosh(free))
        return values | {"alpha_p": _REACH * jnp.tanh(free)}, log_det

    def inverse(self, values: Values, data: Any) -> Values:
        free = _REACH * jnp.arctanh(values["alpha_p"] / _REACH)
        return Angle().forward(values | {"alpha_p": free}, data)[0]

    def domain(self, supports: Supports) -> Supports:
        return renamed(supports, theta=("beta", Real()), alpha_p=("alpha", Real()))


def _validate(data: Any) -> Any:
    points = _inputs.columns(x=data["x"], y=data["y"], y_err=data["y_err"])
    _inputs.require("y_err", points["y_err"], points["y_err"] > 0, "must be positive")
    return points


def _model(
    noise: str,
    params: Supports,
    log_prior: Callable[[Values], ArrayLike],
    log_likelihood: Callable[[Values, Any], Array],
    derived: Callable[[Values, Any], Values] = _line,
) -> Model:
    line = {"theta": Interval(-math.pi / 2, math.pi / 2), "alpha_p": Interval(-_REACH, _REACH)}
    return Model(
        line | params,
        lambda p, data: log_prior(p) - math.log(math.pi * 2 * _REACH),
        log_likelihood,
        derived=derived,
        validate=_validate,
        parametrizations={"angle": Compose(), "slope": Slope()},
        observed=["y"],
        dims={key: ["point"] for key in ("x", "y", "y_err", "p_outlier")},
        name=f"line_{noise}",
    )


def _on_line(p: Values, data: Any) -> Array:
    return norm.logpdf(_residual(p, data), 0.0, data["y_err"])


def _in_background(p: Values, data: Any) -> Array:
    return norm.logpdf(data["y"], p["bg_mean"], jnp.sqrt(data["y_err"] ** 2 + p["bg_sigma"] ** 2))


def _with_outlier_probability(p: Values, data: Any) -> Values:
    log_odds = jax.scipy.special.logit(p["q"]) + _in_background(p, data) - _on_line(p, data)
    return _line(p, data) | {"p_outlier": jax.nn.sigmoid(log_odds)}


NORMAL = _model("normal", {}, lambda p: 0.0, _on_line)

STUDENT_T = _model(
    "student_t",
    {"nu": Positive()},
    lambda p: inverse_gamma(p["nu"], 1.0, 1.0),
    lambda p, data: student_t(_residual(p, data), p["nu"], 0.0, data["y_err"]),
)

MIXTURE = _model(
    "mixture",
    {"q": Interval(0.0, 1.0), "bg_mean": Real(), "bg_sigma": Positive()},
    lambda p: norm.logpdf(p["bg_mean"]) + half_normal(p["bg_sigma"], 3.0),
    lambda p, data: mixture(p["q"], _in_background(p, data), _on_line(p, data)),
    _with_outlier_probability,
)
