"""Straight lines with normal, Student-t or mixture noise.

The line alpha + beta x has the angle theta = arctan(beta) and the perpendicular intercept
alpha_p = alpha cos(theta). A prior that is uniform in those two favours no direction. The
likelihood is computed in the frame.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jaxfit._engine import inputs
from jaxfit.core import priors
from jaxfit.core.bijectors import Compose, Supports, Values
from jaxfit.core.model import Model
from jaxfit.core.priors import POSITIVE, REAL, UNIT
from jaxfit.densities import mixture, normal_mixture, student_t
from jaxfit.models.lines.frame import EVERY_ANGLE, coordinates, framed, in_frame, is_far, is_fill
from jaxfit.models.lines.guess import guess
from jaxfit.models.lines.slope import Slope
from jaxfit.models.lines.zoom import zoom

RANGES = {"theta": EVERY_ANGLE, "q": UNIT} | dict.fromkeys(
    ["sigma", "nu", "bg_sigma", "x_sigma"], POSITIVE
)
_ORDER = "theta beta alpha_p alpha sigma nu q bg_mean bg_sigma x_mean x_sigma"


def _params(data: Any) -> Supports:
    """Whichever parameters have a prior."""
    x, y = data["x_frame"], data["y_frame"]
    frames = {"beta": (0.0, y[1] / x[1]), "alpha": y, "x_mean": x, "x_sigma": x}
    frames |= dict.fromkeys(["sigma", "bg_mean", "bg_sigma"], y)
    supports = {
        name: prior.support(RANGES.get(name, REAL), frame=frames.get(name, (None, None)))
        for name in _ORDER.split()
        if (prior := data["priors"].get(name))
    }
    return zoom(supports, data) if "rough_line" in data else supports


def _line(p: Values, data: Any) -> Values:
    return coordinates(*in_frame(p, data), data) | p


class Moments(NamedTuple):
    """Of each y given its measured x, in the frame."""

    mean: Array
    variance: Array


def _x_variance(p: Values, data: Any) -> Array:
    return (p["x_sigma"] ** 2 + data["x_err"] ** 2) / data["x_frame"][1] ** 2


def _own_variance(p: Values, data: Any) -> Array:
    """From a point's error in y and the intrinsic scatter."""
    sy = data["y_frame"][1]
    return (data.get("y_err", data.get("y_floor")) / sy) ** 2 + (p.get("sigma", 0.0) / sy) ** 2


def on_line(p: Values, data: Any) -> Moments:
    """With errors in x, the true x ~ Normal(x_mean, x_sigma) is integrated out (Kelly 2007)."""
    (intercept, slope), x = in_frame(p, data), framed(data, "x")
    mean, variance = intercept + slope * x, _own_variance(p, data)
    if "x_err" not in data:
        return Moments(mean, variance)
    x_err = data["x_err"] / data["x_frame"][1]
    shared = data["rho"] * data["y_err"] / data["y_frame"][1] if "rho" in data else 0.0
    pull = jnp.where(is_far(data, "x"), 0, x_err / _x_variance(p, data))
    leak = slope * x_err - shared
    return Moments(
        mean - leak * pull * (x - framed(data, "x", p["x_mean"])),
        variance + leak**2 * (1 - pull * x_err) - shared**2,
    )


def _background(p: Values, data: Any) -> Moments:
    variance = _own_variance(p, data) + (p["bg_sigma"] / data["y_frame"][1]) ** 2
    return Moments(framed(data, "y", p["bg_mean"]), variance)


def _log_prior(p: Values, data: Any) -> Array:
    """The measured x count here, so that the likelihood is always that of y given x."""
    total = priors.log_prior(p, data)
    if "x_err" in data:
        centre, spread = framed(data, "x", p["x_mean"]), jnp.sqrt(_x_variance(p, data))
        terms = norm.logpdf(framed(data, "x"), centre, spread) - jnp.log(data["x_frame"][1])
        total += jnp.where(is_far(data, "x"), 0, terms).sum()
    return total


def _normal(y: Array, moments: Moments) -> Array:
    mean, variance = moments
    return -((y - mean) ** 2 * (1 / variance) + jnp.log(2 * math.pi * variance)) / 2


def _student_t(p: Values, data: Any, y: Array) -> Array:
    mean, variance = on_line(p, data)
    return student_t(y, p["nu"], mean, jnp.sqrt(variance))


def _mixture(p: Values, data: Any, y: Array) -> Array:
    return normal_mixture(y, p["q"], _background(p, data), on_line(p, data))


def _stray(data: Any, y: Array) -> Array | None:
    """A density of y that is nearly uniform in its logarithm, for far points, if there are any.

    A far point follows it with probability 1/2, and a repeated one for certain. Otherwise a fill
    value would stretch the background or the tails until they no longer fitted ordinary outliers.
    """
    if not {"x_reach", "y_reach"} & data.keys():
        return None
    magnitude = jnp.log1p(jnp.abs(y))
    density = -math.log(2) - magnitude - 2 * jnp.log1p(magnitude)
    return jnp.where(is_far(data, "x") | is_far(data, "y"), density, -jnp.inf)


def _log_likelihood(density: Any, p: Values, data: Any) -> Array:
    y = framed(data, "y")
    terms = density(p, data, y)
    if (stray := _stray(data, y)) is not None:
        terms = jnp.where(stray > -jnp.inf, mixture(0.5, terms, stray), terms)
        terms = jnp.where(is_fill(data), stray, terms)
    return terms - jnp.log(data["y_frame"][1])


def _with_outlier_probability(p: Values, data: Any) -> Values:
    y = framed(data, "y")
    off = _normal(y, _background(p, data))
    if (stray := _stray(data, y)) is not None:
        off = jnp.logaddexp(off, stray - jnp.log(p["q"]))
    log_odds = jax.scipy.special.logit(p["q"]) + off - _normal(y, on_line(p, data))
    log_odds = jnp.where(is_fill(data), jnp.inf, log_odds)
    return _line(p, data) | {"p_outlier": jax.nn.sigmoid(log_odds)}


def _predict(p: Values, data: Any, key: Array, x: Any = None, y_err: Any = None) -> Values:
    """The line and a new measurement: of each point again, or at the exact values `x`."""
    if x is not None or y_err is not None:
        typical = np.median(data.get("y_err", data.get("y_floor")))
        new = inputs.columns(
            x=data["x"] if x is None else x, y_err=typical if y_err is None else y_err
        )
        inputs.require("y_err", new["y_err"], new["y_err"] >= 0, "must not be negative")
        data = (data if x is None else {k: data[k] for k in ("x_frame", "y_frame")}) | new
    (mean, variance), shape, keys = on_line(p, data), data["x"].shape, jax.random.split(key)
    if "q" in p:
        outlier, other = jax.random.bernoulli(keys[0], p["q"], shape), _background(p, data)
        mean = jnp.where(outlier, other.mean, mean)
        variance = jnp.where(outlier, other.variance, variance)
    noise = (
        jax.random.t(keys[1], p["nu"], shape) if "nu" in p else jax.random.normal(keys[1], shape)
    )
    (intercept, slope), (y0, sy) = in_frame(p, data), data["y_frame"]
    line = intercept + slope * framed(data, "x")
    return {"line": y0 + sy * line, "y": y0 + sy * (mean + jnp.sqrt(variance) * noise)}


def validate(data: Any) -> Any:
    named = {key: data[key] for key in ("x", "y", "y_err", "x_err", "rho") if key in data}
    points = inputs.columns(**named)
    rules = {
        "y_err": (lambda v: v > 0, "must be positive"),
        "x_err": (lambda v: v >= 0, "must not be negative"),
        "rho": (lambda v: abs(v) < 1, "must lie strictly between -1 and 1"),
    }
    for name, (ok, rule) in rules.items():
        if name in points:
            inputs.require(name, points[name], ok(points[name]), rule)
    return data | points


def _model(noise: str, density: Any, guess: Any = None, derived: Any = _line) -> Model:
    return Model(
        _params,
        _log_prior,
        lambda p, data: _log_likelihood(density, p, data),
        derived=derived,
        predict=_predict,
        guess=guess,
        validate=validate,
        parametrizations={"angle": Compose(), "slope": Slope()},
        observed=["y"],
        dims={key: ["point"] for key in ("x", "y", "y_err", "x_err", "rho", "p_outlier", "line")},
        name=f"line_{noise}",
    )


MODELS = {
    "normal": _model("normal", lambda p, data, y: _normal(y, on_line(p, data))),
    "student_t": _model("student_t", _student_t, guess=guess),
    "mixture": _model("mixture", _mixture, guess=guess, derived=_with_outlier_probability),
}
