import jax
import numpy as np
import pytest

from jaxfit._engine import keys
from tests.helpers import RESEED

jax.config.update("jax_numpy_rank_promotion", "raise")

# Rounding differs between processors, so a seed is another run on each. `RESEED=1 make test` shows
# whether a test leans on its seed.
entropy = keys.entropy
keys.entropy = lambda seed: [*np.ravel(entropy(seed)).tolist(), RESEED] if RESEED else entropy(seed)


@pytest.fixture
def as_users_run_it():
    with jax.numpy_rank_promotion("allow"):
        yield
