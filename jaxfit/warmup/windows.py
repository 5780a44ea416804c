"""Stan's window adaptation."""

from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.chains.window import subsample
from jaxfit.warmup import metrics
from jaxfit.warmup.rescue import Rescue
from jaxfit.warmup.stage import Jobs, Stage


def _doubling(total: int, first: int) -> list[int]:
    """Windows that double from `first`. The last one takes what is left of `total`."""
    return [first, *_doubling(total - first, 2 * first)] if total >= 3 * first else [total]


@dataclass(frozen=True)
class Windows(Stage):
    """The step size throughout, and the metric in windows that double.

    All chains share one metric, which comes from the variation within each.

    Attributes:
        opening, closing: Iterations that adapt the step size alone, before and after the windows.
        first_window: The length of the first.
        short_opening, short_closing: The shares of a warm-up that is too short for those three.
        least_iterations: An even shorter one adapts the step size alone.
        gradients: How many draws a dense or low-rank metric is fitted to, at least.
    """

    opening: int = 75
    closing: int = 50
    first_window: int = 25
    short_opening: float = 1 / 7
    short_closing: float = 1 / 5
    least_iterations: int = 20
    gradients: int = 512
    rescue: Rescue = Rescue()

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return self.rescue.prepare(chains)

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        chains = chains.adapting()
        if iterations < self.least_iterations:
            return chains.skip(iterations)
        opening, closing = self.opening, self.closing
        if iterations < opening + self.first_window + closing:
            opening = int(iterations * self.short_opening)
            closing = int(iterations * self.short_closing)
        chains, _ = self.rescue(*chains.window(opening), count=0)
        windows = _doubling(iterations - opening - closing, self.first_window)
        for count, length in enumerate(windows, 1):
            chains, window = chains.window(length)
            last = count == len(windows)
            chains, draws = (chains, window.draws) if last else self.rescue(chains, window, count)
            if draws is not None:
                chains = self._fit_metric(chains, draws).with_step_size(chains.step_size)
        return chains.skip(closing)

    def _fit_metric(self, chains: Chains, draws: np.ndarray) -> Chains:
        if chains.options.metric in {"auto", "diag"}:
            return chains.replace(metric=metrics.from_variances(chains.metric, draws))
        draws = subsample(draws, max(self.gradients, metrics.draws_needed(chains.metric)))
        scores = chains.evaluate(draws)[1]
        return chains.replace(metric=metrics.from_scores(chains.metric, draws, scores))
