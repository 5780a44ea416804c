"""Chooses the step size and the cap on doublings for a posterior that is nearly standard normal.

On such a posterior a trajectory is a rotation, and a quarter turn gives an independent draw.
NUTS walks on to the half turn or beyond, so a cap saves most of its gradients.
"""

import math

import numpy as np

from jaxfit.sampling.chains import Chains, Window

TARGET_ACCEPT = 0.9
_TURN = 1.8  # The most that the last doubling may rotate. Beyond it, squares correlate again.
_ONE_STEP = 1.5  # A whole trajectory in one step: nearly a quarter turn.
_ONE_STEP_ACCEPT = 0.93  # A rejection there repeats the draw, so they must be rare.
_ERROR_ORDER = 2.6  # The rejection rate grows about as this power of the step size.
_MOST_THINNING = 6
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


def _stickiness(trial: Window) -> float:
    """The slowest coordinate's lag-one autocorrelation, less what noise adds to a maximum."""
    x = trial.draws - trial.draws.mean((0, 1))
    correlation = np.einsum("cnd,cnd->d", x[:, 1:], x[:, :-1]) / np.einsum("cnd,cnd->d", x, x)
    worst = float(np.fmin(correlation, 1).max())
    noise = np.sqrt(2 * np.log(x.shape[2]) * (1 - worst**2) / x[..., 0].size)
    return float(np.clip(worst - noise, 0, 0.999))


def _efficiency(trial: Window) -> float:
    correlation = _stickiness(trial)
    return (1 - correlation) / (1 + correlation) / (trial.stats["n_steps"].mean() + _DRAW_COST)


def _thinning(second: Window, third: Window, max_depth: int, *, rough: bool) -> int:
    """How many transitions to make for each kept draw: more than one if they are cheap and sticky.

    That costs next to no efficiency, and a run of the default length then has enough ESS. A
    `rough` posterior, which may have several modes, has slow corners that a short trial misses.
    """
    draws = np.concatenate([second.draws, third.draws], axis=1)
    size = np.abs(draws - draws.mean((0, 1)))
    correlation = max(_stickiness(third._replace(draws=x)) for x in (draws, size))
    correlation **= 0.6 if rough else 1
    wanted = 1 if correlation < 0.42 else round(math.log(0.15) / math.log(correlation))
    affordable = min(64, 2**max_depth / 4) / third.stats["n_steps"].mean()
    return int(np.clip(min(wanted, affordable), 1, _MOST_THINNING))


def tune(chains: Chains, iterations: int, target_accept: float, max_depth: int) -> None:
    """Spends `iterations` on three trials at fixed settings, and keeps the best settings.

    The first finds the step size and the second measures the cap that goes with it. The third
    tries one step alone if that looks easy, and no cap at all if some coordinate lags.
    """
    length = iterations * 2 // 5
    chains.configure(adapt=False)
    aim(chains, float(np.median(chains.step_size)), max_depth)
    first = chains.window(iterations - 2 * length)
    aim(chains, _step_size_for(target_accept, first), max_depth)
    second = chains.window(length)
    target_accept = _more_careful(target_accept, second)
    step_size, stickiness = _step_size_for(target_accept, second), _stickiness(second)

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
    chains.thin = _thinning(second, third, max_depth, rough=chains.settings.atlas is not None)
    if chains.thin > 1:
        target_accept = (1 + target_accept) / 2  # Each draw has more chances to diverge.
    step_size = _step_size_for(_more_careful(target_accept, third), third)
    aim(chains, step_size, max_depth, capped=capped)
