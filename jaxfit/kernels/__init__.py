"""Markov kernels for `sample`: the built-in ones, and what it takes to write another."""

from jaxfit.kernels.base import Density, Info, Kernel, State
from jaxfit.kernels.chees import ChEES
from jaxfit.kernels.hmc import HMC
from jaxfit.kernels.leapfrog import Leapfrog
from jaxfit.kernels.mams import MAMS
from jaxfit.kernels.names import NAMES
from jaxfit.kernels.nuts import NUTS
from jaxfit.kernels.wrapped import from_blackjax

__all__ = [
    "HMC",
    "MAMS",
    "NAMES",
    "NUTS",
    "ChEES",
    "Density",
    "Info",
    "Kernel",
    "Leapfrog",
    "State",
    "from_blackjax",
]
