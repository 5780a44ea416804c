"""Models for your own data. Each function returns a `Posterior`."""

from jaxfit.models.hierarchical import hierarchical_binomial, hierarchical_normal
from jaxfit.models.lines import line
from jaxfit.models.regression import varying_intercepts

__all__ = ["hierarchical_binomial", "hierarchical_normal", "line", "varying_intercepts"]
