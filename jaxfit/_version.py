"""The versions that results record."""

from importlib.metadata import version

import jax
import numpy as np

__version__ = "0.1.0"

VERSIONS = {
    "jaxfit_version": __version__,
    "jax_version": jax.__version__,
    "blackjax_version": version("blackjax"),
    "numpy_version": np.__version__,
}
