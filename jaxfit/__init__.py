"""Plain JAX log-densities, explicit bijectors and fast BlackJAX NUTS.

Importing this package turns on JAX's 64-bit mode and adds one option to `XLA_FLAGS`.
"""

from jaxfit import _config  # noqa: F401

# isort: split
from jaxfit import densities, models, plots
from jaxfit._version import __version__
from jaxfit.auto.build import Auto
from jaxfit.bijectors import Angle, Bijector, Compose, NonCentered
from jaxfit.checks import check
from jaxfit.comparison import compare
from jaxfit.diagnostics import SamplingNote, SamplingWarning, diagnose
from jaxfit.learned import centering
from jaxfit.model import Model
from jaxfit.catalogue import catalog, load
from jaxfit.origin import pointwise
from jaxfit.predictive import predict, summary
from jaxfit.posterior import Posterior
from jaxfit.sampling.api import adapt, sample
from jaxfit.supports import Interval, Positive, Real

__all__ = [
    "Angle",
    "Auto",
    "Bijector",
    "Compose",
    "Interval",
    "Model",
    "NonCentered",
    "Positive",
    "Posterior",
    "Real",
    "SamplingNote",
    "SamplingWarning",
    "__version__",
    "adapt",
    "catalog",
    "centering",
    "check",
    "compare",
    "densities",
    "diagnose",
    "load",
    "models",
    "plots",
    "pointwise",
    "predict",
    "sample",
    "summary",
]
