import jax

import jaxfit  # noqa: F401

jax.config.update("jax_numpy_rank_promotion", "raise")
