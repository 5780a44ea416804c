"""Dual averaging of the step size (Hoffman and Gelman 2014), by BlackJAX."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class StepSize(NamedTuple):
    """The fields of BlackJAX's dual-averaging state, for the host to set without importing it."""

    log_step_size: Any
    log_step_size_avg: Any
    step: Any
    avg_error: Any
    mu: Any

    @classmethod
    def starting_at(cls, size: np.ndarray) -> Self:
        log_size = np.log(size)
        count, error = np.ones(len(size), int), np.zeros(len(size))
        return cls(log_size, log_size, count, error, log_size + np.log(10))


class DualAveraging(NamedTuple):
    """How each chain's step size changes from one transition to the next."""

    adapting: Any
    target_accept: Any
    max_step: Any = np.inf

    def current(self, state: StepSize) -> Array:
        return jnp.minimum(jnp.exp(state.log_step_size), self.max_step)

    def averaged(self, state: StepSize) -> np.ndarray:
        return np.exp(np.minimum(state.log_step_size_avg, np.log(self.max_step)))

    def update(self, state: StepSize, acceptance_rate: Array) -> StepSize:
        from blackjax.adaptation.step_size import (
            DualAveragingAdaptationState,
            dual_averaging_adaptation,
        )

        def adapt() -> StepSize:
            _, update, _ = dual_averaging_adaptation(self.target_accept)
            old = DualAveragingAdaptationState(**state._asdict())
            return StepSize(**update(old, acceptance_rate)._asdict())

        return jax.lax.cond(self.adapting, adapt, lambda: state)
