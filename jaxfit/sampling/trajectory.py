"""Chooses the step size and the trajectory's length for a posterior that is nearly standard normal.

On such a posterior a trajectory is a rotation, and a quarter turn gives an independent draw.
NUTS walks on to the half turn or beyond, so a cap on doublings saves most of its gradients. Where
that mixes quickly, one stride of a quarter turn does better still: NUTS with one doubling is HMC.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxfit.sampling.chains import Chains, Window

TARGET_ACCEPT = 0.9
_TURN = 1.8  # The most that the last doubling may rotate. Beyond it, squares correlate again.
_ONE_STEP = 1.5  # A whole trajectory in one step: nearly a quarter turn.
_STRIDE = 1.7  # In several steps: a little more, which makes up for rejections.
_STRIDE_ACCEPT = 0.93  # A rejection there repeats the draw, so they must be rare...
_REJECTION_COST = 20  # ...and a rate r divides the tail ESS by about 1 + 20 r.
_JUMPING_COST = 6  # The same, where jumps move the chain too.
_LONGEST_STRIDE = 6
_ERROR_ORDER = 2.6  # The rejection rate grows about as this power of the step size.
_ENOUGH_ESS, _MOST_THINNING = 1800, 6
_QUICK, _STICKY, _SLACK = 0.3, 0.33, 3


def aim(chains: Chains, step_size: float, max_depth: int, *, capped: bool = True) -> None:
    """Sets the fewest doublings that come near a quarter turn with steps of `step_size`."""
    depth = min(max_depth, max(2, 1 + math.ceil(math.log2(0.63 * _TURN / step_size))))
    max_step = min(_TURN / 2 ** (depth - 1), _ONE_STEP)
    depth = depth if capped else max_depth
    chains.configure(harmonic=True, depth=depth, stride=1, max_step=max_step)
    chains.step_size = min(step_size, max_step)


def _strides(max_depth: int) -> dict[int, float]:
    """The step size that goes with each number of steps."""
    counts = range(1, min(_LONGEST_STRIDE + 1, 2**max_depth))
    return {steps: min(_STRIDE / steps, _ONE_STEP) for steps in counts}


def _stride(chains: Chains, steps: int, max_depth: int) -> None:
    step_size = _strides(max_depth)[steps]
    chains.configure(harmonic=True, depth=1, stride=steps, max_step=step_size)
    chains.step_size = step_size


def cruise(chains: Chains, step_size: float, max_depth: int) -> None:
    """Sets the cheapest quarter turn with steps of about `step_size`."""
    if (steps := round(_STRIDE / step_size)) in _strides(max_depth):
        _stride(chains, steps, max_depth)
    else:
        aim(chains, step_size, max_depth)


def _draw_cost(chains: Chains) -> float:
    """What a draw costs besides its trajectory, in gradients. A timing would break the seed."""
    return 1 + (300 + 4 * chains.target.dim) / (30 + chains.target.width)


def _rejection(trial: Window) -> float:
    return max(1 - trial.stats["acceptance_rate"].mean(), 1e-4)


def _best_stride(chains: Chains, trial: Window, target_accept: float, max_depth: int) -> int | None:
    """The number of steps that should give the most ESS a second, if any is accepted enough."""
    costs, tried, atlas = {}, trial.stats["step_size"].mean(), chains.settings.atlas
    penalty = _JUMPING_COST if atlas is not None and atlas.jumps else _REJECTION_COST
    for steps, step_size in _strides(max_depth).items():
        rejection = _rejection(trial) * (step_size / tried) ** _ERROR_ORDER
        if rejection <= 1 - max(target_accept, _STRIDE_ACCEPT):
            costs[steps] = (steps + _draw_cost(chains)) * (1 + penalty * rejection)
    return min(costs, key=costs.__getitem__, default=None)


def _step_size_for(target_accept: float, trial: Window) -> float:
    factor = ((1 - target_accept) / _rejection(trial)) ** (1 / _ERROR_ORDER)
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


def _spread_stickiness(draws: np.ndarray) -> float:
    """The same, or that of the distances from the mean if they are slower."""
    return max(_stickiness(draws), _stickiness(np.abs(draws - draws.mean((0, 1)))))


def _efficiency(trial: Window) -> float:
    correlation = _stickiness(trial.draws)
    return (1 - correlation) / (1 + correlation) / (trial.stats["n_steps"].mean() + 2)


def _provide_for_corners(chains: Chains, trials: list[Window], draws: int, max_depth: int) -> None:
    """Short trajectories are efficient in the bulk, but crawl through a hard shape's wide corners.

    So some may go further, and a short run makes several transitions for each kept draw. Where
    there may be several modes, there are corners too that a short trial misses.
    """
    x = np.concatenate([trial.draws for trial in trials], axis=1)
    plain, correlation, atlas = _stickiness(x), _spread_stickiness(x), chains.settings.atlas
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
    tries one stride if that looks easy, and no cap at all if some coordinate lags.
    """
    (target_accept, max_depth, draws), length = goal, iterations * 2 // 5
    chains.configure(adapt=False)
    aim(chains, float(np.median(chains.step_size)), max_depth)
    first = chains.window(iterations - 2 * length)
    aim(chains, _step_size_for(target_accept, first), max_depth)
    second = chains.window(length)
    target_accept = _more_careful(target_accept, second)
    step_size, stickiness = _step_size_for(target_accept, second), _stickiness(second.draws)

    steps = _best_stride(chains, second, target_accept, max_depth) if stickiness < _QUICK else None
    if steps:
        _stride(chains, steps, max_depth)
    else:
        aim(chains, step_size, max_depth, capped=stickiness < 0.6)
    third = chains.window(length)
    if steps and _spread_stickiness(third.draws) < _QUICK and not third.stats["diverging"].any():
        steps = _best_stride(chains, third, target_accept, max_depth)
    else:
        steps = None

    _provide_for_corners(chains, [third] if steps else [second, third], draws, max_depth)
    if steps:
        return _stride(chains, steps, max_depth)
    if chains.thin > 1:
        target_accept = (1 + target_accept) / 2  # Each draw has more chances to diverge.
    capped = stickiness < 0.6 or (stickiness < 0.75 and _efficiency(second) > _efficiency(third))
    step_size = _step_size_for(_more_careful(target_accept, third), third)
    aim(chains, step_size, max_depth, capped=capped)
