"""The two warm-ups: the standard windows for fixed coordinates, and the tuned ones for `auto`.

Both pool what the chains learn about the metric, and neither moves a chain towards another.
"""

import numpy as np

from jaxfit.sampling import metric as metrics
from jaxfit.sampling import trajectory
from jaxfit.sampling.chains import Chains, subsample
from jaxfit.sampling.refit import Refitter

TARGET_ACCEPT = 0.8
MIN_TUNED = 60  # A shorter warm-up cannot fit coordinates.
_MIN_WINDOWED = 20  # A shorter one adapts the step size alone.


def doubling(total: int, first: int) -> list[int]:
    """Windows that double from `first`. The last one takes what is left of `total`."""
    return [first, *doubling(total - first, 2 * first)] if total >= 3 * first else [total]


def _fit_metric(chains: Chains, draws: np.ndarray, total: int, dense: bool) -> float:
    draws = subsample(draws, max(total, 5 * len(chains.settings.metric.stretch)))
    _, scores = chains.evaluate(chains.target, draws)
    metric = metrics.from_scores(chains.settings.metric, draws, scores, dense=dense)
    chains.configure(metric=metric)
    return metrics.mismatch(metric, draws, scores)


def standard(chains: Chains, iterations: int, metric: str) -> None:
    """Stan's schedule: the step size throughout, and the metric in windows that double."""
    if iterations < _MIN_WINDOWED:
        chains.skip(iterations)
        return
    opening, closing = (75, 50) if iterations >= 150 else (iterations // 7, iterations // 5)
    chains.skip(opening)
    for length in doubling(iterations - opening - closing, 25):
        draws = chains.window(length).draws
        if metric in {"auto", "diag"}:
            chains.configure(metric=metrics.from_variances(chains.settings.metric, draws))
        else:
            _fit_metric(chains, draws, 512, dense=metric == "dense")
        chains.step_size = chains.step_size
    chains.skip(closing)


def tuned(chains: Chains, iterations: int, metric: str, refit: Refitter | None) -> None:
    """Fits the coordinates and the metric in growing windows, then tries out trajectories."""
    max_depth, target_accept = chains.settings.depth, chains.settings.target_accept
    opening, trials = 10, iterations // 4
    last = (iterations - opening - trials) * 3 // 5
    windows = [*doubling(iterations - opening - trials - last, 10), last]

    chains.configure(depth=min(max_depth, 4), target_accept=TARGET_ACCEPT)
    chains.skip(opening)
    for i, length in enumerate(windows):
        remaining = len(windows) - 1 - i
        draws = chains.window(length).draws
        total = 128 if remaining else 256
        if refit:
            margins = remaining <= 1 and length * len(draws) >= 100
            mismatch = refit(draws, total, margins=margins, final=not remaining)
        else:
            mismatch = _fit_metric(chains, draws, total, dense=metric == "dense")
        if mismatch < 0.5 * np.sqrt(chains.target.dim) + 1:
            trajectory.aim(chains, 0.9 / max(1, mismatch) ** 0.25, max_depth)
        else:
            chains.configure(harmonic=False, depth=min(max_depth, 5 + i), max_step=np.inf)
            chains.step_size = min(0.5, 4 * float(np.median(chains.step_size)))
    trajectory.tune(chains, trials, target_accept, max_depth)
