"""Restarts chains that warm-up has lost, before they spoil what the others learn.

A chain in any mode that could matter stays where it is, so that R-hat still sees it.
"""

from collections.abc import Callable

import numpy as np
from jax import Array

from jaxfit.core.target import Target
from jaxfit.sampling.chains import Chains, Window, subsample

_NEGLIGIBLE = 50  # In log probability, plus one for each dimension.
_ROUNDING_CHECKS = 3  # Only the first fall is steep enough to throw a chain that far.


def round_trip(target: Target, x: Array) -> Array:
    return target.unconstrain(target.params(x))


class Rescuer:
    """Finds two kinds of lost chain.

    One is where rounding has erased its coordinates: at sigma = 1e-18, mu + sigma z no longer
    depends on z. The other is stranded where there is next to no probability.
    """

    def __init__(
        self,
        chains: Chains,
        round_trip: Callable[[Target, np.ndarray], np.ndarray],
        start_afresh: Callable[[], None],
    ) -> None:
        self.chains, self.round_trip, self.start_afresh = chains, round_trip, start_afresh
        self.checks = 0

    def at_start(self) -> None:
        """Replaces starting points at which rounding leaves the sampler nothing to follow."""
        level = self.chains.state.logdensity
        self._restart(self._erased() | (np.spacing(np.abs(level)) > 1))

    def __call__(self, window: Window) -> np.ndarray | None:
        """Restarts lost chains, and returns the draws that are worth learning from, if any."""
        source = self._restart(self._erased() | self._stranded(window))
        return None if source is None else window.draws[source]

    def _erased(self) -> np.ndarray:
        self.checks += 1
        position = self.chains.state.position
        if self.checks > _ROUNDING_CHECKS:
            return np.zeros(len(position), bool)
        back = self.round_trip(self.chains.target, position)
        return ~np.isclose(back, position, rtol=1e-2, atol=1e-2).all(1)

    def _stranded(self, window: Window) -> np.ndarray:
        """Judged by the density and by the volume around each chain."""

        def far_below(values: np.ndarray) -> np.ndarray:
            return values < np.median(values) - _NEGLIGIBLE - self.chains.target.dim

        level = window.stats["lp"][:, -1]
        if not far_below(level).any():
            return far_below(level)
        draws = subsample(window.draws, 128)
        _, scores = self.chains.evaluate(self.chains.target, draws)
        log_widths = np.nan_to_num(np.log(draws.std(1) / scores.std(1)) / 2, posinf=0, neginf=0)
        return far_below(level) & far_below(level + log_widths.sum(1))

    def _restart(self, lost: np.ndarray) -> np.ndarray | None:
        """Moves each lost chain to where another is, and returns which. Or starts all afresh."""
        chains, source = self.chains, np.arange(len(lost))
        chains.restarts += int(lost.sum())
        if lost.all():
            self.start_afresh()
            return None
        if lost.any():
            source[lost] = np.resize(np.flatnonzero(~lost), lost.sum())
            chains.move(*(part[source] for part in chains.state[:3]))
            chains.step_size = chains.step_size[source]
        return source
