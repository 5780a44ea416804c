"""The mass that warm-up saw and the chains did not reach."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxfit.diagnostics.problem import Problem
from jaxfit.results.read import Parameter

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_PLACES = 3


def problems(fit: "DataTree", found: list[Parameter]) -> Iterator[Problem]:
    elements = {parameter.name: parameter.element for parameter in found}
    places = sorted(json.loads(fit.attrs.get("unreached", "[]")), key=lambda place: -place[-1])
    for name, index, value, mass in places[:_MOST_PLACES]:
        element = elements[name](index) if name in elements else name
        reason = (
            f"Warm-up saw about {mass:.0%} of the mass where {element} is near {value:.3g}, "
            "and the chains hardly go there."
        )
        yield Problem("unreached", reason, "Give the model a guess that covers that place too.")
