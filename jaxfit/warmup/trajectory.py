"""Chooses the step size and the trajectory's length for a nearly standard normal posterior."""

from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.chains.window import Window
from jaxfit.kernels.nuts import is_adjustable
from jaxfit.warmup.kernel import TuneKernel
from jaxfit.warmup.lengths import Lengths, adjusted
from jaxfit.warmup.modes import has_jumps
from jaxfit.warmup.stage import Jobs, Stage, split
from jaxfit.warmup.thinning import Thinning, autocorrelation, effective_share, tail_autocorrelation

_LEAST_REJECTION = 1e-4  # A trial that rejected nothing says no more than this.


def _rejection(trial: Window) -> float:
    return max(1 - trial.stats["acceptance_rate"].mean(), _LEAST_REJECTION)


@dataclass(frozen=True)
class CostModel:
    """Predicts the time for each effective draw, in gradients. A timing would break the seed.

    Attributes:
        error_order: The rejection rate grows about as this power of the step size.
        rejection_cost: At a fixed length a rejection repeats the draw, and a rate r divides the
            tail ESS by about 1 + r times this.
        jumping_cost: The same, where jumps move the chain too.
        draw_work, draw_work_per_dim: What recording a draw takes, in units of `Target.cost`.
        gradient_work: What a gradient takes besides that cost.
        tree_overhead: What a transition with doublings takes besides its gradients.
    """

    error_order: float = 2.6
    rejection_cost: float = 20
    jumping_cost: float = 6
    draw_work: float = 300
    draw_work_per_dim: float = 4
    gradient_work: float = 30
    tree_overhead: float = 2

    def rejection(self, trial: Window, step_size: float) -> float:
        return _rejection(trial) * (step_size / trial.stats["step_size"].mean()) ** self.error_order

    def of_fixed_length(self, chains: Chains, leapfrogs: int, rejection: float) -> float:
        work = self.draw_work + self.draw_work_per_dim * chains.target.dim
        overhead = 1 + work / (self.gradient_work + chains.target.cost)
        penalty = self.jumping_cost if has_jumps(chains) else self.rejection_cost
        return (leapfrogs + overhead) * (1 + penalty * rejection)

    def of_trial(self, trial: Window) -> float:
        gradients = trial.stats["n_steps"].mean() + self.tree_overhead
        return gradients / effective_share(autocorrelation(trial.draws))


@dataclass(frozen=True)
class TuneTrajectory(Stage):
    """Three trials at fixed settings, of which the best are kept.

    The first finds the step size, and the second measures the cap on doublings that goes with it.
    The third tries a fixed length if that looks easy, and no cap at all if some coordinate lags.
    A kernel other than an adjustable NUTS gets `otherwise` instead.

    Attributes:
        trials: The proportions in which they divide the iterations.
        target_accept: Unless `sample` is given one.
        fixed_accept: The least acceptance rate of a fixed length.
        least_change, most_change: Bounds on the factor by which a trial changes the step size.
        after_divergence: The factor on the allowed rejection rate, after a trial that diverged.
        when_thinned: The same with thinning, where each draw has more chances to diverge.
        quick: Below this lag-one autocorrelation, a fixed length is tried, and then kept.
        slow: Above it, every third transition may make `extra_doublings`. Short trajectories are
            efficient in the bulk, but take many transitions to cross a region that is wider.
        lagging: From this one on, the third trial has no cap.
        stuck: From this one on, the draws have none either. Between the two, the trials decide.
        halvings: How often a step may be halved where the posterior is narrower than in its bulk.
        refining_chains: More than these may run in step, and would all wait for each halving.
    """

    trials: tuple[float, float, float] = (1, 2, 2)
    target_accept: float = 0.9
    fixed_accept: float = 0.93
    least_change: float = 0.3
    most_change: float = 2.0
    after_divergence: float = 1 / 3
    when_thinned: float = 1 / 2
    quick: float = 0.3
    slow: float = 0.33
    extra_doublings: int = 3
    lagging: float = 0.6
    stuck: float = 0.75
    halvings: int = 4
    refining_chains: int = 16
    lengths: Lengths = Lengths()
    costs: CostModel = CostModel()
    thinning: Thinning = Thinning()
    otherwise: Stage = TuneKernel()

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return [] if is_adjustable(chains.kernel) else self.otherwise.prepare(chains, iterations)

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        if not is_adjustable(chains.kernel) or 0 in split(iterations, self.trials):
            return self.otherwise(chains, iterations)
        target_accept = chains.options.target_accept or self.target_accept
        chains, allowed = self._refining(chains).adapting(target_accept).frozen(), 1 - target_accept
        lengths, doubling = split(iterations, self.trials), self.lengths.doubling

        chains, first = doubling(chains, float(np.median(chains.step_size))).window(lengths[0])
        chains, second = doubling(chains, self._step_size(first, allowed)).window(lengths[1])
        allowed, correlation = self._careful(second, allowed), autocorrelation(second.draws)

        if leapfrogs := correlation < self.quick and self._leapfrogs(chains, second, allowed):
            chains = self.lengths.fixed(chains, leapfrogs)
        else:
            capped = correlation < self.lagging
            chains = doubling(chains, self._step_size(second, allowed), capped=capped)
        chains, third = chains.window(lengths[2])

        if leapfrogs and self._is_easy(third) and (kept := self._leapfrogs(chains, third, allowed)):
            return self.lengths.fixed(self._allow_for_slow_regions(chains, [third]), kept)
        chains = self._allow_for_slow_regions(chains, [second, third])
        allowed = self._careful(third, allowed * (self.when_thinned if chains.thin > 1 else 1))
        cheaper = correlation < self.stuck and self.costs.of_trial(second) < self.costs.of_trial(
            third
        )
        capped = correlation < self.lagging or cheaper
        return doubling(chains, self._step_size(third, allowed), capped=capped)

    def _refining(self, chains: Chains) -> Chains:
        halvings = min(self.halvings, chains.options.max_depth - 1)
        few = chains.options.chains <= self.refining_chains
        return adjusted(chains, halvings=halvings * few)

    def _step_size(self, trial: Window, allowed: float) -> float:
        """The one that should have the `allowed` rejection rate."""
        change = (allowed / _rejection(trial)) ** (1 / self.costs.error_order)
        change = np.clip(change, self.least_change, self.most_change)
        return float(trial.stats["step_size"].mean() * change)

    def _careful(self, trial: Window, allowed: float) -> float:
        return allowed * self.after_divergence if trial.stats["diverging"].any() else allowed

    def _is_easy(self, trial: Window) -> bool:
        return tail_autocorrelation(trial.draws) < self.quick and not trial.stats["diverging"].any()

    def _leapfrogs(self, chains: Chains, trial: Window, allowed: float) -> int:
        """Of the fixed length with the most ESS a second, or 0 if none is accepted enough."""
        costs = {
            leapfrogs: self.costs.of_fixed_length(chains, leapfrogs, rejection)
            for leapfrogs, size in self.lengths.fixed_step_sizes(chains.options.max_depth).items()
            if (rejection := self.costs.rejection(trial, size))
            <= min(allowed, 1 - self.fixed_accept)
        }
        return min(costs, key=costs.__getitem__, default=0)

    def _allow_for_slow_regions(self, chains: Chains, trials: list[Window]) -> Chains:
        """Chooses the extra doublings and the thinning."""
        draws = np.concatenate([trial.draws for trial in trials], axis=1)
        tails = tail_autocorrelation(draws)
        slow = (autocorrelation(draws) if chains.jumps is None else tails) > self.slow
        thin = self.thinning(chains, tails, trials[-1].stats["n_steps"].mean())
        return adjusted(chains, extra_doublings=self.extra_doublings * slow).replace(thin=thin)
