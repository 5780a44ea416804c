"""Plain JAX log-densities, explicit bijectors and fast BlackJAX NUTS."""

from jaxfit import _config, models  # noqa: F401
from jaxfit.auto.build import Auto
from jaxfit.bijectors import Angle, Bijector, Compose, NonCentered
from jaxfit.model import Model
from jaxfit.models.catalogue import catalog, load
from jaxfit.posterior import Posterior
from jaxfit.supports import Interval, Positive, Real
from jaxfit.diagnostics import SamplingWarning, diagnose
from jaxfit.sampling.api import adapt, sample
