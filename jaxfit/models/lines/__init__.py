"""Straight lines with normal, Student-t or mixture noise."""

from jaxfit.models.lines.defaults import line
from jaxfit.models.lines.model import MODELS, RANGES

__all__ = ["MODELS", "RANGES", "line"]
