"""Jumps between modes, around any kernel.

A mixture q that covers the posterior p serves twice in each transition: to propose a
jump, and to give the kernel the metric of the place where the chain is. Metropolis-Hastings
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
from jaxfit.modes.census import Census
from jaxfit.modes.mixture import COMPONENTS, FEW_DIMENSIONS, Mixture, choose


class ModeJumps(NamedTuple):
    """Compiled in for a model that may have several modes, and switched on if it does."""

    active: Any
    mixture: Mixture
    metrics: Metric  # With a leading axis of components.
    census: Census  # For the verdict. No transition reads it.

    @classmethod
    def build(cls, mixture: Mixture, metrics: Sequence[Metric], active: bool = True) -> Self:
        rows = np.resize(np.arange(len(metrics)), COMPONENTS)
        stacked = Metric(*(np.array(field)[rows] for field in zip(*metrics, strict=True)))
        return cls(np.array(active), mixture, stacked, Census.blank(mixture.mean.shape[1]))

    @classmethod
    def inactive(cls, like: Metric) -> Self:
        dim = len(like.scale)
        mixture = Mixture.build(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], [0])
        return cls.build(mixture, [like], active=False)

    def describe(self) -> dict[str, Any]:
        """For a fit's `attrs`."""
        return self.census.describe()

    def _propose(self, key: Array, x: Array, share: Array, u: Array) -> Array:
        """A move that is reversible for q: to a component chosen by weight, and a draw of it.

        In many dimensions, small faults of q add up and get nearly all such draws rejected. So two
        in three moves to another mode carry x's place in its own component across, or its mirror
        image. The faults that the modes have in common then cancel.
        """
        mixture = self.mixture
        component, z = choose(mixture.weight, u[0]), mixture.noise(key)
        if len(x) > FEW_DIMENSIONS:
            own, sign = choose(share, u[1]), jnp.floor(3 * u[2]) - 1
            carried = (mixture.mode[own] != mixture.mode[component]) & (sign != 0)
            z = jnp.where(carried, sign * mixture.whiten(x)[own], z)
        return mixture.colour(component, z)

    def _jump(self, key: Array, state: State, density: Density) -> tuple[State, Array, Array]:
        """Proposes x', and accepts it with probability p(x') q(x) / (p(x) q(x')).

        Then draws a component k by r_k, its share of q where the chain is. Also returns k, and a
        uniform fraction of r_k.
        """
        proposal_key, uniform_key = jax.random.split(key)
        u, old = jax.random.uniform(uniform_key, (6,)), self.mixture.density(state.position)
        x = self._propose(proposal_key, state.position, old.share, u[3:])
        proposal, new = state.at(x, *density.value_and_grad(x)), self.mixture.density(x)
        log_ratio = proposal.logdensity - state.logdensity + old.log - new.log
        finite = jnp.isfinite(proposal.logdensity + proposal.gradient.sum())
        accepted = finite & (log_ratio > jnp.log(1 - u[0]))
        state, share = select(accepted, (proposal, new.share), (state, old.share))
        component = choose(share, u[1])
        return state, component, u[2] * share[component]

    def _keeps(self, x: Array, component: Array, threshold: Array) -> Array:
        """Accepts a move under the component's metric with probability r_k(x') / r_k(x)."""
        return self.mixture.density(x).share[component] > threshold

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
