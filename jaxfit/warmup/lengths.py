"""Ways to shorten the trajectories of an adjustable NUTS. Other kernels only get the step size.

On a standard normal a trajectory is a rotation, and a quarter turn gives an independent draw. NUTS
walks on to the half turn or beyond, so a cap on doublings saves most of its gradients. Where that
mixes quickly, a fixed length does better still: NUTS with one doubling is HMC, and every gradient
counts towards the distance.
"""

import math
from dataclasses import dataclass, replace

from jaxfit.chains.chains import Chains
from jaxfit.kernels.base import MOST_DEPTH
from jaxfit.kernels.leapfrog import Leapfrog
from jaxfit.kernels.nuts import is_adjustable


def adjusted(chains: Chains, **fields: object) -> Chains:
    if not is_adjustable(chains.kernel):
        return chains
    return chains.replace(kernel=replace(chains.kernel, **fields))  # type: ignore[type-var]


def with_depth_cap(chains: Chains, depth: int) -> Chains:
    """The textbook's integrator, for a posterior of any shape."""
    return adjusted(chains, depth_cap=depth, integrator=Leapfrog())


@dataclass(frozen=True)
class Lengths:
    """Trajectories of about a quarter turn, with the harmonic integrator. Lengths are in radians.

    Attributes:
        most_turn: The most that the last doubling may rotate. Beyond it, squares correlate again.
        least_turn: It rotates by at least this, or there is another doubling.
        one_step: The longest step, which is then a whole trajectory.
        fixed_turn: A fixed length. It is over a quarter turn, which makes up for rejections.
        most_leapfrogs: In a fixed length.
    """

    most_turn: float = 1.8
    least_turn: float = 1.134
    one_step: float = 1.5
    fixed_turn: float = 1.7
    most_leapfrogs: int = 6

    def doubling(self, chains: Chains, step_size: float, *, capped: bool = True) -> Chains:
        """The fewest doublings that come near a quarter turn with steps of `step_size`."""
        needed = 1 + math.ceil(math.log2(self.least_turn / step_size))
        depth = min(chains.options.max_depth, max(2, needed))
        max_step = min(self.most_turn / 2 ** (depth - 1), self.one_step)
        cap = depth if capped else MOST_DEPTH
        chains = adjusted(chains, depth_cap=cap, integrator=Leapfrog(harmonic=True))
        return chains.with_step_size(min(step_size, max_step), max_step)

    def fixed_step_sizes(self, max_depth: int) -> dict[int, float]:
        """For each number of leapfrogs that a fixed length may have."""
        counts = range(1, min(self.most_leapfrogs + 1, 2**max_depth))
        return {count: min(self.fixed_turn / count, self.one_step) for count in counts}

    def fixed(self, chains: Chains, leapfrogs: int) -> Chains:
        step_size = self.fixed_step_sizes(chains.options.max_depth)[leapfrogs]
        chains = adjusted(chains, depth_cap=1, integrator=Leapfrog(True, leapfrogs))
        return chains.with_step_size(step_size, step_size)

    def cheapest(self, chains: Chains, step_size: float) -> Chains:
        """A fixed length with steps of about `step_size` if there is one, and else doublings."""
        if not is_adjustable(chains.kernel):
            return chains.with_step_size(step_size)
        leapfrogs = round(self.fixed_turn / step_size)
        if leapfrogs in self.fixed_step_sizes(chains.options.max_depth):
            return self.fixed(chains, leapfrogs)
        return self.doubling(chains, step_size)
