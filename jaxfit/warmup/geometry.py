"""Fits the coordinates and the metric, until the posterior is nearly standard normal in them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfit._engine import inputs
from jaxfit.chains.chains import Chains
from jaxfit.chains.window import subsample
from jaxfit.kernels.base import MOST_DEPTH
from jaxfit.kernels.metric import Metric
from jaxfit.warmup import coordinates, metrics
from jaxfit.warmup.coordinates import Sample, View
from jaxfit.warmup.lengths import Lengths, with_depth_cap
from jaxfit.warmup.metrics import Misfit
from jaxfit.warmup.rescue import Rescue
from jaxfit.warmup.stage import Jobs, Stage, split


class _Candidate(NamedTuple):
    misfit: Misfit
    view: View
    metric: Metric


def _judge(view: View, previous: Metric) -> _Candidate:
    metric = metrics.from_scores(previous, view.draws, view.scores)
    finite = np.isfinite(view.logdensity).all()
    misfit = metrics.misfit(metric, view.draws, view.scores) if finite else Misfit()
    return _Candidate(misfit, view, metric)


@dataclass(frozen=True)
class FitGeometry(Stage):
    """Short windows until the chains settle, and then two long ones. Each ends with a fit.

    A fit pools all chains, and changes their coordinates without moving them, so R-hat still sees
    them disagree. It minimises the Fisher divergence from a standard normal.

    Attributes:
        target_accept: For the step size meanwhile.
        first_window, growth: The first short window's length, and the factor from each to the next.
            As many iterations before it are discarded.
        long_share: The least share of the iterations that is left to the long windows.
        long_windows: The proportions in which they divide it.
        max_drift: The chains are not settled while a mean gradient, whitened, is above this.
        progress: Nor while a window still cuts the divergence by this factor.
        settled_windows: How many short windows must find them settled.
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
    """

    target_accept: float = 0.8
    first_window: int = 10
    growth: float = 1.5
    long_share: float = 0.533
    long_windows: tuple[float, ...] = (1, 2)
    max_drift: float = 1.0
    progress: float = 2.0
    settled_windows: int = 2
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

    @property
    def fits_coordinates(self) -> bool:
        return True

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        inputs.count(f"{self.name}'s part of warmup", iterations, 3 * self.first_window)
        return self.rescue.prepare(chains)  # With the maps that a fit needs.

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        chains, left, count = self._settle(chains, iterations)
        *earlier, last = split(left, self.long_windows)
        for i, length in enumerate(earlier, count):
            chains, draws = self.rescue(*chains.window(length), i)
            settled = length * len(chains.keys) >= self.settled_draws
            chains = self._set_trajectory(*self._fit(chains, draws, settled=settled), MOST_DEPTH)
        chains, window = chains.window(last)
        settled = last * len(chains.keys) >= self.settled_draws
        chains, misfit = self._fit(chains, window.draws, settled=settled, final=True)
        return self._set_trajectory(chains, misfit, MOST_DEPTH).replace(misfit=misfit.divergence)

    def _settle(self, chains: Chains, iterations: int) -> tuple[Chains, int, int]:
        """Runs the short windows. Also returns the iterations left, and how many windows ran."""
        length, opening, depth = self.first_window, self.first_window, self.settling_depth
        chains = with_depth_cap(chains.adapting(self.target_accept), self.first_depth)
        left, count, settled, before = iterations - opening, 0, 0, np.inf
        while settled < self.settled_windows and left - length >= iterations * self.long_share:
            chains, window = chains.window(length, discard=0 if count else opening)
            chains, misfit = self._fit(*self.rescue(chains, window, count), settled=False)
            chains = self._set_trajectory(chains, misfit, depth)
            normal = self._is_nearly_normal(chains, misfit)
            stalled = misfit.drift < self.max_drift and misfit.divergence > before / self.progress
            settled, before = settled + (normal or stalled), misfit.divergence
            left, count, length = left - length, count + 1, int(length * self.growth)
            depth = self.settling_depth if normal else depth + 1
        return chains if count else chains.skip(opening), left, count

    def _is_nearly_normal(self, chains: Chains, misfit: Misfit) -> bool:
        return misfit.divergence < 1 + chains.target.dim**0.5 and misfit.drift < self.max_drift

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
        """The final fit is also weighed against simpler forms, if it is poor."""
        chains, fitted = sample.chains, sample.fit()
        best = _judge(sample.view(fitted), chains.metric)
        if best.misfit.divergence >= (self.poor_fit * chains.target.dim if final else np.inf):
            forms = coordinates.alternatives(fitted, coordinates.layers_of(chains.posterior.target))
            rivals = [_judge(sample.view(layers), chains.metric) for layers in forms]
            best = min([best, *rivals], key=lambda candidate: candidate.misfit.divergence)
        misfit, view, metric = best
        if misfit.divergence < np.inf:
            state = chains.state.at(view.draws[:, -1], view.logdensity[:, -1], view.scores[:, -1])
            learned = coordinates.learned(fitted, view) if final else None
            chains = chains.replace(target=view.target, state=state, metric=metric, learned=learned)
        return chains, misfit
