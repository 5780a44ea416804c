"""Stages for a model that may have several modes: finding them, and fitting the jumps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.chains.starts import disperse
from jaxfit.chains.window import subsample
from jaxfit.modes import mixture as mixtures
from jaxfit.modes.census import Census
from jaxfit.modes.jumps import ModeJumps
from jaxfit.modes.search import Search
from jaxfit.warmup import metrics
from jaxfit.warmup.lengths import with_depth_cap
from jaxfit.warmup.stage import Jobs, Stage, split


def has_jumps(chains: Chains) -> bool:
    return chains.jumps is not None and bool(chains.jumps.active)


def in_heaviest_mode(mode: np.ndarray) -> np.ndarray:
    """Which draws have the commonest of these labels."""
    return mode == np.bincount(mode.astype(int).ravel()).argmax()


def _with_mixture(
    chains: Chains, mixture: mixtures.Mixture, covariances: Iterable[np.ndarray], census: Census
) -> Chains:
    pairs = zip(mixture.mean, covariances, strict=False)
    local = [metrics.from_covariance(chains.metric, *pair) for pair in pairs]
    jumps = ModeJumps.build(mixture, local, active=mixture.size > 1)
    return chains.replace(jumps=jumps._replace(census=census))


@dataclass(frozen=True)
class FindModes(Stage):
    """Searches for the modes, and spreads the chains over them. Several turn the jumps on.

    Attributes:
        climbing_chains: How many of the chains' own points are climbed from, besides the guesses.
        keep_points: Whether the chains stay where they are. One that is in a mode of no weight can
            then never jump out of it.
    """

    climbing_chains: int = 1
    keep_points: bool = False

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        search = Search(chains.target, chains.evaluator)
        return [search.guess.compiled] if search.guess else []

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        search, points = Search(chains.target, chains.evaluator), chains.state.position
        found = search(chains.rng("search"), points[: self.climbing_chains])
        if found is None:
            return chains
        peaks = found.mixture(chains.options.max_modes)
        chains = chains if self.keep_points else disperse(chains, peaks)
        assert chains.jumps is not None
        census = chains.jumps.census
        if len(found.places) > 1:
            params, count = search.params(found.places), len(found.places)
            place = np.hstack(
                [params[name].reshape(count, -1) for name in chains.posterior.supports]
            )
            census = census.listing(place, left_out=found.mass[peaks.size :])
        return _with_mixture(chains, peaks, peaks.scale, census)


@dataclass(frozen=True)
class FitMixture(Stage):
    """Grows the mixture that chains jump by, and fits it and its metrics to a few windows.

    Attributes:
        windows: The proportions in which they divide the iterations.
        least_iterations: A shorter warm-up adapts the step size alone.
        first_step: The step size to start from.
        depth_cap: On the doublings of an adjustable NUTS meanwhile, if any.
        gradients: How many draws' gradients a fit takes.
    """

    windows: tuple[float, ...] = (2, 4, 9)
    least_iterations: int = 45
    first_step: float = 0.5
    depth_cap: int | None = 3
    gradients: int = 2048

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        if chains.jumps is None or not chains.jumps.active:
            raise ValueError(
                "FitMixture needs several modes, and the search found no more than one."
            )
        peaks = mixture = chains.jumps.mixture
        census = chains.jumps.census
        chains = chains.with_step_size(self.first_step).adapting()
        if iterations < self.least_iterations:
            return chains.skip(iterations)
        chains = with_depth_cap(chains, self.depth_cap) if self.depth_cap else chains
        for length in split(iterations, self.windows):
            chains, window = chains.window(length)
            x = subsample(window.draws, self.gradients).reshape(-1, chains.target.dim)
            logdensity, scores = chains.evaluate(x)
            if chains.target.dim > mixtures.FEW_DIMENSIONS:
                mixture = mixtures.match_scores(mixture, x, scores, peaks.weight[: peaks.size])
                covariances = list(mixture.scale)
            else:
                mixture = mixtures.fit(mixtures.grow(mixture, x, logdensity, chains.rng("grow")), x)
                mixture = mixtures.relabel(mixture, peaks)
                covariances = mixtures.local_covariances(mixture, x, scores)
            chains = _with_mixture(chains, mixture, covariances, census)
            chains = chains.with_step_size(chains.step_size)
        census = census.weighed(mixture, chains.evaluate, chains.rng("census"))
        assert chains.jumps is not None
        chains = chains.replace(jumps=chains.jumps._replace(census=census))
        # What cannot use a metric for each component gets that of the heaviest mode.
        kept = in_heaviest_mode(subsample(window.stats["mode"], self.gradients)).ravel()
        return chains.replace(
            metric=metrics.from_scores(chains.metric, x[None, kept], scores[None, kept])
        )


@dataclass(frozen=True)
class CoverMode(Stage):
    """Turns jumps on within one mode that is far from normal, since they are compiled in anyway.

    Attributes:
        far_from_normal: The Fisher divergence for each dimension from which it is needed.
        draws: How many the mixture is fitted to.
    """

    far_from_normal: float = 0.08
    draws: int = 1024

    def is_needed(self, chains: Chains) -> bool:
        poor = chains.misfit > self.far_from_normal * chains.target.dim
        return chains.jumps is not None and not chains.jumps.active and poor

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        chains, window = chains.window(iterations)
        x = subsample(window.draws, self.draws).reshape(-1, chains.target.dim)
        mixture = mixtures.around(x, chains.evaluate(x)[0], chains.rng("cover"))
        assert chains.jumps is not None
        jumps = ModeJumps.build(mixture, [chains.metric])._replace(census=chains.jumps.census)
        return chains.replace(jumps=jumps)
