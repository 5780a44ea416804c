"""The Metropolis-adjusted microcanonical sampler (Robnik, Cohn-Gordon and Seljak 2025)."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine import inputs
from jaxfit.kernels.base import DEFAULT_DEPTH, MOST_DEPTH, Density, Info, SelfTuning, State, Tuned

_GRADIENTS_PER_STEP = 2  # McLachlan's integrator, which is BlackJAX's default.


def _blackjax_kernel(most_steps: int) -> Any:
    """It draws each trajectory's number of steps at random, about the mean that it is given."""
    from blackjax.mcmc import adjusted_mclmc_dynamic as mams

    draw = mams.make_random_trajectory_length_fn(True)
    return mams.build_kernel(lambda key, mean: jnp.minimum(draw(key, mean), most_steps))


def _padded(density: Density) -> Density:
    """A one-dimensional density times a standard normal: a unit velocity cannot turn on a line."""

    def value_and_grad(x: Array) -> tuple[Array, Array]:
        logdensity, gradient = density.value_and_grad(x[:1])
        return logdensity - x[1] ** 2 / 2, jnp.append(gradient, -x[1])

    return Density(value_and_grad)


@dataclass(frozen=True)
class MAMS(SelfTuning):
    """BlackJAX's `adjusted_mclmc_dynamic`, which moves at a constant speed, with its tuning.

    Attributes:
        steps: The mean number of steps in a trajectory, each of two gradients. Tuning finds the
            step size for this many, and then takes more if they fall short of `length`.
        length: The least mean length of a trajectory, in units of the typical set's radius.
        max_depth: A trajectory has fewer than 2 ** max_depth steps.
    """

    steps: float = 2.0
    length: float = 1.0
    max_depth: int = DEFAULT_DEPTH

    reversible = cheap_keys = True
    target_accept = 0.9

    def __post_init__(self) -> None:
        vars(self).update(
            steps=max(1.0, inputs.positive("steps", self.steps)),
            length=inputs.positive("length", self.length),
            max_depth=inputs.count("max_depth", self.max_depth, 1, MOST_DEPTH),
        )

    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        from blackjax.mcmc.dynamic_hmc import DynamicHMCState

        key, length_key, padding_key = jax.random.split(key, 3)
        if len(state.position) == 1:
            extra = jax.random.normal(padding_key)
            position, gradient = (
                jnp.append(state.position, extra),
                jnp.append(state.gradient, -extra),
            )
            start = state.at(position, state.logdensity - extra**2 / 2, gradient)
            end, info = self.step(key, start, _padded(density), step_size)
            logdensity = end.logdensity + end.position[1] ** 2 / 2
            return end.at(end.position[:1], logdensity, end.gradient[:1]), info

        own_start = DynamicHMCState(state.position, state.logdensity, state.gradient, length_key)
        own_end, own = _blackjax_kernel(2**self.max_depth - 1)(
            key, own_start, density, step_size, integration_steps_params=(self.steps,)
        )
        gradients = _GRADIENTS_PER_STEP * own.num_integration_steps
        return state.at(*own_end[:3]), Info(own.acceptance_rate, gradients, own.is_divergent)

    @jax.numpy_rank_promotion("allow")  # BlackJAX relies on it.
    def tune(
        self, key: Array, positions: Array, density: Density, iterations: int, target_accept: Array
    ) -> Tuned:
        from blackjax import adjusted_mclmc_dynamic, adjusted_mclmc_find_L_and_step_size

        dim, most_steps = positions.shape[1], 2**self.max_depth - 1
        if dim == 1:
            positions, density = jnp.pad(positions, [(0, 0), (0, 1)]), _padded(density)

        def tune_one(chain: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            position, (length_key, key) = chain[0], jax.random.split(chain[1])
            state, params, steps = adjusted_mclmc_find_L_and_step_size(
                _blackjax_kernel(most_steps),
                density,
                iterations,
                adjusted_mclmc_dynamic.init(position, density, length_key),
                key,
                target_accept,
                frac_tune1=1 / 3,  # It makes this pass twice.
                frac_tune2=1 / 3,
                diagonal_preconditioning=False,
                target_num_integration_steps=self.steps,
            )
            return state.position, params.step_size, steps

        chain_keys = jax.random.split(key, len(positions))
        positions, step_sizes, taken = jax.vmap(tune_one)((positions, chain_keys))
        step_size = jnp.median(step_sizes)
        spanning = self.length * positions.shape[1] ** 0.5 / step_size
        steps = jnp.clip(spanning, self.steps, most_steps)
        gradients = _GRADIENTS_PER_STEP * taken.sum()
        return Tuned({"steps": steps}, step_size, positions[:, :dim], gradients)

    def describe(self) -> dict[str, Any]:
        return {"kernel": "mams", "integrator": "mclachlan"}
