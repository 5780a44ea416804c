"""The No-U-Turn sampler (Hoffman and Gelman 2014), by BlackJAX."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxfit._engine import inputs
from jaxfit.kernels.base import DEFAULT_DEPTH, MOST_DEPTH, Density, Info, Kernel, State
from jaxfit.kernels.leapfrog import Leapfrog, jittered
from jaxfit.kernels.refinement import refined, refined_nuts


@dataclass(frozen=True)
class _Depth:
    """A cap on doublings that can change without compiling again.

    BlackJAX uses `max_num_doublings` twice: as the length of its U-turn checkpoints, which must
    be static, and in `doublings < max_num_doublings`, which need not be.
    """

    limit: int
    cap: Array

    def __index__(self) -> int:
        return self.limit

    def __gt__(self, doublings: Array) -> Array:
        return self.cap > doublings


@dataclass(frozen=True)
class NUTS(Kernel):
    """Doubles a trajectory until it turns back. The defaults are the textbook's.

    Only `max_depth` is compiled in. With a `depth_cap` of 1 this is HMC, whose length is the
    integrator's number of leapfrogs.

    Attributes:
        max_depth: The most doublings. A trajectory that is cut off there counts as a fault.
        adjustable: Whether warm-up may set the fields below. `kernel="auto"` allows it.
        depth_cap: A lower limit, at which a trajectory is meant to stop.
        extra_doublings: How far every third transition may go beyond the cap.
        halvings: How often a step that does not keep the energy may be repeated with leapfrogs of
            half the size. It can diverge only after all of them. None is as 0, in a leaner loop
            that must be compiled again for any other number.
    """

    max_depth: int = DEFAULT_DEPTH
    adjustable: bool = False
    depth_cap: int = MOST_DEPTH
    extra_doublings: int = 0
    integrator: Leapfrog = field(default_factory=Leapfrog)
    halvings: int | None = 0

    reversible = applies_metric = cheap_keys = True

    def __post_init__(self) -> None:
        vars(self)["max_depth"] = inputs.count("max_depth", self.max_depth, 1, MOST_DEPTH)
        inputs.count("depth_cap", self.depth_cap, 1)
        inputs.count("extra_doublings", self.extra_doublings, 0)
        self._trace("adjustable", "depth_cap", "extra_doublings")
        if self.halvings is not None:
            inputs.count("halvings", self.halvings, 0, MOST_DEPTH)
            self._trace("halvings")

    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        from blackjax.mcmc.nuts import build_kernel

        cap = self.depth_cap + self.extra_doublings * (state.iteration % 3 == 0)
        length = _Depth(self.max_depth, jnp.minimum(cap, self.max_depth))
        h = jittered(step_size, state.iteration, self.integrator.leapfrogs > 1)
        if self.halvings is None:
            state, info, own = self.integrator.transition(
                build_kernel, key, state, density, h, length
            )
        else:
            step = refined(self.integrator, density, h, self.halvings)
            state, info, own = refined_nuts(step, key, state, density, length)
        depth = own.num_trajectory_expansions
        cut_off = (depth == self.max_depth) & ~(own.is_turning | own.is_divergent)
        return state, info._replace(tree_depth=depth, reached_max_treedepth=cut_off)

    def describe(self) -> dict[str, Any]:
        deepest = min(self.depth_cap + self.extra_doublings, self.max_depth)
        return self.integrator.describe() | {
            "kernel": "nuts" if deepest > 1 else "hmc",
            "depth_cap": int(min(self.depth_cap, self.max_depth)),
        }


def is_adjustable(kernel: Kernel) -> bool:
    """Whether warm-up may choose the length of its trajectories."""
    return isinstance(kernel, NUTS) and bool(kernel.adjustable)
