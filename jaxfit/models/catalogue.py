"""The bundled targets: models with their data."""

from typing import Any, NamedTuple

from jaxfit import _inputs
from jaxfit.model import Model
from jaxfit.models import funnel, hierarchical, lines
from jaxfit.posterior import Parametrization, Posterior


class Entry(NamedTuple):
    model: Model
    data: Any
    summary: str


_POINTS = {
    "x": [
        -1.991, -1.942, -1.866, -1.451, -1.383, -0.947, -0.865, 0.135,
        0.424, 0.96, 1.411, 1.603, 1.675, 1.777, 1.828,
    ],
    "y": [
        -1.265, -1.718, -0.539, -1.468, -0.04, -1.069, -0.935, -0.006,
        0.219, 1.366, -0.392, 1.777, 1.857, 1.986, 1.59,
    ],
    "y_err": 0.2,
}  # fmt: skip

# Hits in the first 45 at-bats of 1970. Efron and Morris (1975), JASA 70(350).
_BATTING = {
    "successes": [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7],
    "trials": 45,
    "priors": hierarchical.BINOMIAL_PRIORS,
}

# Coaching effects from Rubin (1981), with posteriordb's priors.
_SCHOOLS = {
    "effect": [28, 8, -3, 7, -1, 1, 18, 12],
    "se": [15, 10, 16, 11, 9, 11, 10, 18],
    "priors": {"mu": (0.0, 5.0), "sigma": 5.0},
}

ENTRIES = {
    "line_normal": Entry(lines.NORMAL, _POINTS, "15 points with outliers, under normal noise"),
    "line_student_t": Entry(lines.STUDENT_T, _POINTS, "The same points under Student-t noise"),
    "line_mixture": Entry(lines.MIXTURE, _POINTS, "The same points as a line and a background"),
    "efron_morris": Entry(hierarchical.BINOMIAL, _BATTING, "18 batting averages, partially pooled"),
    "eight_schools": Entry(hierarchical.NORMAL, _SCHOOLS, "8 effects with standard errors"),
    "funnel": Entry(funnel.FUNNEL, None, "Neal's funnel in 10 dimensions"),
}


def catalog() -> list[str]:
    """The names that `load` takes."""
    return list(ENTRIES)


def load(name: str, parametrization: Parametrization = "auto") -> Posterior:
    """A bundled target, such as `load("efron_morris", parametrization="noncentered")`."""
    _inputs.choice("target", name, ENTRIES)
    return Posterior(ENTRIES[name].model, ENTRIES[name].data, parametrization)
