"""BlackJAX's ChEES adaptation (Hoffman, Radul and Sountsov 2021), after coordinates and metric.

All chains then take the same number of steps in a transition, so none waits for another.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.compiled import pack, resident, submit
from jaxfit._engine.jaxpr import hoist
from jaxfit.core.target import Target
from jaxfit.sampling.chains import Chains
from jaxfit.sampling.kernel import Kernel
from jaxfit.sampling.metric import Metric

MIN_CHAINS, MIN_WARMUP = 4, 80


@functools.cache
def _adaptation(iterations: int, max_depth: int) -> Callable[..., Any]:
    @jax.numpy_rank_promotion("allow")  # BlackJAX relies on it.
    def run(target: Target, given: tuple[Metric, Array, Array, Array]) -> Any:
        import optax
        from blackjax import chees_adaptation
        from blackjax.adaptation.base import get_filter_adapt_info_fn

        metric, x, seed, target_accept = given
        metric = metric._replace(rank=len(metric.stretch))  # A static loop can be differentiated.
        logdensity = hoist(target.logdensity, x[0])
        adaptation = chees_adaptation(
            lambda z: logdensity(metric.velocity(z)),
            len(x),
            target_acceptance_rate=target_accept,
            max_leapfrog_steps=2**max_depth - 1,
            adaptation_info_fn=get_filter_adapt_info_fn(info_keys={"num_integration_steps"}),
        )
        key = keys.threefry_key(seed)
        optimiser = optax.adam(0.1, b1=0, b2=0.95)
        (states, tuning), info = adaptation.run(
            key, jax.vmap(metric.whiten)(x), 0.3, optimiser, iterations
        )
        x, gradients = jax.vmap(metric.velocity)(states.position), info.info.num_integration_steps
        return x, tuning["step_size"], *tuning["integration_steps_params"], gradients.sum()

    return run


class Chees:
    """The last part of a warm-up. Creating it starts its compilation."""

    def __init__(self, chains: Chains, warmup: int, max_depth: int, target_accept: float) -> None:
        self.chains, self.iterations = chains, min(warmup // 4, 250)
        self.target_accept, self.placement = target_accept, chains.place(Kernel("chees", max_depth))
        self.compiled = submit(
            _adaptation(self.iterations, max_depth), chains.target, self._given()
        )

    def _given(self) -> tuple[Any, ...]:
        chains = self.chains
        return chains.settings.metric, chains.state.position, ~chains.keys[0], self.target_accept

    def __call__(self) -> None:
        chains = self.chains
        out = self.compiled.result()(resident(chains.target), pack(self._given()))
        x, step_size, steps, gradients = map(np.asarray, out)
        chains.move(x, *chains.evaluate(chains.target, x))
        chains.configure(steps=float(steps), harmonic=False, stride=1, max_step=np.inf)
        chains.step_size, chains.thin, chains.placement = step_size, 1, self.placement
        chains.gradients += int(gradients)
        chains.report(self.iterations, 0)
