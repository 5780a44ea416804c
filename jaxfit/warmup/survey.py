"""Looks along single coordinates for mass that the chains would miss."""

import functools
from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.chains.window import subsample
from jaxfit.modes import laplace
from jaxfit.modes.leaps import Leaps
from jaxfit.modes.ridge import Ridge
from jaxfit.warmup.hiding import Hiding
from jaxfit.warmup.leaping import FitLeaps
from jaxfit.warmup.vantage import Vantage

_EVEN, _STEADY, _STEEP = 2.0, 4.0, 15


def _grid(reach: np.ndarray, count: int) -> np.ndarray:
    """Offsets up to each reach: even up to 2, then geometric up to 50, and then ever sparser."""
    u, span = np.linspace(-1, 1, count), np.arcsinh(reach / _EVEN)[:, None]
    steady = np.minimum(span, _STEADY)
    return _EVEN * np.sinh(steady * u + (span - steady) * u**_STEEP)


def _given(
    vantage: Vantage, nodes: np.ndarray, axis: int, held: list[int], at: np.ndarray
) -> Ridge:
    """The sketch along one axis, while some others keep the values that they have in `at`."""
    start = vantage.summit.copy()
    start[held] = at[held]
    return vantage.terrain.holding(held).sketch(start, np.array([axis]), nodes[[axis]])[0]


class _NotNormal(Exception):
    """The other coordinates are so far from normal that a ridge says nothing of the mass."""


@dataclass(frozen=True)
class Survey:
    """Follows the ridge along each top-level coordinate, far beyond where the chains have been.

    A coordinate that hides some mass gets leaps. A model with a `guess` is left to its own search.

    Attributes:
        draws, checked_draws: How many give the coordinates' covariance, and how many a ridge is
            checked against.
        peaks: How many of each ridge's highest are climbed from, in case they lie off the ridge.
        fewest_nodes, most_nodes: On each ridge, before it is refined.
        work: What the nodes of all ridges may take between those, in units of `Target.cost`.
        fewest_followed, following_work: That many ridges get followers, and more if `work` allows
            this many evaluations for each.
    """

    draws: int = 128
    checked_draws: int = 7
    peaks: int = 3
    fewest_nodes: int = 48
    most_nodes: int = 256
    work: float = 2**17
    fewest_followed: int = 6
    following_work: float = 125
    hiding: Hiding = Hiding()
    leaping: FitLeaps = FitLeaps()

    def __call__(self, chains: Chains, unfitted: Chains, draws: np.ndarray) -> Chains:
        """`draws` lead up to where the chains are, in the coordinates of the `unfitted` ones."""
        if chains.jumps or chains.leaps or chains.options.max_modes < 2:
            return chains
        if (vantage := Vantage.of(chains, unfitted, subsample(draws, self.draws))) is None:
            return chains
        try:
            ridges = self._ridges(chains, vantage)
        except _NotNormal:
            ridges = self._ridges(chains, vantage := vantage.straight())
        if not ridges:
            return chains
        leaps = Leaps.build(ridges, vantage.terrain.coordinates, vantage.summit)
        regions = [each for ridge in ridges for each in self.hiding.regions(chains, vantage, ridge)]
        return self.leaping(chains, vantage, leaps, regions)

    def _nodes(self, vantage: Vantage) -> np.ndarray:
        """Where to evaluate each ridge. Zero is among the places, since spikes are often there."""
        target, zeros = vantage.chains.posterior.target, vantage.zeros
        scale = np.sqrt(np.diag(vantage.terrain.covariance))
        count = np.clip(self.work // (target.cost * len(scale)), self.fewest_nodes, self.most_nodes)
        offsets = _grid(vantage.terrain.reach / scale, int(count) | 1)
        nodes = vantage.summit[:, None] + scale[:, None] * offsets
        inside = np.flatnonzero((nodes[:, 0] < zeros) & (zeros < nodes[:, -1]))
        nodes[inside, np.abs(nodes - zeros[:, None])[inside].argmin(1)] = zeros[inside]
        return nodes

    def _ridges(self, chains: Chains, vantage: Vantage) -> list[Ridge]:
        """The marginals along the fewest coordinates that lead to all the hidden mass."""
        nodes, hides = self._nodes(vantage), functools.partial(self.hiding, chains, vantage)
        sketches = filter(hides, self._sketches(vantage, nodes))
        suspects = filter(hides, (self._climbed(vantage, sketch) for sketch in sketches))
        terrain, summit = vantage.terrain, vantage.summit

        # One region may show along several axes. It is gone once the best is held in the bulk.
        found: dict[int, Ridge] = {}
        bulk = summit + terrain.widths
        for ridge in sorted(suspects, key=lambda ridge: -terrain.depth(ridge, summit)):
            if not found or hides(_given(vantage, nodes, ridge.axis, list(found), bulk).profile()):
                found[ridge.axis] = ridge

        def marginal(axis: int) -> Ridge:
            if not (others := [other for other in found if other != axis]):
                return laplace.marginal(terrain, found[axis])
            rest, sketch = terrain.holding(others), _given(vantage, nodes, axis, others, summit)
            return laplace.marginal(rest, rest.climbed(sketch))

        while True:
            ridges = list(map(marginal, found))
            if not (empty := [ridge.axis for ridge in ridges if not hides(ridge)]):
                return ridges
            del found[empty[-1]]

    def _sketches(self, vantage: Vantage, nodes: np.ndarray) -> list[Ridge]:
        terrain, summit = vantage.terrain, vantage.summit
        affordable = int(self.work // (self.following_work * vantage.chains.target.cost))
        followed = max(self.fewest_followed, affordable)
        sketches = terrain.sketch(summit, np.arange(len(nodes)), nodes, followed)
        if not terrain.following:
            return sketches
        bumps = np.vstack([ridge.points[ridge.peaks()[: self.peaks]] for ridge in sketches])
        peaks = terrain.other_peaks(summit, vantage.starts, bumps)
        return [terrain.through(ridge, peaks) for ridge in sketches]

    def _climbed(self, vantage: Vantage, sketch: Ridge) -> Ridge:
        terrain = vantage.terrain
        away = int(np.argmax(sketch.shares() * sketch.hidden(vantage.summit[sketch.axis])))
        draws = subsample(vantage.draws[:1], self.checked_draws)[0][:, terrain.coordinates]
        if not laplace.holds(terrain, sketch, away, draws, vantage.chains.rng("probes")):
            raise _NotNormal
        return terrain.climbed(sketch)
