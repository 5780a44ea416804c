"""The warm-ups: standard windows for fixed coordinates, tuned ones for `auto`, and an atlas's.

The first two learn one metric for all chains, from the variation within each.
"""

import numpy as np

from jaxfit.sampling import atlas, trajectory
from jaxfit.sampling import metric as metrics
from jaxfit.sampling.chains import Chains, subsample
from jaxfit.sampling.refit import Refitter
from jaxfit.sampling.rescue import Rescuer
from jaxfit.sampling.trajectory import Goal

TARGET_ACCEPT = 0.8
MIN_TUNED = 60  # A shorter warm-up cannot fit coordinates.
_FAR_FROM_NORMAL = 0.08  # Fisher divergence in each dimension.
_MIN_WINDOWED = 20  # A shorter one adapts the step size alone.


def _doubling(total: int, first: int) -> list[int]:
    """Windows that double from `first`. The last one takes what is left of `total`."""
    return [first, *_doubling(total - first, 2 * first)] if total >= 3 * first else [total]


def _fit_metric(chains: Chains, draws: np.ndarray, total: int, *, dense: bool) -> metrics.Misfit:
    draws = subsample(draws, max(total, 5 * len(chains.settings.metric.stretch)))
    _, scores = chains.evaluate(chains.target, draws)
    metric = metrics.from_scores(chains.settings.metric, draws, scores, dense=dense)
    chains.configure(metric=metric)
    return metrics.misfit(metric, draws, scores)


def standard(chains: Chains, iterations: int, metric: str, rescue: Rescuer) -> None:
    """Stan's schedule: the step size throughout, and the metric in windows that double."""
    if iterations < _MIN_WINDOWED:
        chains.skip(iterations)
        return
    opening, closing = (75, 50) if iterations >= 150 else (iterations // 7, iterations // 5)
    rescue(chains.window(opening))
    windows = _doubling(iterations - opening - closing, 25)
    for i, length in enumerate(windows, 1):
        window = chains.window(length)
        draws = window.draws if i == len(windows) else rescue(window)
        if draws is None:
            continue
        if metric in {"auto", "diag"}:
            chains.configure(metric=metrics.from_variances(chains.settings.metric, draws))
        else:
            _fit_metric(chains, draws, 512, dense=metric == "dense")
        chains.step_size = chains.step_size
    chains.skip(closing)


def tuned(
    chains: Chains,
    iterations: int,
    goal: Goal,
    metric: str,
    rescue: Rescuer,
    refit: Refitter | None,
) -> None:
    """Settles in short windows, fits everything in two long ones, and tries out trajectories."""
    max_depth, nearly_normal = goal.max_depth, 1 + np.sqrt(chains.target.dim)

    def stage(length: int, *, settling: bool = False, final: bool = False) -> metrics.Misfit:
        window = chains.window(length)
        draws = window.draws if final else rescue(window)
        if draws is None:
            return metrics.Misfit()
        total = 256 if final else 128
        if refit:
            margins = not settling and length * len(draws) >= 100
            misfit = refit(draws, total, margins=margins, final=final)
        else:
            misfit = _fit_metric(chains, draws, total, dense=metric == "dense")
        if misfit.shape < nearly_normal and misfit.drift < 1:
            trajectory.cruise(chains, 0.9 / max(1, misfit.shape) ** 0.25, max_depth)
        else:
            # Until the metric is good, long trajectories teach less than more windows do.
            depth = min(max_depth, max(6, chains.settings.depth + 1)) if settling else max_depth
            step_size = min(0.5, 4 * float(np.median(chains.step_size)))
            chains.configure(harmonic=False, depth=depth, stride=1, max_step=np.inf)
            chains.step_size = step_size
        return misfit

    chains.configure(depth=min(max_depth, 4), target_accept=TARGET_ACCEPT)
    length, trials = 10, iterations // 4
    chains.skip(length)
    left, settled, before = iterations - trials - length, 0, np.inf
    while settled < 2 and left - length >= iterations * 0.4:
        misfit = stage(length, settling=True)
        if misfit.drift < 1 and (misfit.shape < nearly_normal or misfit.shape > before / 2):
            settled += 1
        left, length, before = left - length, length * 3 // 2, misfit.shape
    stage(left // 3)
    misfit = stage(left - left // 3, final=True)
    if chains.settings.atlas is not None and misfit.shape > _FAR_FROM_NORMAL * chains.target.dim:
        # The jumps are compiled in already, and they cross one awkward mode quickly too.
        trials -= (length := trials // 3)
        x = subsample(chains.window(length).draws, 1024).reshape(-1, chains.target.dim)
        level, rng = chains.evaluate(chains.target, x)[0], np.random.default_rng(chains.keys[0])
        chains.configure(atlas=atlas.around(x, level, chains.settings.metric, rng))
    trajectory.tune(chains, trials, goal)


def charted(chains: Chains, iterations: int, goal: Goal | None, rng: np.random.Generator) -> None:
    """Grows the atlas and fits it to three windows. With a `goal`, also tries out trajectories."""
    peaks = chains.settings.atlas
    assert peaks is not None
    chains.step_size = 0.5
    if iterations < MIN_TUNED:
        chains.skip(iterations)
        return
    if goal:
        chains.configure(depth=min(goal.max_depth, 3), target_accept=TARGET_ACCEPT)
    lengths, charts = [int(iterations * share) for share in (0.1, 0.2, 0.45)], peaks
    for length in lengths:
        x = subsample(chains.window(length).draws, 2048).reshape(-1, chains.target.dim)
        level, scores = chains.evaluate(chains.target, x)
        charts = atlas.refit(atlas.grow(charts, x, level, rng), x, scores, chains.settings.metric)
        chains.configure(atlas=atlas.relabel(charts, peaks))
        chains.step_size = chains.step_size
    if goal:
        trajectory.tune(chains, iterations - sum(lengths), goal)
    else:
        chains.skip(iterations - sum(lengths))
