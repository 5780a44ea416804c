"""Plain JAX log-densities, explicit bijectors, and fast MCMC on BlackJAX's kernels.

Importing this package turns on JAX's 64-bit mode and adds one option to `XLA_FLAGS`.
"""

from jaxfit._engine.config import enable_cache

# isort: split
from jaxfit import bench, densities, kernels, models, plots, studies, warmup
from jaxfit._version import __version__
from jaxfit.analysis.centering import centering
from jaxfit.analysis.comparison import compare
from jaxfit.analysis.extend import extend
from jaxfit.analysis.pointwise import pointwise
from jaxfit.analysis.predict import predict
from jaxfit.analysis.summary import summary
from jaxfit.auto.build import Auto
from jaxfit.auto.layer import Layer
from jaxfit.bridges.logdensity import from_logdensity
from jaxfit.bridges.numpyro import from_numpyro
from jaxfit.bridges.pymc import from_pymc
from jaxfit.catalogue import catalog, load
from jaxfit.checks import check
from jaxfit.core.bijectors import Angle, Bijector, Compose, NonCentered
from jaxfit.core.model import Model
from jaxfit.core.supports import Interval, Positive, Real, Support
from jaxfit.core.tied import CorrelationCholesky, Ordered, Simplex, SumToZero
from jaxfit.diagnostics import SamplingNote, SamplingWarning, diagnose
from jaxfit.posterior import Posterior
from jaxfit.references import reference
from jaxfit.sampling import adapt, sample

__all__ = [
    "Angle",
    "Auto",
    "Bijector",
    "Compose",
    "CorrelationCholesky",
    "Interval",
    "Layer",
    "Model",
    "NonCentered",
    "Ordered",
    "Positive",
    "Posterior",
    "Real",
    "SamplingNote",
    "SamplingWarning",
    "Simplex",
    "SumToZero",
    "Support",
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
    "extend",
    "from_logdensity",
    "from_numpyro",
    "from_pymc",
    "kernels",
    "load",
    "models",
    "plots",
    "pointwise",
    "predict",
    "reference",
    "sample",
    "studies",
    "summary",
    "warmup",
]
