"""Models for your own data. Each function returns a `Posterior`."""

from jaxfit.models.hierarchical import hierarchical_binomial

__all__ = ["hierarchical_binomial"]
