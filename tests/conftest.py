import jax
import numpy as np

from jaxfit.sampling import rng
from tests.helpers import RESEED

jax.config.update("jax_numpy_rank_promotion", "raise")

# Rounding differs between processors, so a seed is another run on each. `RESEED=1 make test` shows
# whether a test leans on its seed.
entropy = rng.entropy
rng.entropy = lambda seed: [*np.ravel(entropy(seed)).tolist(), RESEED] if RESEED else entropy(seed)
