"""Jumps between modes, around any kernel.

A mixture q that covers the posterior p serves twice in each transition: as an independence
proposal, and to give the kernel the metric of the place where the chain is. Metropolis-Hastings
corrects both uses, so a poor mixture costs speed, never correctness.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.kernels.base import Density, Info, State, select
from jaxfit.kernels.metric import Metric, Whitened
from jaxfit.modes.mixture import COMPONENTS, Mixture, choose


class ModeJumps(NamedTuple):
    """Compiled in for a model that may have several modes, and switched on if it does."""

    active: Any
    mixture: Mixture
    metrics: Metric  # With a leading axis of components.

    @classmethod
    def build(cls, mixture: Mixture, metrics: Sequence[Metric], active: bool = True) -> Self:
        rows = np.resize(np.arange(len(metrics)), COMPONENTS)
        stacked = Metric(*(np.array(field)[rows] for field in zip(*metrics, strict=True)))
        return cls(np.array(active), mixture, stacked)

    @classmethod
    def inactive(cls, like: Metric) -> Self:
        dim = len(like.scale)
        mixture = Mixture.build(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], [0])
        return cls.build(mixture, [like], active=False)

    def describe(self) -> dict[str, Any]:
        """For a fit's `attrs`."""
        return {}

    def _jump(self, key: Array, state: State, density: Density) -> tuple[State, Array, Array]:
        """Proposes x' from q, and accepts it with probability p(x') q(x) / (p(x) q(x')).

        Then draws a component k by r_k, its share of q where the chain is. Also returns k, and a
        uniform fraction of r_k.
        """
        proposal_key, uniform_key = jax.random.split(key)
        u = jax.random.uniform(uniform_key, (4,))
        x = self.mixture.propose(proposal_key, u[0])
        proposal = state.at(x, *density.value_and_grad(x))
        old, new = self.mixture.densities(state.position), self.mixture.densities(x)
        log_ratio = proposal.logdensity - state.logdensity + jnp.log(old.sum() / new.sum() / u[1])
        finite = jnp.isfinite(proposal.logdensity + proposal.gradient.sum())
        state, densities = select(finite & (log_ratio > 0), (proposal, new), (state, old))
        component = choose(densities, u[2])
        return state, component, u[3] * densities[component] / densities.sum()

    def _keeps(self, x: Array, component: Array, threshold: Array) -> Array:
        """Accepts a move under the component's metric with probability r_k(x') / r_k(x)."""
        densities = self.mixture.densities(x)
        return densities[component] / densities.sum() > threshold

    def step(
        self, local: Whitened, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info, Array]:
        """A jump, and then a `local` transition. Also returns the mode that the chain is in."""
        key, jump_key = jax.random.split(key)
        start, component, threshold = jax.lax.cond(
            self.active, lambda: self._jump(jump_key, state, density), lambda: (state, 0, 0.0)
        )
        if not local.kernel.reversible:  # The correction would not hold, so it keeps one metric.
            end, info = local.step(key, start, density, step_size)
        else:
            own = jax.tree.map(lambda field: field[component], self.metrics)
            local = Whitened(local.kernel, select(self.active, own, local.metric))
            end, info = local.step(key, start, density, step_size)
            kept = jax.lax.cond(
                self.active, self._keeps, lambda *_: True, end.position, component, threshold
            )
            end = select(kept, end, start)
            known = info.energy is not None and info.initial_energy is not None
            energy = select(kept, info.energy, info.initial_energy) if known else None
            info = info._replace(energy=energy)
        return end, info._replace(n_steps=info.n_steps + self.active), self.mixture.mode[component]
