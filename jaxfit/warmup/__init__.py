"""Adaptations for `sample`: stages that take chains and return better ones."""

from jaxfit.chains.chains import Chains
from jaxfit.warmup.geometry import FitGeometry
from jaxfit.warmup.kernel import TuneKernel
from jaxfit.warmup.modes import FitMixture
from jaxfit.warmup.recipes import NAMES, standard, tuned
from jaxfit.warmup.stage import Pilot, Sequence, Stage
from jaxfit.warmup.trajectory import TuneTrajectory
from jaxfit.warmup.windows import Windows

__all__ = [
    "NAMES",
    "Chains",
    "FitGeometry",
    "FitMixture",
    "Pilot",
    "Sequence",
    "Stage",
    "TuneKernel",
    "TuneTrajectory",
    "Windows",
    "standard",
    "tuned",
]
