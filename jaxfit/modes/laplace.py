"""Integrates a ridge's followers out, by a normal approximation at each node."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxfit.modes.ridge import NOWHERE, Ridge
from jaxfit.modes.terrain import NUDGE, Terrain

_ROUNDS, _SETTLED = 8, 0.03  # They end once a node's log mass changes by less.
_FLATTEST, _STIFFEST = 1e-4, 1e16  # Curvatures, in units of the last round's.
_NEGLIGIBLE = 1e-12  # A node's share of the mass.
_NEIGHBOURS = 2  # On each side, in a running median.
_PROBES, _LEEWAY = 32, 1.5  # Draws from a normal approximation, and its error in log-density.


def _approximate(terrain: Terrain, ridge: Ridge) -> tuple[Ridge, np.ndarray]:
    """Also returns each node's axes of one standard deviation, as (node, axis, coordinate).

    The first round is Newton's method. Later ones measure the curvature across a standard
    deviation, which a kink or a flat top cannot mislead.
    """
    free = terrain.given(np.array([ridge.axis]))[0].any(0)
    x, log_mass, embed = ridge.points.copy(), ridge.logdensity.copy(), np.eye(len(free))[free]
    roots = np.tile(np.diag(NUDGE * terrain.widths[free]), (len(x), 1, 1))
    active = np.arange(len(x))
    for count in range(_ROUNDS):
        axes = roots[active] @ embed
        below, above = (terrain(x[active, None] + way * axes).slope for way in (-1, 1))
        hessian = np.nan_to_num((below - above) @ axes.mT / 2).clip(-_STIFFEST, _STIFFEST)
        values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
        values = np.abs(values).clip(_FLATTEST)
        # Narrowing by the whole way would overshoot for ever where the top is flat.
        stretch = values ** np.where((values > 1) & (count > 0), -1 / 4, -1 / 2)
        roots[active] = vectors * stretch[:, None] @ vectors.mT @ roots[active]
        axes, before = roots[active] @ embed, log_mass[active]
        x[active], height, _ = terrain.climb(x[active], axes.mT @ axes)
        log_mass[active] = height + np.linalg.slogdet(roots[active])[1]
        unsettled = (np.abs(log_mass[active] - before) > _SETTLED) & (height > NOWHERE)
        if not len(active := active[unsettled]):
            break
    widths = np.tile(terrain.widths, (len(x), 1))
    widths[:, free] /= np.linalg.norm(np.linalg.pinv(roots / terrain.widths[free]), axis=2)
    return Ridge(ridge.axis, x, widths, log_mass), roots @ embed


def marginal(terrain: Terrain, ridge: Ridge) -> Ridge:
    """The marginal density along the ridge. Its empty ends stay, since no leap goes beyond them."""
    ridge = ridge.refined(terrain.measured)
    heavy, last = np.flatnonzero(ridge.shares() > _NEGLIGIBLE), len(ridge.t) - 1
    low, high = max(int(heavy[0]) - 1, 0), min(int(heavy[-1]) + 1, last)
    middle, _ = _approximate(terrain, ridge.take(slice(low, high + 1)))
    points = np.vstack([ridge.points[:low], middle.points, ridge.points[high + 1 :]])
    widths = np.pad(middle.widths, [(low, last - high), (0, 0)], "edge")
    # A climb that goes astray must not pass for a valley or a spike.
    near = sliding_window_view(np.pad(middle.logdensity, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1)
    logdensity = np.pad(np.median(near, axis=1), (low, last - high), constant_values=NOWHERE)
    return Ridge(ridge.axis, points, widths, logdensity)


def holds(
    terrain: Terrain, ridge: Ridge, node: int, draws: np.ndarray, rng: np.random.Generator
) -> bool:
    """Whether the followers are near normal at one node and at some draws, as in no funnel.

    From its peak to a typical draw, a normal log-density falls by a half for each dimension. That
    must hold for the real density at the normal's draws, and for the normal at the real ones.
    """
    nodes = np.append(node, ridge.nearest(draws[:, ridge.axis]))
    ridge, axes = _approximate(terrain, ridge.take(nodes))
    probes = ridge.points[:, None] + rng.normal(size=(_PROBES, axes.shape[1])) @ axes
    real = np.median(terrain(ridge.points).height[:, None] - terrain(probes).height, axis=1)
    offsets = (draws - ridge.points[1:]) / terrain.widths
    white = offsets[:, None] @ np.linalg.pinv(axes[1:] / terrain.widths)
    normal, expected = np.median(np.sum(white**2, (1, 2))) / 2, axes.shape[1] / 2
    errors = real[0] - expected, np.median(real[1:]) - expected, max(normal - expected, 0) / 2
    return bool(np.max(np.abs(errors)) < _LEEWAY + expected / 2)
