"""Figures. Each function returns a matplotlib figure, and neither shows nor saves it."""

from jaxfit.plots.diagrams import diagram
from jaxfit.plots.draws import centering, joint
from jaxfit.plots.funnels import funnel
from jaxfit.plots.models import line, ranking
from jaxfit.plots.pooling import shrinkage
from jaxfit.plots.studies import benchmark
from jaxfit.plots.traces import trace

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
