"""Figures. Each function returns a matplotlib figure, and neither shows nor saves it."""

from jaxfit.plots.diagrams import diagram
from jaxfit.plots.draws import centering, funnel, joint, trace
from jaxfit.plots.models import line, ranking, shrinkage
from jaxfit.plots.studies import benchmark

__all__ = [
    "benchmark",
    "centering",
    "diagram",
    "funnel",
    "joint",
    "line",
    "ranking",
    "shrinkage",
    "trace",
]
