"""Brings chains from afar to the posterior's bulk, and finds each coordinate's units on the way."""

from dataclasses import dataclass

import numpy as np

from jaxfit.auto.conditional import Conditional
from jaxfit.chains.chains import Chains
from jaxfit.chains.starts import is_finite
from jaxfit.kernels.base import State
from jaxfit.warmup.coordinates import layers_of


@dataclass(frozen=True)
class Approach:
    """A walk on the host, in which each coordinate of each chain has a step of its own.

    A move is Barker's proposal: a step up or down, with odds that follow the gradient. The step
    grows until it overshoots, and then shrinks. Far away only the gradient's sign counts, so any
    units are found in a number of moves that goes with their logarithm. In the bulk it is nearly a
    sampler, and so does not run into a funnel's neck as an optimiser would.

    Attributes:
        far_drifts: It is needed if a window leaves a whitened mean gradient above these: one for
            each of the first windows, and the last for any later one.
        ordinary_cost: Beyond this cost of a target the limits grow as its root, as the drift does.
            With a `total` they grow in proportion, since each move repeats the work on the data
            that transitions share.
        moves: How many. Each takes one gradient a chain.
        decades: A chain first moves towards zero by up to this many powers of ten, while each
            gains more than a move may fall. So it stays in any mode that it is in.
        first_step: In the units of the chains' metric.
        growth, shrinkage: The factors on a step.
        curvature: A step overshoots only if its square, times the curvature, is above this.
        fall: A move is refused if the log-density falls by this, plus one for each dimension.
        memory: Over about how many moves the steps are averaged, to make the metric.
        top_share: In this share of the moves only the top level moves. Otherwise a group takes up
            what its mean should explain, and the two end far out on a ridge.
        largest_top: A longer parameter may be a group that was not found, so it waits too.
        step_size: For the transitions that follow.
    """

    far_drifts: tuple[float, ...] = (200.0, 30.0, 6.0, 2.0)
    ordinary_cost: int = 1000
    moves: int = 400
    decades: int = 12
    first_step: float = 0.1
    growth: float = 1.3
    shrinkage: float = 0.5
    curvature: float = 0.5
    fall: float = 10
    memory: float = 20
    top_share: float = 0.5
    largest_top: int = 7
    step_size: float = 0.5

    def is_needed(self, chains: Chains, drift: float, count: int) -> bool:
        """Judged by the drift in a window, before which there were `count` others."""
        size = max(1, chains.target.cost / self.ordinary_cost)
        allowance = size if chains.target.model.total else size**0.5
        return drift > allowance * self.far_drifts[: count + 1][-1]

    def __call__(self, chains: Chains) -> Chains:
        grouped, top = self._levels(chains)
        rng, state = chains.rng("approach"), self._drawn_in(chains, grouped)
        step = np.broadcast_to(self.first_step * chains.metric.scale, state.position.shape)
        log_scale = np.log(step)
        for i in range(self.moves):
            free = top | (i >= self.moves * self.top_share)
            upward = step * state.gradient > rng.logistic(size=step.shape)
            move = free * np.where(upward, step, -step)
            logdensity, gradient = chains.evaluate(x := state.position + move)

            finite = is_finite(logdensity, gradient)
            taken = finite & self._holds_up(chains, logdensity, state.logdensity)
            overshot = (move * gradient < 0) & (move * (state.gradient - gradient) > self.curvature)
            overshot[~(taken | (finite & overshot.any(1)))] = True  # No coordinate owns up to it.
            step = step * np.where(overshot, self.shrinkage, self.growth ** taken[:, None]) ** free
            log_scale += (np.log(step) - log_scale) / self.memory
            state = state.at(
                np.where(taken[:, None], x, state.position),
                np.where(taken, logdensity, state.logdensity),
                np.where(taken[:, None], gradient, state.gradient),
            )
        metric = chains.metric.diagonal(state.position.mean(0), np.exp(np.median(log_scale, 0)))
        gradients = chains.gradients + (self.decades + 1 + self.moves) * len(step)
        arrived = chains.replace(state=state, metric=metric, gradients=gradients)
        return arrived.with_step_size(self.step_size)

    def _levels(self, chains: Chains) -> tuple[np.ndarray, np.ndarray]:
        """Which coordinates are in groups, and which are at the top level."""
        groups = [
            n for x in layers_of(chains.target) if isinstance(x, Conditional) for n in x.moved
        ]
        slices = chains.target.slices
        sizes = [part.stop - part.start for part in slices.values()]
        grouped = np.repeat([name in groups for name in slices], sizes)
        return grouped, ~grouped & (np.repeat(sizes, sizes) <= self.largest_top)

    def _drawn_in(self, chains: Chains, grouped: np.ndarray) -> State:
        """In tiny units an ordinary start is far out, often on a ridge that is slow to walk."""
        factors = np.where(grouped, 1.0, 0.1 ** np.arange(self.decades + 1)[:, None, None])
        logdensity, gradient = chains.evaluate(x := factors * chains.state.position)
        height = np.where(is_finite(logdensity, gradient), logdensity, -np.inf)
        pays = ~self._holds_up(chains, height[:-1], height[1:])
        last = pays.cumprod(0).sum(0), np.arange(x.shape[1])
        return chains.state.at(x[last], logdensity[last], gradient[last])

    def _holds_up(self, chains: Chains, logdensity: np.ndarray, rival: np.ndarray) -> np.ndarray:
        return logdensity >= rival - self.fall - chains.target.dim
