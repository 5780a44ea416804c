"""Compares fits by their leave-one-out predictions."""

from jaxfit.analysis.comparison.ranking import compare

__all__ = ["compare"]
