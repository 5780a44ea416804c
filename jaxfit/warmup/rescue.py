"""Restarts chains that warm-up has lost, before they spoil what the others learn."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_object
from jaxfit._engine.rows import Rows
from jaxfit.chains.chains import Chains
from jaxfit.chains.starts import start
from jaxfit.chains.window import Window, subsample
from jaxfit.core.target import Target
from jaxfit.warmup import metrics
from jaxfit.warmup.coordinates import maps_of
from jaxfit.warmup.stage import Jobs


def _round_trip(target: Target, x: Array) -> Array:
    return target.unconstrain(target.params(x))


@per_object
def _whole_round_trip(target: Target) -> Rows:
    return Rows(_round_trip, target, width=target.dim, most=4)


@dataclass(frozen=True)
class Rescue:
    """Finds two kinds of lost chain, and moves each to where another chain is.

    One is where rounding has erased its coordinates: at sigma = 1e-18, mu + sigma z no longer
    depends on z. The other is stranded where there is next to no probability. A chain in any mode
    that could matter stays where it is, so that R-hat still sees it.

    Attributes:
        rounding_windows: How many of the first windows are checked for rounding. Only the first
            fall from the starting point is steep enough to throw a chain that far.
        tolerance: How much a coordinate may change on the way to the parameters and back.
        negligible: How far a stranded chain is below the median one, in log probability, besides
            one for each dimension.
        arrival_windows: After so many windows, the chains are also compared with the best one.
        slight: How far a stranded chain is below that, besides a half for each dimension.
        patience: A chain that is still climbing is credited with this many times its last rise.
        gradients: How many draws measure the volume around the chains.
    """

    rounding_windows: int = 3
    tolerance: float = 1e-2
    negligible: float = 50
    arrival_windows: int = 2
    slight: float = 15
    patience: float = 3
    gradients: int = 512

    def prepare(self, chains: Chains) -> Jobs:
        programs = maps_of(chains) or [_whole_round_trip(chains.posterior.target)]
        return [program.compiled for program in programs]

    def at_start(self, chains: Chains) -> Chains:
        """Replaces starting points at which rounding leaves the sampler nothing to follow."""
        coarse = np.spacing(np.abs(chains.state.logdensity)) > 1
        return _restart(chains, self._erased(chains) | coarse)[0]

    def __call__(
        self, chains: Chains, window: Window, count: int
    ) -> tuple[Chains, np.ndarray | None]:
        """Also returns the draws that are worth learning from, if any.

        Args:
            count: How many windows came before this one.
        """
        lost = self._stranded(chains, window, count)
        if count < self.rounding_windows:
            lost |= self._erased(chains)
        chains, source = _restart(chains, lost)
        return chains, None if source is None else window.draws[source]

    def margin(self, chains: Chains) -> float:
        """By how much the log-densities of chains that have arrived may differ."""
        return self.slight + chains.target.dim / 2

    def _erased(self, chains: Chains) -> np.ndarray:
        target, position = chains.target, chains.state.position
        if maps := maps_of(chains):  # Fitting the layers compiles these anyway.
            back = maps.inverse(target, maps.forward(target, position))[0]
        else:
            back = _whole_round_trip(chains.posterior.target)(target, position)
        return ~np.isclose(back, position, rtol=self.tolerance, atol=self.tolerance).all(1)

    def _stranded(self, chains: Chains, window: Window, count: int) -> np.ndarray:
        """Judged by the density and by the volume around each chain."""
        dim, lp = chains.target.dim, window.stats["lp"]
        half = lp.shape[1] // 2
        level = lp[:, half:].mean(1)
        rise = np.maximum(level - lp[:, : max(half, 1)].mean(1), 0)
        hope = self.patience * rise if count >= self.arrival_windows else np.inf

        def far_below(volume: np.ndarray | float) -> np.ndarray:
            last, mass = lp[:, -1] + volume, level + volume
            behind = last < np.median(last) - self.negligible - dim
            return behind | (mass + hope < mass.max() - self.margin(chains))

        if not (low := far_below(0.0)).any():
            return low
        draws = subsample(window.draws, self.gradients)
        return low & far_below(metrics.log_volumes(draws, chains.evaluate(draws)[1]))


def _restart(chains: Chains, lost: np.ndarray) -> tuple[Chains, np.ndarray | None]:
    """Also returns which chain each one now continues, or None if all had to start afresh."""
    source = np.arange(len(lost))
    if not lost.any():
        return chains, source
    chains = chains.replace(restarts=chains.restarts + int(lost.sum()))
    if lost.all():
        return start(chains), None
    source[lost] = np.resize(np.flatnonzero(~lost), lost.sum())
    moved = chains.replace(state=chains.state.at(*(part[source] for part in chains.state[:3])))
    return moved.with_step_size(chains.step_size[source], chains.averaging.max_step), source
