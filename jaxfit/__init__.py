"""Plain JAX log-densities, explicit bijectors, and fast HMC on BlackJAX's NUTS kernel.

Importing this package turns on JAX's 64-bit mode and adds one option to `XLA_FLAGS`.
"""

from jaxfit._config import enable_cache

# isort: split
from jaxfit import bench, densities, models, plots, studies
from jaxfit._version import __version__
from jaxfit.auto.build import Auto
from jaxfit.bijectors import Angle, Bijector, Compose, NonCentered
from jaxfit.catalogue import catalog, load
from jaxfit.checks import check
from jaxfit.comparison import compare
from jaxfit.diagnostics import SamplingNote, SamplingWarning, diagnose
from jaxfit.exact import reference
from jaxfit.learned import centering
from jaxfit.model import Model
from jaxfit.origin import pointwise
from jaxfit.posterior import Posterior
from jaxfit.predictive import predict, summary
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
    "bench",
    "catalog",
    "centering",
    "check",
    "compare",
    "densities",
    "diagnose",
    "enable_cache",
    "load",
    "models",
    "plots",
    "pointwise",
    "predict",
    "reference",
    "sample",
    "studies",
    "summary",
]
