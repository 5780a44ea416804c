"""The bundled targets: each is a function from a parametrization to a `Posterior`."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

from jaxfit._engine import inputs
from jaxfit.catalogue import gaussian, hierarchies, latent, lines, shapes, volatility
from jaxfit.posterior import Parametrization, Posterior


class Entry(NamedTuple):
    """A target, and the parametrizations that a study of it compares."""

    build: Callable[[Parametrization], Posterior]
    forms: tuple[str, ...] = ("centered", "noncentered", "partial", "auto")

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.build) or "").partition("\n")[0].rstrip(".")


_LINE_FORMS = "angle", "slope", "auto"
_DEPENDENT_FORMS = "centered", "noncentered", "auto"

ENTRIES = {
    entry.build.__name__: entry
    for entry in [
        Entry(lines.line_normal, _LINE_FORMS),
        Entry(lines.line_student_t, _LINE_FORMS),
        Entry(lines.line_mixture, _LINE_FORMS),
        Entry(lines.line_hogg, _LINE_FORMS),
        Entry(lines.crossing_lines, _LINE_FORMS),
        Entry(hierarchies.efron_morris),
        Entry(hierarchies.eight_schools),
        Entry(hierarchies.mixed_groups),
        Entry(hierarchies.radon),
        Entry(latent.crossed_poisson),
        Entry(latent.horseshoe),
        Entry(latent.item_response),
        Entry(gaussian.varying_slopes, _DEPENDENT_FORMS),
        Entry(gaussian.random_walk, _DEPENDENT_FORMS),
        Entry(gaussian.gaussian_process, _DEPENDENT_FORMS),
        Entry(volatility.stochastic_volatility, _DEPENDENT_FORMS),
        Entry(shapes.funnel),
        Entry(shapes.banana),
    ]
}


def catalog() -> list[str]:
    """The names that `load` takes."""
    return list(ENTRIES)


def load(name: str, parametrization: Parametrization = "auto") -> Posterior:
    """A bundled target, such as `load("efron_morris", parametrization="noncentered")`."""
    inputs.choice("target", name, ENTRIES)
    return ENTRIES[name].build(parametrization)
