"""Smaller steps where the posterior is narrower than in its bulk.

A step that does not keep the energy is repeated with leapfrogs of half the size, until it does.
That is reversible only if the way back needs as many halvings, so the coarser ways back are tried
too. If one of them keeps the energy, the trajectory ends before this step. The idea is that of
WALNUTS, the within-orbit adaptive No-U-Turn sampler.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.kernels.base import Density, Info, State, select
from jaxfit.kernels.leapfrog import Leapfrog, Step, energy, transition

_TOLERANCE = 1.5  # The change in energy that a step may make.


class _Tally(NamedTuple):
    """Takes the gradient's place in BlackJAX's states, which it passes on unread.

    Attributes:
        leapfrogs: How many it took to get here from the trajectory's start. They count as negative
            if the last step cannot be retraced, which saves every state a flag.
    """

    gradient: Any
    leapfrogs: Any = 0


def refined(leapfrog: Leapfrog, density: Density, h: Array, most: Any) -> Step:
    """The integrator's steps, each with up to `most` halvings."""

    def step(start: Any, direction: Array) -> Any:
        # One loop goes out with more halvings and back with fewer, so one gradient is compiled.
        def attempt(carry: Any) -> Any:
            state, way, halvings, count = carry
            end = leapfrog.integrator(density, h, 1 << halvings)(state, way * direction)
            before, after = (energy(x.momentum, x.logdensity) for x in (state, end))
            accurate = jnp.abs(after - before) < _TOLERANCE
            arrived = (way > 0) & (accurate | (halvings == most))
            count = (count + (leapfrog.leapfrogs << halvings)) * jnp.where(accurate, way, 1)
            way = jnp.where(arrived, -1, way)
            return select(arrived, end, state), way, halvings + way, count

        gradient, count = start.logdensity_grad
        first = start._replace(logdensity_grad=gradient), 1, 0, count
        end, *_, count = jax.lax.while_loop(lambda c: (c[2] >= 0) & (c[3] >= 0), attempt, first)
        return end._replace(
            logdensity=jnp.where(count < 0, -jnp.inf, end.logdensity),
            logdensity_grad=_Tally(end.logdensity_grad, count),
        )

    return step


def refined_nuts(
    step: Step, key: Array, state: State, density: Density, depth: Any
) -> tuple[State, Info, Any]:
    """One of BlackJAX's NUTS with `refined` steps. Also returns BlackJAX's own info.

    A step that cannot be retraced ends a trajectory as a divergence does, but is none.
    """
    from blackjax.mcmc.nuts import build_kernel

    start = state._replace(gradient=_Tally(state.gradient))
    end, info, own = transition(build_kernel, step, key, start, density, depth)
    left = own.trajectory_leftmost_state.logdensity_grad.leapfrogs
    right = own.trajectory_rightmost_state.logdensity_grad.leapfrogs
    diverging = info.diverging & (left >= 0) & (right >= 0)
    info = info._replace(n_steps=abs(left) + abs(right), diverging=diverging)
    return end._replace(gradient=end.gradient.gradient), info, own
