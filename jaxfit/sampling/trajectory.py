"""Chooses the step size and the cap on doublings for a posterior that is nearly standard normal.

On such a posterior a trajectory is a rotation, and a quarter turn gives an independent draw.
NUTS walks on until the half turn or beyond, so a cap saves most of its gradients.
"""

import math

import numpy as np

from jaxfit.sampling.chains import Chains, Window

TARGET_ACCEPT = 0.9
_TURN = 1.9  # The most that the last doubling may rotate. Beyond it, squares correlate again.
_SINGLE_STEP = 1.5  # A whole trajectory in one step: nearly a quarter turn.
_SINGLE_STEP_ACCEPT = 0.93  # A rejection there repeats the draw, so they must be rare.
_ERROR_ORDER = 2.6  # The rejection rate grows about as this power of the step size.
_GRADIENTS_PER_DRAW = 2  # What a draw costs besides its trajectory.


def aim(chains: Chains, step_size: float, max_depth: int, *, extra: int = 0) -> None:
    """Sets the fewest doublings that make a quarter turn with steps of at most `step_size`."""
    depth = max(2, 1 + math.ceil(math.log2(0.6 * _TURN / step_size)))
    max_step = _TURN / 2 ** (min(depth, max_depth) - 1)
    chains.configure(
        harmonic=True, depth=min(depth + extra, max_depth), max_step=min(max_step, _SINGLE_STEP)
    )
    chains.step_size = min(step_size, max_step)


def _rescaled(window: Window, target_accept: float) -> float:
    """The step size that would have given the target acceptance rate."""
    rejection = max(1 - window.stats["acceptance_rate"].mean(), 1e-4)
    factor = ((1 - target_accept) / rejection) ** (1 / _ERROR_ORDER)
    return float(window.stats["step_size"].mean() * np.clip(factor, 0.3, 2.0))


def _stickiness(window: Window) -> float:
    """The slowest coordinate's lag-one autocorrelation, less what noise adds to a maximum."""
    x = window.draws - window.draws.mean((0, 1))
    correlation = np.einsum("cnd,cnd->d", x[:, 1:], x[:, :-1]) / np.einsum("cnd,cnd->d", x, x)
    worst = float(np.fmin(correlation, 1).max())
    noise = np.sqrt(2 * np.log(x.shape[2]) * (1 - worst**2) / x[..., 0].size)
    return float(np.clip(worst - noise, 0, 0.999))


def _efficiency(window: Window) -> float:
    correlation = _stickiness(window)
    cost = window.stats["n_steps"].mean() + _GRADIENTS_PER_DRAW
    return (1 - correlation) / (1 + correlation) / cost


def tune(chains: Chains, iterations: int, target_accept: float, max_depth: int) -> None:
    """Spends `iterations` on trials at fixed settings, pooled over the chains."""
    chains.configure(adapt=False)
    first, second, third = np.diff(np.array([0, 0.2, 0.6, 1]) * iterations // 1).astype(int)
    aim(chains, float(np.median(chains.step_size)), max_depth)
    step_size = _rescaled(chains.window(first), target_accept)

    aim(chains, step_size, max_depth)
    capped = chains.window(second)
    if capped.stats["diverging"].any():
        target_accept = 1 - (1 - target_accept) / 3
    step_size = _rescaled(capped, target_accept)

    if (
        _rescaled(capped, max(target_accept, _SINGLE_STEP_ACCEPT)) > 0.85 * _SINGLE_STEP
        and _stickiness(capped) < 0.3
    ):
        chains.configure(depth=1, max_step=_SINGLE_STEP)
        chains.step_size = _SINGLE_STEP
        stats = chains.window(third).stats
        if (
            stats["acceptance_rate"].mean() < max(target_accept, _SINGLE_STEP_ACCEPT)
            or stats["diverging"].any()
        ):
            aim(chains, step_size, max_depth)
        return

    extra = max_depth if _stickiness(capped) > 0.6 else 0
    aim(chains, step_size, max_depth, extra=extra)
    last = chains.window(third)
    if last.stats["diverging"].any():
        target_accept = 1 - (1 - target_accept) / 3
    if extra and _efficiency(last) < _efficiency(capped) and _stickiness(capped) < 0.75:
        extra = 0
    aim(chains, _rescaled(last, target_accept), max_depth, extra=extra)
