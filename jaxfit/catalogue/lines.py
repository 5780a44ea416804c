"""Lines with outliers."""

from typing import Any

import numpy as np

from jaxfit.core import priors
from jaxfit.models import line
from jaxfit.models.following import pinned
from jaxfit.models.lines import MODELS, RANGES
from jaxfit.posterior import Parametrization, Posterior


def _fifteen_points(noise: str, form: Parametrization, **own: Any) -> Posterior:
    """Their priors are fixed, in the data's own units."""
    fixed = {"theta": ("uniform", *RANGES["theta"]), "alpha_p": ("uniform", -0.5, 0.5)} | own
    data = {
        "x": [
            -1.991, -1.942, -1.866, -1.451, -1.383, -0.947, -0.865, 0.135,
            0.424, 0.96, 1.411, 1.603, 1.675, 1.777, 1.828,
        ],
        "y": [
            -1.265, -1.718, -0.539, -1.468, -0.04, -1.069, -0.935, -0.006,
            0.219, 1.366, -0.392, 1.777, 1.857, 1.986, 1.59,
        ],
        "y_err": 0.2,
        "x_frame": [0.0, 1.0],
        "y_frame": [0.0, 1.0],
        "priors": priors.read(fixed, None, RANGES),
    }  # fmt: skip
    return Posterior(MODELS[noise], data, form)


def line_normal(parametrization: Parametrization) -> Posterior:
    """15 points with outliers, under normal noise.

    theta ~ Uniform(-pi/2, pi/2), alpha_p ~ Uniform(-0.5, 0.5) and y ~ Normal(line, 0.2). The points
    are synthetic. Sampling is easy, and leave-one-out is not: one outlier drags the whole line.
    """
    return _fifteen_points("normal", parametrization)


def line_student_t(parametrization: Parametrization) -> Posterior:
    """The same points under Student-t noise.

    As `line_normal`, with y ~ StudentT(nu, line, 0.2) and nu ~ InverseGamma(1, 1). The line's
    spread grows as nu falls, and its tails are heavy.
    """
    return _fifteen_points("student_t", parametrization, nu=("inverse_gamma", 1, 1))


def line_mixture(parametrization: Parametrization) -> Posterior:
    """The same points as a line and a background.

    As `line_normal`, but with probability q ~ Uniform(0, 1) a point is
    Normal(bg_mean, sqrt(0.2^2 + bg_sigma^2)), where bg_mean ~ Normal(0, 1) and
    bg_sigma ~ HalfNormal(3). Most points may be background, which gives a far, light plateau.
    """
    background = {"bg_mean": ("normal", 0, 1), "bg_sigma": ("half_normal", 3)}
    return _fifteen_points("mixture", parametrization, q=("uniform", 0, 1), **background)


def line_hogg(parametrization: Parametrization) -> Posterior:
    """The 20 points of Hogg, Bovy and Lang, with outliers.

    Their Table 1 (2010, arXiv:1008.4686), as astroML ships it, with the errors in y alone. The
    model is `models.line` with mixture noise and no scatter. The units are in the hundreds,
    and so few outliers leave the background's spread a long tail.
    """
    x = [201, 244, 47, 287, 203, 58, 210, 202, 198, 158, 165, 201, 157, 131, 166, 160, 186, 125]
    y = [592, 401, 583, 402, 495, 173, 479, 504, 510, 416, 393, 442, 317, 311, 400, 337, 423, 334]
    y_err = [61, 25, 38, 15, 21, 15, 27, 14, 30, 16, 14, 25, 52, 16, 34, 31, 42, 26, 16, 22]
    points = [*x, 218, 146], [*y, 533, 344], y_err
    return pinned(line(*points, "mixture", scatter=False, parametrization="angle"), parametrization)


def crossing_lines(parametrization: Parametrization) -> Posterior:
    """16 points on y = x and y = -x, under Student-t noise.

    The points are synthetic, with errors of 0.1. The model is `models.line` with no scatter. Its
    two modes have equal weight, and plain NUTS cannot cross the barrier between them.
    """
    x = np.array([-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2])
    points = np.r_[x, x], np.r_[x, -x], 0.1
    return pinned(
        line(*points, "student_t", scatter=False, parametrization="angle"), parametrization
    )
