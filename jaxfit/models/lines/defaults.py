"""Lines for a user's own data: priors that follow its location and scale."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit.core.priors import read
from jaxfit.models.following import PRECISE, Following
from jaxfit.models.lines.far import Reach
from jaxfit.models.lines.model import MODELS, RANGES, validate
from jaxfit.models.lines.noise import AVERAGE_ROUNDING, WORST_ROUNDING, floor, rough_line
from jaxfit.posterior import Parametrization, Posterior

_REACH = 5.0  # How far from the data's centre a line may pass, in standard deviations.
_SIGNIFICANT = 10  # Errors.
_LARGEST = 1e150  # Its square is still a number.
_FILL_RADII = {"x": 10, "y": 1}  # Only x is repeated by design, as the highest of a few doses is.
_LAST_PLACES = 16  # How many units in the last place floating point may add to a residual.
_ENOUGH = 5  # Points, from which a rough line can be trusted.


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


def _frame(points: dict[str, np.ndarray], robust: bool) -> tuple[dict[str, Any], np.ndarray]:
    """Each axis's centre and spread, and the rows that they come from.

    Far values are left out where they cannot move the line: under robust noise, or with errors as
    large as they are.
    """
    frame: dict[str, Any] = {}
    used = np.ones(len(points["x"]), bool)
    for axis in "xy":
        values, errors = points[axis], points.get("y_err", 0) if axis == "y" else 0
        near = (reach := Reach.of(values)).covers(values)
        if not robust:
            near |= np.abs(values - reach.middle) > _SIGNIFICANT * errors
        elif not near.all():
            frame[f"{axis}_reach"] = list(reach)
            if len(fills := reach.fills(values, _FILL_RADII[axis])):
                frame[f"{axis}_fills"] = fills
        inputs.require(axis, values, ~near | (abs(values) < _LARGEST), f"must be below {_LARGEST}")
        frame[f"{axis}_frame"] = [values[near].mean(), max(values[near].std(), np.median(errors))]
        used &= near
    return frame, used


def _noise(data: dict[str, Any], rows: np.ndarray, robust: bool) -> dict[str, Any]:
    """The floor for points without errors, and a rough line if there is little noise."""
    (x0, sx), (y0, sy), found = data["x_frame"], data["y_frame"], {}
    x, y = (data["x"][rows] - x0) / sx, (data["y"][rows] - y0) / sy
    rough = rough_line(x, y)
    if (error := data.get("y_err")) is None:
        rounding = WORST_ROUNDING if robust else AVERAGE_ROUNDING
        precision = _LAST_PLACES * np.finfo(float).eps * (1 + abs(x0) / sx + abs(y0) / sy)
        error = found["y_floor"] = sy * floor(rough, x, y, rounding, precision)
    noise = max(rough.noise, np.median(error) / sy)
    spread = noise if robust else max(noise, rough.residuals(x, y).max())
    if spread < PRECISE and len(x) >= _ENOUGH:
        found["rough_line"] = [rough.intercept, rough.slope, noise]
    return found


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
    inputs.choice("noise", noise, MODELS)
    if y_err is None and not scatter:
        raise ValueError("Without scatter a line needs y_err.")
    if rho is not None and (x_err is None or y_err is None):
        raise ValueError("rho is the correlation between two errors: give x_err and y_err too.")
    errors = {"y_err": y_err, "x_err": x_err, "rho": rho}
    points = validate({"x": x, "y": y} | {k: v for k, v in errors.items() if v is not None})
    x, y = points["x"], points["y"]
    if np.all(x == x[0]):
        raise ValueError(f"A line needs two different values of x, but every x is {x[0]}.")
    if y_err is None and np.all(y == y[0]):
        raise ValueError(f"Every y is {y[0]}, which leaves the scatter no scale. Give y_err.")
    frame, rows = _frame(points, robust := noise != "normal")
    data = points | frame | _noise(points | frame, rows, robust)
    (x0, sx), (y0, sy) = data["x_frame"], data["y_frame"]

    defaults = _default_priors(noise, y0, sy)
    if scatter:
        defaults["sigma"] = "half_normal", sy
    if x_err is not None:
        defaults |= {"x_mean": ("normal", x0, 3 * sx), "x_sigma": ("half_normal", 3 * sx)}
    for name, instead_of in {"beta": "theta", "alpha": "alpha_p"}.items():
        if isinstance(priors, Mapping) and name in priors:
            defaults[name] = defaults.pop(instead_of)
    data["priors"] = read(defaults, priors, RANGES)
    # An error that was given once for all points serves any number of them.
    given = {k: v[0] if np.ndim(errors.get(k, v)) == 0 else v for k, v in points.items()}
    remake = functools.partial(line, **given, noise=noise, scatter=scatter)
    keys = "x", "y", *errors
    return Following(MODELS[noise], data, parametrization, remake=remake, keys=keys, priors=priors)
