"""ChEES-HMC (Hoffman, Radul and Sountsov 2021), with BlackJAX's adaptation."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine import inputs
from jaxfit.kernels.base import DEFAULT_DEPTH, MOST_DEPTH, Density, Info, SelfTuning, State, Tuned
from jaxfit.kernels.leapfrog import Leapfrog

_HALTON_PERIOD = 1023


@dataclass(frozen=True)
class ChEES(SelfTuning):
    """HMC whose length is jittered alike in all chains, so that none waits for another.

    Attributes:
        steps: The most steps in a trajectory. Tuning sets it.
        max_depth: Tuning keeps `steps` below 2 ** max_depth.
        first_step_size, learning_rate: Where tuning starts, and how fast Adam changes the length.
    """

    steps: float = 8.0
    max_depth: int = DEFAULT_DEPTH
    first_step_size: float = 0.3
    learning_rate: float = 0.1

    reversible = applies_metric = cheap_keys = True
    least_chains = 4

    def __post_init__(self) -> None:
        for name in ("steps", "first_step_size", "learning_rate"):
            vars(self)[name] = inputs.positive(name, getattr(self, name))
        vars(self)["max_depth"] = inputs.count("max_depth", self.max_depth, 1, MOST_DEPTH)

    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        from blackjax.mcmc.dynamic_hmc import halton_sequence
        from blackjax.mcmc.hmc import build_kernel

        jitter = halton_sequence(state.iteration % _HALTON_PERIOD)
        steps = jnp.ceil(jitter * jnp.minimum(self.steps, 2**self.max_depth - 1)).astype(int)
        return Leapfrog().transition(build_kernel, key, state, density, step_size, steps)[:2]

    @jax.numpy_rank_promotion("allow")  # BlackJAX relies on it.
    def tune(
        self, key: Array, positions: Array, density: Density, iterations: int, target_accept: Array
    ) -> Tuned:
        import optax
        from blackjax import chees_adaptation
        from blackjax.adaptation.base import get_filter_adapt_info_fn

        adaptation = chees_adaptation(
            density,
            len(positions),
            target_acceptance_rate=target_accept,
            max_leapfrog_steps=2**self.max_depth - 1,
            adaptation_info_fn=get_filter_adapt_info_fn(info_keys={"num_integration_steps"}),
        )
        optimiser = optax.adam(self.learning_rate, b1=0, b2=0.95)
        (states, tuning), history = adaptation.run(
            key, positions, self.first_step_size, optimiser, iterations
        )
        (steps,), gradients = tuning["integration_steps_params"], history.info.num_integration_steps
        return Tuned({"steps": steps}, tuning["step_size"], states.position, gradients.sum())

    def describe(self) -> dict[str, Any]:
        return Leapfrog().describe() | {"kernel": "chees"}
