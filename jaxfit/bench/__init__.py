"""Scores samplers on targets: jaxfit's forms, kernels and adaptations, or a sampler of your own."""

from jaxfit.bench.entrants import External, Jaxfit, Own
from jaxfit.bench.results import Results
from jaxfit.bench.runner import run

__all__ = ["External", "Jaxfit", "Own", "Results", "run"]
