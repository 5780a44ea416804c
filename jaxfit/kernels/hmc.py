"""Hamiltonian Monte Carlo of a fixed length (Duane et al. 1987), by BlackJAX."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit._engine import inputs
from jaxfit.kernels.base import DEFAULT_DEPTH, MOST_DEPTH, Density, Info, Kernel, State
from jaxfit.kernels.leapfrog import Leapfrog, jittered


@dataclass(frozen=True)
class HMC(Kernel):
    """Integrates for a fixed time, or for a fixed number of steps, and accepts or rejects the end.

    Attributes:
        steps: The number of steps. By default it is the fewest that span `length`.
        length: The time. A standard normal takes pi / 2 for an independent draw.
        max_depth: `length` is cut short at 2 ** max_depth - 1 steps, which counts as a fault.
    """

    steps: int | None = None
    length: float = 1.7
    max_depth: int = DEFAULT_DEPTH
    integrator: Leapfrog = field(default_factory=Leapfrog)

    reversible = applies_metric = cheap_keys = True

    def __post_init__(self) -> None:
        vars(self).update(
            length=inputs.positive("length", self.length),
            max_depth=inputs.count("max_depth", self.max_depth, 1, MOST_DEPTH),
        )
        if self.steps is not None:
            inputs.count("steps", self.steps, 1)
            self._trace("steps")

    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        from blackjax.mcmc.hmc import build_kernel

        steps: Any = self.steps
        cut_off: Any = False
        if steps is None:
            wanted = jnp.maximum(jnp.ceil(self.length / step_size), 1)
            steps = jnp.minimum(wanted, 2**self.max_depth - 1).astype(int)
            step_size, cut_off = self.length / wanted, wanted > steps
        h = jittered(step_size, state.iteration, steps > 1)
        state, info, _ = self.integrator.transition(build_kernel, key, state, density, h, steps)
        return state, info._replace(step_size=step_size, reached_max_treedepth=cut_off)

    def describe(self) -> dict[str, Any]:
        return self.integrator.describe() | {"kernel": "hmc"}
