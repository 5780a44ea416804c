"""Chooses the step size and the cap on doublings for a posterior that is nearly standard normal.

On such a posterior a trajectory is a rotation, and a quarter turn gives an independent draw.
NUTS walks on to the half turn or beyond, so a cap saves most of its gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxfit.sampling.chains import Chains, Window

TARGET_ACCEPT = 0.9
_TURN = 1.8  # The most that the last doubling may rotate. Beyond it, squares correlate again.
_ONE_STEP = 1.5  # A whole trajectory in one step: nearly a quarter turn.
_ONE_STEP_ACCEPT = 0.93  # A rejection there repeats the draw, so they must be rare.
_ERROR_ORDER = 2.6  # The rejection rate grows about as this power of the step size.
_ENOUGH_ESS, _MOST_THINNING = 1800, 6
_STICKY, _SLACK = 0.33, 3
_DRAW_COST = 2  # What a draw costs besides its trajectory, in gradients.


def aim(chains: Chains, step_size: float, max_depth: int, *, capped: bool = True) -> None:
    """Sets the fewest doublings that come near a quarter turn with steps of `step_size`."""
    depth = min(max_depth, max(2, 1 + math.ceil(math.log2(0.63 * _TURN / step_size))))
    max_step = min(_TURN / 2 ** (depth - 1), _ONE_STEP)
    chains.configure(harmonic=True, depth=depth if capped else max_depth, max_step=max_step)
    chains.step_size = min(step_size, max_step)


def _step_size_for(target_accept: float, trial: Window) -> float:
    rejection = max(1 - trial.stats["acceptance_rate"].mean(), 1e-4)
    factor = ((1 - target_accept) / rejection) ** (1 / _ERROR_ORDER)
    return float(trial.stats["step_size"].mean() * np.clip(factor, 0.3, 2.0))


def _more_careful(target_accept: float, trial: Window) -> float:
    """A higher target, if the trial diverged."""
    return 1 - (1 - target_accept) / 3 if trial.stats["diverging"].any() else target_accept


def _stickiness(draws: np.ndarray) -> float:
    """The slowest coordinate's lag-one autocorrelation, less what noise adds to a maximum."""
    x = draws - draws.mean((0, 1))
    correlation = np.einsum("cnd,cnd->d", x[:, 1:], x[:, :-1]) / np.einsum("cnd,cnd->d", x, x)
    worst = float(np.fmin(correlation, 1).max())
    noise = np.sqrt(2 * np.log(x.shape[2]) * (1 - worst**2) / x[..., 0].size)
    return float(np.clip(worst - noise, 0, 0.999))


def _efficiency(trial: Window) -> float:
    correlation = _stickiness(trial.draws)
    return (1 - correlation) / (1 + correlation) / (trial.stats["n_steps"].mean() + _DRAW_COST)


def _provide_for_corners(chains: Chains, trials: list[Window], draws: int, max_depth: int) -> None:
    """Short trajectories are efficient in the bulk, but crawl through a hard shape's wide corners.

    So some may go further, and a short run makes several transitions for each kept draw. Where
    there may be several modes, there are corners too that a short trial misses.
    """
    x = np.concatenate([trial.draws for trial in trials], axis=1)
    plain = _stickiness(x)
    correlation = max(plain, _stickiness(np.abs(x - x.mean((0, 1)))))
    atlas = chains.settings.atlas
    caution = 1 if atlas is None else 4 if atlas.jumps else 2
    chains.configure(slack=_SLACK * int((plain if atlas is None else correlation) > _STICKY))
    expected = len(x) * draws * (1 - correlation) / (1 + correlation) / caution
    affordable = min(64, 2**max_depth / 4) / trials[-1].stats["n_steps"].mean()
    chains.thin = int(np.clip(min(_ENOUGH_ESS / expected + 0.5, affordable), 1, _MOST_THINNING))


class Goal(NamedTuple):
    """What the user asked for."""

    target_accept: float
    max_depth: int
    draws: int


def tune(chains: Chains, iterations: int, goal: Goal) -> None:
    """Spends `iterations` on three trials at fixed settings, and keeps the best settings.

    The first finds the step size and the second measures the cap that goes with it. The third
    tries one step alone if that looks easy, and no cap at all if some coordinate lags.
    """
    (target_accept, max_depth, draws), length = goal, iterations * 2 // 5
    chains.configure(adapt=False)
    aim(chains, float(np.median(chains.step_size)), max_depth)
    first = chains.window(iterations - 2 * length)
    aim(chains, _step_size_for(target_accept, first), max_depth)
    second = chains.window(length)
    target_accept = _more_careful(target_accept, second)
    step_size, stickiness = _step_size_for(target_accept, second), _stickiness(second.draws)

    one_step_accept = max(target_accept, _ONE_STEP_ACCEPT)
    if _step_size_for(one_step_accept, second) > 0.85 * _ONE_STEP and stickiness < 0.3:
        chains.configure(depth=1, max_step=_ONE_STEP)
        chains.step_size = _ONE_STEP
        stats = chains.window(length).stats
        if stats["acceptance_rate"].mean() < one_step_accept or stats["diverging"].any():
            aim(chains, step_size, max_depth)
        return

    aim(chains, step_size, max_depth, capped=stickiness < 0.6)
    third = chains.window(length)
    capped = stickiness < 0.6 or (stickiness < 0.75 and _efficiency(second) > _efficiency(third))
    _provide_for_corners(chains, [second, third], draws, max_depth)
    if chains.thin > 1:
        target_accept = (1 + target_accept) / 2  # Each draw has more chances to diverge.
    step_size = _step_size_for(_more_careful(target_accept, third), third)
    aim(chains, step_size, max_depth, capped=capped)
