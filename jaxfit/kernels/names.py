"""The kernels that `sample` knows by name."""

from jaxfit._engine import inputs
from jaxfit.kernels.base import Kernel
from jaxfit.kernels.chees import ChEES
from jaxfit.kernels.hmc import HMC
from jaxfit.kernels.mams import MAMS
from jaxfit.kernels.nuts import NUTS

_KERNELS = {
    "auto": NUTS(adjustable=True),
    "nuts": NUTS(),
    "hmc": HMC(),
    "chees": ChEES(),
    "mams": MAMS(),
}
NAMES = tuple(_KERNELS)


def read_kernel(kernel: str | Kernel) -> Kernel:
    if isinstance(kernel, str):
        inputs.choice("kernel", kernel, NAMES)
        return _KERNELS[kernel]
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f"kernel must be a name or an instance of jaxfit.kernels.Kernel, not {kernel!r}. "
            "jaxfit.kernels.from_blackjax makes one of a BlackJAX algorithm."
        )
    return kernel
