"""Fits the coordinates and the metric, until the posterior is nearly standard normal in them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxfit._engine import inputs
from jaxfit.chains.chains import Chains
from jaxfit.chains.window import subsample
from jaxfit.kernels.base import MOST_DEPTH
from jaxfit.kernels.metric import Metric
from jaxfit.warmup import coordinates, metrics
from jaxfit.warmup.approach import Approach
from jaxfit.warmup.coordinates import Sample, View
from jaxfit.warmup.lengths import Lengths, with_depth_cap
from jaxfit.warmup.metrics import Misfit
from jaxfit.warmup.rescue import Rescue
from jaxfit.warmup.stage import Jobs, Stage, split
from jaxfit.warmup.survey import Survey


class _Candidate(NamedTuple):
    misfit: Misfit
    view: View
    metric: Metric


def _judge(view: View, previous: Metric) -> _Candidate:
    metric = metrics.from_scores(previous, view.draws, view.scores)
    finite = np.isfinite(view.logdensity).all()
    misfit = metrics.misfit(metric, view.draws, view.scores) if finite else Misfit()
    return _Candidate(misfit, view, metric)


def _nearly_normal(chains: Chains) -> float:
    """The Fisher divergence up to which a quarter turn still gives a good draw."""
    return 1 + chains.target.dim**0.5


def _rewound(chains: Chains, start: Chains) -> Chains:
    """As they were at `start`, but for the counts of what they have done since."""
    state = chains.state.at(*start.state[:3])
    return start.replace(state=state, gradients=chains.gradients, restarts=chains.restarts)


@dataclass(frozen=True)
class FitGeometry(Stage):
    """Short windows until the chains settle, and then two long ones. Each ends with a fit.

    A fit pools all chains, and changes their coordinates without moving them, so R-hat still sees
    them disagree. It minimises the Fisher divergence from a standard normal, and is undone if the
    coordinates from before it have less.

    Attributes:
        target_accept: For the step size meanwhile.
        first_window, growth: The first short window's length, and the factor from each to the next.
            As many iterations before it are discarded.
        long_share: The least share of the iterations that is left to the long windows.
        long_windows: The proportions in which they divide it.
        max_drift: The chains are not settled while a mean gradient, whitened, is above this.
        progress: Nor while a window still cuts the divergence by this factor.
        settled_windows: How many short windows must find them settled.
        least_coverage: The last must also have this whitened variance in every direction, and
            chains of about one log-density.
        least_relapse: The stage begins again, from where it is, if a long window finds the chains
            unsettled and this many iterations are left.
        settled_draws: With fewer draws than this, even a long window counts as unsettled.
        gradients, final_gradients: How many draws' gradients a fit takes.
        more_draws: How many times as many draws a layer gets that needs no gradients.
        poor_fit: From this divergence for each dimension, the layers' simpler forms are tried.
        normal_step: The step size for a standard normal. It falls as the divergence's fourth root.
        first_depth, settling_depth: Caps on doublings in the first window, and in the other short
            ones, where it then rises by one each time. Until the metric is good, long trajectories
            teach less than more windows do.
        step_growth, largest_step: After a fit that is far from normal, the step size starts from
            this multiple of the last one, up to that limit.
        survey: What looks for hidden mass at the end, if the last window is settled.
        approach: If a short window shows that the posterior is far away or in other units, all
            that was fitted is dropped, and this brings the chains from where they started.
    """

    target_accept: float = 0.8
    first_window: int = 10
    growth: float = 1.5
    long_share: float = 0.533
    long_windows: tuple[float, ...] = (1, 2)
    max_drift: float = 1.0
    progress: float = 2.0
    settled_windows: int = 2
    least_coverage: float = 0.05
    least_relapse: int = 150
    settled_draws: int = 100
    gradients: int = 128
    final_gradients: int = 256
    more_draws: int = 8
    poor_fit: float = 0.1
    normal_step: float = 0.9
    first_depth: int = 4
    settling_depth: int = 6
    step_growth: float = 4.0
    largest_step: float = 0.5
    lengths: Lengths = Lengths()
    rescue: Rescue = Rescue()
    approach: Approach | None = Approach()
    survey: Survey | None = Survey()

    @property
    def fits_coordinates(self) -> bool:
        return True

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        inputs.count(f"{self.name}'s part of warmup", iterations, 3 * self.first_window)
        return self.rescue.prepare(chains)  # With the maps that a fit needs.

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        chains, left, count = self._settle(chains, iterations, opening=self.first_window)
        *earlier, last = split(left, self.long_windows)
        for i, length in enumerate(earlier, count):
            chains, draws = self.rescue(*chains.window(length), i)
            settled = length * len(chains.keys) >= self.settled_draws
            fitted, misfit = self._fit(chains, draws, settled=settled)
            left -= length
            if misfit.drift > self.max_drift and left >= self.least_relapse:
                chains, misfit = self._fit(chains, draws, settled=False)
                return self(self._set_trajectory(chains, misfit, MOST_DEPTH), left)
            chains = self._set_trajectory(fitted, misfit, MOST_DEPTH)
        chains, window = chains.window(last)
        settled = last * len(chains.keys) >= self.settled_draws
        fitted, misfit = self._fit(chains, window.draws, settled=settled, final=True)
        fitted = self._set_trajectory(fitted, misfit, MOST_DEPTH).replace(misfit=misfit.divergence)
        return self.survey(fitted, chains, window.draws) if self.survey and settled else fitted

    def _settle(self, start: Chains, iterations: int, opening: int) -> tuple[Chains, int, int]:
        """Runs the short windows. Also returns the iterations left, and how many windows ran."""
        length, depth = self.first_window, self.settling_depth
        chains = with_depth_cap(start.adapting(self.target_accept), self.first_depth)
        left, count, settled, before = iterations - opening, 0, 0, np.inf
        while left - length >= iterations * self.long_share:
            chains, window = chains.window(length, discard=0 if count else opening)
            chains, misfit = self._fit(*self.rescue(chains, window, count), settled=False)
            if self.approach and self.approach.is_needed(chains, misfit.drift, count):
                arrived = self.approach(_rewound(chains, start))
                return replace(self, approach=None)._settle(arrived, left - length, opening=0)
            chains = self._set_trajectory(chains, misfit, depth)
            normal = self._is_nearly_normal(chains, misfit)
            stalled = misfit.drift < self.max_drift and misfit.divergence > before / self.progress
            settled, before = settled + (normal or stalled), misfit.divergence
            left, count, length = left - length, count + 1, int(length * self.growth)
            depth = self.settling_depth if normal else depth + 1
            level = np.ptp(window.stats["lp"].mean(1)) < self.rescue.margin(chains)
            if settled >= self.settled_windows and level and misfit.coverage > self.least_coverage:
                break
        return chains if count else chains.skip(opening), left, count

    def _is_nearly_normal(self, chains: Chains, misfit: Misfit) -> bool:
        return misfit.divergence < _nearly_normal(chains) and misfit.drift < self.max_drift

    def _set_trajectory(self, chains: Chains, misfit: Misfit, depth: int) -> Chains:
        """For the next window: a quarter turn if the fit is good, and else `depth` doublings."""
        if self._is_nearly_normal(chains, misfit):
            step_size = self.normal_step / max(1, misfit.divergence) ** 0.25
            return self.lengths.cheapest(chains, step_size)
        step_size = min(self.largest_step, self.step_growth * float(np.median(chains.step_size)))
        return with_depth_cap(chains, depth).with_step_size(step_size)

    def _fit(
        self, chains: Chains, draws: np.ndarray | None, *, settled: bool, final: bool = False
    ) -> tuple[Chains, Misfit]:
        """Also returns the misfit that is left."""
        if draws is None:
            return chains, Misfit()
        maps, total = coordinates.maps_of(chains), self.final_gradients if final else self.gradients
        if maps is None or chains.options.metric == "dense":
            total = max(total, metrics.draws_needed(chains.metric))
        if maps is None:
            draws = subsample(draws, total)
            best = _judge(View(chains.target, [], draws, *chains.evaluate(draws)), chains.metric)
            return chains.replace(metric=best.metric), best.misfit
        draws = subsample(draws, total * self.more_draws if settled else total)
        many = maps.forward(chains.target, draws)
        return self._fit_layers(Sample(chains, maps, subsample(many, total), many, settled), final)

    def _fit_layers(self, sample: Sample, final: bool) -> tuple[Chains, Misfit]:
        """A poor fit is weighed against the layers before it, and if final against simpler forms.

        Each layer was fitted in a view of those before it, so these rivals cost no gradients. A
        costly layer is dropped if the posterior is nearly normal without it.
        """
        chains, fitted = sample.chains, sample.fit()
        best = _judge(sample.view(fitted), chains.metric)
        divergence, forms = best.misfit.divergence, []
        if divergence >= _nearly_normal(chains):
            forms.append(coordinates.layers_of(chains.target))
        if final and divergence >= self.poor_fit * chains.target.dim:
            initial = coordinates.layers_of(chains.posterior.target)
            forms += coordinates.alternatives(fitted, initial)
        for layers in forms:
            sample.view(layers)
        if forms:
            rivals = [_judge(x, chains.metric) for x in sample.views.values() if x is not best.view]
            best = min([best, *rivals], key=lambda candidate: candidate.misfit.divergence)
        layers = coordinates.layers_of(best.view.target)
        if sample.settled and (cheaper := [layer.cheaper() for layer in layers]) != layers:
            rival = _judge(sample.view(cheaper), chains.metric)
            best = rival if self._is_nearly_normal(chains, rival.misfit) else best
        misfit, view, metric = best
        if misfit.divergence < np.inf:
            state = chains.state.at(view.draws[:, -1], view.logdensity[:, -1], view.scores[:, -1])
            learned = coordinates.learned(fitted, view) if final else None
            chains = chains.replace(target=view.target, state=state, metric=metric, learned=learned)
        return chains, misfit
