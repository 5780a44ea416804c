"""Turns leaps on, fits the metric to what they leave, and checks that they reach the mass."""

from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains, Unreached
from jaxfit.chains.window import subsample
from jaxfit.modes.leaps import Leaps
from jaxfit.warmup import metrics
from jaxfit.warmup.hiding import Region
from jaxfit.warmup.lengths import with_depth_cap
from jaxfit.warmup.thinning import effective_share, tail_autocorrelation
from jaxfit.warmup.vantage import Vantage, converted


def _mixing(draws: np.ndarray) -> float:
    return effective_share(tail_autocorrelation(draws))


@dataclass(frozen=True)
class FitLeaps:
    """The warm-up of chains that leap. It comes on top of the iterations that were asked for.

    Leaps that mix slowly are undone, if the chains do better without them and reach the mass too.

    Attributes:
        windows: Their lengths. A fit of the metric comes before each, and after the last.
        gradients: How many draws' gradients a fit takes.
        first_step, depth_cap: Of the trajectories in each window.
        slow, clearly_better: The ESS for each draw below which leaps mix slowly, and the factor by
            which the chains must do better without them.
        least_mass, least_visits: A hidden region of this mass is not reached if it gets less than
            this share of the draws that it is due.
        second_look: The draws of all chains together that must confirm it.
    """

    windows: tuple[int, ...] = (40, 160)
    gradients: int = 512
    first_step: float = 0.5
    depth_cap: int = 6
    slow: float = 0.3
    clearly_better: float = 2.0
    least_mass: float = 0.01
    least_visits: float = 0.25
    second_look: int = 4000

    def __call__(
        self, before: Chains, vantage: Vantage, leaps: Leaps, regions: list[Region]
    ) -> Chains:
        draws = vantage.draws
        chains = with_depth_cap(vantage.chains.replace(leaps=leaps), self.depth_cap).adapting()
        for length in self.windows:
            chains = self._fit_metric(chains, leaps, draws).with_step_size(self.first_step)
            chains, (draws, _) = chains.window(length)
        chains = self._fit_metric(chains, leaps, draws)

        longer = -(-self.second_look // len(draws))
        if _mixing(draws) < self.slow:
            plain, window = before.replace(gradients=chains.gradients).window(longer)
            theirs = converted(window.draws, plain, chains)
            better = _mixing(theirs) > self.clearly_better * _mixing(draws)
            if better and not self._unreached(vantage, regions, theirs):
                return plain
            chains = chains.replace(gradients=plain.gradients)
        if self._unreached(vantage, regions, draws):
            chains, (draws, _) = chains.window(longer)
        missed = self._unreached(vantage, regions, draws)
        places = (Unreached(*vantage.name(r.axis, r.peak), float(r.mass)) for r in missed)
        return chains.replace(unreached=tuple(places))

    def _fit_metric(self, chains: Chains, leaps: Leaps, draws: np.ndarray) -> Chains:
        """To the draws as the kernel sees them."""
        x = subsample(draws, max(self.gradients, metrics.draws_needed(chains.metric)))
        scores, (centre, width) = chains.evaluate(x)[1].copy(), leaps.frame(x)
        x[..., leaps.coordinates] = (x[..., leaps.coordinates] - centre) / width
        scores[..., leaps.coordinates] *= width
        spare = chains.rng("spare").normal(size=x[..., leaps.leaping].shape)
        x[..., leaps.leaping], scores[..., leaps.leaping] = spare, -spare
        return chains.replace(metric=metrics.from_scores(chains.metric, x, scores))

    def _unreached(
        self, vantage: Vantage, regions: list[Region], draws: np.ndarray
    ) -> list[Region]:
        def visits(region: Region) -> float:
            t = draws[..., vantage.terrain.coordinates[region.axis]]
            return float(np.mean((region.low <= t) & (t <= region.high)))

        heavy = (region for region in regions if region.mass > self.least_mass)
        return [region for region in heavy if visits(region) < self.least_visits * region.mass]
