"""Compares fits by their leave-one-out predictions."""

from jaxfit.comparison.ranking import compare

__all__ = ["compare"]
