"""Dual averaging of the step size (Hoffman and Gelman 2014), by BlackJAX.

A chain's state is the fields of BlackJAX's as one vector. That compiles faster than five scalars,
and the host can set it without importing BlackJAX.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

FIELDS = "log_step_size", "log_step_size_avg", "step", "avg_error", "mu"


def starting_at(size: np.ndarray) -> np.ndarray:
    """The states from which averaging starts, with a row for each step size."""
    log_size, ones = np.log(size), np.ones(len(size))
    return np.array([log_size, log_size, ones, 0 * ones, log_size + np.log(10)]).T


class DualAveraging(NamedTuple):
    """How each chain's step size changes from one transition to the next."""

    adapting: Any
    target_accept: Any
    max_step: Any = np.inf

    def current(self, state: Array) -> Array:
        return jnp.minimum(jnp.exp(state[0]), self.max_step)

    def averaged(self, states: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(states[:, 1], np.log(self.max_step)))

    def update(self, state: Array, acceptance_rate: Array) -> Array:
        from blackjax.adaptation.step_size import (
            DualAveragingAdaptationState,
            dual_averaging_adaptation,
        )

        def adapt() -> Array:
            _, update, _ = dual_averaging_adaptation(self.target_accept)
            old = DualAveragingAdaptationState(**dict(zip(FIELDS, state, strict=True)))
            new = update(old, acceptance_rate)
            return jnp.stack([getattr(new, name) for name in FIELDS])

        return jax.lax.cond(self.adapting, adapt, lambda: state)
