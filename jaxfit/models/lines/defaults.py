"""Lines for a user's own data: priors that follow its location and scale."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit import _inputs
from jaxfit.models.lines.model import MODELS, RANGES, validate
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.priors import read

_REACH = 5.0  # How far from the data's centre a line may pass, in standard deviations.


def _default_priors(noise: str, centre: float, spread: float) -> dict[str, Any]:
    """Outliers are at most half of the points, or else the background could replace the line.

    Their spread keeps away from zero, where the background would close in on a single point.
    """
    line = {"theta": ("uniform", *RANGES["theta"]), "alpha_p": ("uniform", -_REACH, _REACH)}
    mixture = {
        "q": ("uniform", 0, 0.5),
        "bg_mean": ("normal", centre, spread),
        "bg_sigma": ("log_normal", np.log(spread), 0.75),
    }
    own: dict[str, Any] = {"normal": {}, "student_t": {"nu": ("inverse_gamma", 1, 1)}}
    return line | own.get(noise, mixture)


def _floor(x: np.ndarray, y: np.ndarray) -> float:
    """A hundredth of the least median residual of lines through pairs of standardised points.

    Points without errors get this one. Otherwise a few of them that rounding has put exactly on a
    line would have infinite likelihood at zero scatter.
    """
    x, y = (values[:: len(values) // 500 + 1] for values in (x, y))
    first, second = np.random.default_rng(0).integers(len(x), size=(2, 200, 1))
    with np.errstate(all="ignore"):
        slope = (y[first] - y[second]) / (x[first] - x[second])
        residual = np.median(np.abs(y - y[first] - slope * (x - x[first])), axis=1)
    return max(0.01 * residual.min(initial=1.0, where=np.isfinite(residual)), 1e-7)


def line(
    x: Any,
    y: Any,
    y_err: Any = None,
    noise: str = "mixture",
    *,
    x_err: Any = None,
    rho: Any = None,
    scatter: bool = True,
    priors: Mapping[str, Any] | None = None,
    parametrization: Parametrization = "auto",
) -> Posterior:
    """The line y = alpha + beta x. Shifting or rescaling an axis changes nothing but the units.

    Args:
        x: The points' positions.
        y: Their values.
        y_err: Standard errors of y: one for each point, or one for all.
        noise: "normal", "student_t", or "mixture" for a line and a background of outliers.
        x_err: Standard errors of x.
        rho: The correlation between a point's two errors.
        scatter: Whether points also scatter about the line by an unknown `sigma`.
        priors: By parameter, such as `{"sigma": ("half_normal", 0.5)}`. A prior for `beta` takes
            the place of `theta`'s, and one for `alpha` that of `alpha_p`'s.
        parametrization: "auto", "angle" or "slope".
    """
    _inputs.choice("noise", noise, MODELS)
    if y_err is None and not scatter:
        raise ValueError("Without scatter a line needs y_err.")
    if rho is not None and (x_err is None or y_err is None):
        raise ValueError("rho is the correlation between two errors: give x_err and y_err too.")
    errors = {"y_err": y_err, "x_err": x_err, "rho": rho}
    data = validate({"x": x, "y": y} | {k: v for k, v in errors.items() if v is not None})
    x, y = data["x"], data["y"]
    if np.ptp(x) == 0:
        raise ValueError(f"A line needs two different values of x, but every x is {x[0]}.")
    if y_err is None and np.ptp(y) == 0:
        raise ValueError(f"Every y is {y[0]}, which leaves the scatter no scale. Give y_err.")
    x0, sx, y0, sy = x.mean(), x.std(), y.mean(), max(y.std(), np.median(data.get("y_err", 0)))
    if y_err is None:
        data["y_floor"] = sy * _floor((x - x0) / sx, (y - y0) / sy)

    defaults = _default_priors(noise, y0, sy)
    if scatter:
        defaults["sigma"] = "half_normal", sy
    if x_err is not None:
        defaults |= {"x_mean": ("normal", x0, 3 * sx), "x_sigma": ("half_normal", 3 * sx)}
    for name, instead_of in {"beta": "theta", "alpha": "alpha_p"}.items():
        if isinstance(priors, Mapping) and name in priors:
            defaults[name] = defaults.pop(instead_of)
    data |= {"x_frame": [x0, sx], "y_frame": [y0, sy], "priors": read(defaults, priors, RANGES)}
    return Posterior(MODELS[noise], data, parametrization)
