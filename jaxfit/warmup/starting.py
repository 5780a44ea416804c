"""What comes before any adaptation: starting points, `partial` weights and the search for modes."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxfit._engine.compiled import pack, submit
from jaxfit.auto.layer import Learned
from jaxfit.auto.variational import fit_centering, with_weights
from jaxfit.chains.chains import Chains
from jaxfit.chains.starts import Init, start
from jaxfit.posterior import freeze
from jaxfit.warmup.modes import FindModes
from jaxfit.warmup.rescue import Rescue
from jaxfit.warmup.stage import Jobs, Stage

_GIVEN_CLIMBERS = 8  # How many of a user's starting points the search climbs from.


@dataclass(frozen=True)
class Start(Stage):
    """Moves the chains to `init`, or to random points."""

    init: Init
    rescue: Rescue = Rescue()

    def _checks(self, chains: Chains) -> bool:
        return self.init is not None and chains.options.warmup > 0

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return self.rescue.prepare(chains) if self._checks(chains) else []

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        chains = start(chains, self.init)
        return self.rescue.at_start(chains) if self._checks(chains) else chains


@dataclass(frozen=True)
class FitCentering(Stage):
    """Learns the weights of the `partial` parametrization, from the first chain's start."""

    init: Init

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return [submit(fit_centering, chains.target, (np.empty(chains.target.dim), chains.keys[0]))]

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        target, (job,) = chains.target, self.prepare(chains, iterations)
        words = chains.rng("centering").integers(2**32, size=2, dtype=np.uint32)
        given = start(chains, self.init).state.position[0].astype(float), words
        weights = jax.device_get(job.result()(pack(target), pack(given)))
        learned = {name: Learned(w, np.full_like(w, np.nan)) for name, w in weights.items()}
        post = freeze(chains.posterior, with_weights(target, weights).bijector, learned)
        return chains.replace(posterior=post, target=post.target)


def starting(chains: Chains, init: Init) -> list[Stage]:
    """The stages that bring new chains to their first points. They make no transitions."""
    post, given = chains.posterior, init is not None
    stages: list[Stage] = [Start(init)]
    if post.parametrization == "partial" and post.learned is None:
        stages.insert(0, FitCentering(init))
    if chains.jumps is not None:
        stays = given and not chains.options.warmup
        stages.append(FindModes(_GIVEN_CLIMBERS if given else 1, keep_points=stays))
    return stages
