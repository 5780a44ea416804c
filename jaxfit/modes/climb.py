"""Newton's method from many points at once, in whatever units the coordinates have."""

import numpy as np

from jaxfit._engine.config import float_limits
from jaxfit.modes.peaks import Evaluate, Peaks

_STEPS = 60
_FIRST_WIDTH = 0.1  # A peak's assumed standard deviation in spans, before any curvature is known.
_WIDEST = 2.0  # The most that it may be, in reaches.
_FURTHEST = 100  # The most that a reach may be, in lengths over which the density changes.
_LEAST_DIFFERENCE, _MOST_DIFFERENCE = 16, 0.1  # In units of rounding, and in standard deviations.
_OPTIMISM = 20  # A climb ends if this many times the gain of its next step leaves it hopeless:
_HOPELESS, _HOPELESS_PER_DIM = 50, 2  # this far behind, in log-density and in log mass alike.
_NECK = 3  # A climb that loses this much log mass has gone into a neck.
_LEAST_GAIN, _LEAST_DAMPING = 0.01, 1e-3  # Below either, a climb has arrived.


def _expand(
    evaluate: Evaluate, x: np.ndarray, width: np.ndarray, span: np.ndarray
) -> tuple[Peaks, np.ndarray]:
    """Differences the gradient over a small part of `width`. Negative curvature is flipped.

    Also returns how far a step may reach in each coordinate. That is 1, unless the density changes
    over very different lengths, and at least `span`.
    """
    limits, eye = float_limits(), np.eye(x.shape[1])
    rounding = _LEAST_DIFFERENCE * limits.eps * np.abs(x) + limits.eps**2
    h = np.maximum(limits.eps**0.3 * width, rounding)
    logdensity, g = evaluate(x[:, None] + np.vstack([0 * eye[0], eye]) * h[:, None])
    usable = np.isfinite(logdensity[:, 0]) & np.isfinite(g).all((1, 2))
    g = np.where(usable[:, None, None], g, 0.0)
    hessian = (g[:, :1] - g[:, 1:]) / h[..., None]
    curvature = np.abs(np.einsum("kii->ki", hessian))
    if (coarse := (h**2 * curvature > _MOST_DIFFERENCE**2) & (h > rounding)).any():
        return _expand(evaluate, x, np.where(coarse, h, width), span)
    steepness = np.maximum(np.abs(g[:, 0]), np.sqrt(curvature))
    length = 1 / np.where(steepness > 0, steepness, 1)
    reach = np.maximum(span, np.clip(1, length, _FURTHEST * length))

    units = (curvature + (_WIDEST * reach) ** -2) ** -0.5
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2 * units[:, None] * units[..., None])
    vectors *= units[..., None]
    least = np.sum((vectors / (_WIDEST * reach)[..., None]) ** 2, 1)
    covariance = vectors / np.maximum(np.abs(values), least + 1e-12)[:, None] @ vectors.mT
    return Peaks(x, np.where(usable, logdensity[:, 0], -np.inf), g[:, 0], covariance), reach


def _hopeful(peaks: Peaks, gain: np.ndarray) -> np.ndarray:
    """A wide peak may be far lower than another, and still the heavier."""
    height, mass = peaks.logdensity, peaks.log_mass
    margin = _OPTIMISM * gain + max(_HOPELESS, _HOPELESS_PER_DIM * peaks.x.shape[1])
    surest = np.max(mass - gain, initial=-np.inf)  # On a slope, the mass means little.
    return (height + margin > height.max(initial=-np.inf)) | (mass + margin > surest)


def climb(evaluate: Evaluate, x: np.ndarray, span: np.ndarray) -> Peaks:
    """With shorter steps for climbers that fall, and longer ones for those that have come far.

    A funnel is highest in its neck, where it has no mass. So a climb that loses mass also returns
    the heaviest point on its way.

    Args:
        span: About how far apart the points are in each coordinate, which may be 0.
    """
    width = np.broadcast_to(_FIRST_WIDTH * np.where(span > 0, span, 1), x.shape)
    (peaks, reach), damping = _expand(evaluate, x.copy(), width, span), np.ones(len(x))
    who = np.arange(len(x))
    heaviest, last = peaks.take(who), peaks.log_mass
    for _ in range(_STEPS):
        step = np.einsum("kij,kj->ki", peaks.covariance, peaks.gradient)
        gain = np.einsum("ki,ki->k", step, peaks.gradient) / 2
        alive = peaks.unshadowed & _hopeful(peaks, gain)
        peaks = peaks.take(alive)
        who, damping = who[alive], damping[alive]
        step, gain, reach = step[alive], gain[alive], reach[alive]
        moving = np.flatnonzero((gain > _LEAST_GAIN) & (damping > _LEAST_DAMPING))
        if not len(moving):
            break
        step *= (damping / np.maximum(1, np.abs(step / reach).max(1)))[:, None]
        old, to = peaks.take(moving), (peaks.x + step)[moving]
        width = np.sqrt(np.einsum("kii->ki", old.covariance))
        new, further = _expand(evaluate, to, width, np.maximum(span, np.abs(to - x[who[moving]])))
        higher = new.logdensity > old.logdensity
        peaks.put(moving[higher], new.take(higher))
        reach[moving[higher]] = further[higher]
        damping[moving] = np.minimum(1, damping[moving] * np.where(higher, 2, 0.25))
        last[who] = peaks.log_mass
        heavier = last[who] > heaviest.take(who).log_mass
        heaviest.put(who[heavier], peaks.take(heavier))
    passed = heaviest.take(heaviest.log_mass > last + _NECK)
    return Peaks(*map(np.concatenate, zip(peaks, passed, strict=True)))
