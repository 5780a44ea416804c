"""The versions that results record."""

import blackjax
import jax
import numpy as np

__version__ = "0.1.0"

VERSIONS = {
    "jaxfit_version": __version__,
    "jax_version": jax.__version__,
    "blackjax_version": blackjax.__version__,
    "numpy_version": np.__version__,
}
