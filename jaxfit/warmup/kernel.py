"""Tunes any kernel: by its own method if it has one, and else by dual averaging."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxfit._engine.compiled import pack, resident, submit
from jaxfit._engine.pytree import Box
from jaxfit.chains.chains import Chains
from jaxfit.chains.loop import density_of
from jaxfit.core.target import Target
from jaxfit.kernels.base import SelfTuning, Tuned
from jaxfit.kernels.metric import Metric
from jaxfit.warmup.modes import has_jumps, in_heaviest_mode
from jaxfit.warmup.stage import Jobs, Stage, split

_Given = tuple[SelfTuning, Metric, Array, Array, Array, Box]


@functools.cache
def _own_tuning(iterations: int) -> Callable[[Target, _Given], Tuned]:
    def run(target: Target, given: _Given) -> Tuned:
        kernel, metric, x, words, target_accept, _ = given
        density = metric.whiten_density(density_of(target, x[0]))
        z = jax.vmap(lambda x: metric.whiten(x - metric.mean))(x)
        tuned = kernel.tune(kernel.make_key(words), z, density, iterations, target_accept)
        x = jax.vmap(lambda z: metric.mean + metric.colour(z))(tuned.positions)
        return tuned._replace(positions=x)

    return run


def _given(chains: Chains, positions: np.ndarray) -> tuple[Any, ...]:
    words = chains.rng("tuning").integers(2**32, size=2, dtype=np.uint32)
    fingerprint = Box(chains.fingerprint)
    return chains.kernel, chains.metric, positions, words, chains.target_accept, fingerprint


@dataclass(frozen=True)
class TuneKernel(Stage):
    """Leaves the metric alone, and gives all chains one step size.

    Attributes:
        least_own, most_own: Bounds on the iterations of a kernel's own tuning. Their number is
            compiled in, so the upper one lets all long warm-ups share their code.
        with_jumps: Such tuning takes the posterior for one mode. With several it runs in the
            heaviest, and dual averaging follows over all. The three parts of the iterations, in
            these proportions, find draws of that mode, tune there and average.
    """

    least_own: int = 10
    most_own: int = 250
    with_jumps: tuple[float, float, float] = (1, 5, 4)

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        if not isinstance(chains.kernel, SelfTuning):
            return []
        return [self._compile(chains, iterations)]

    def _compile(self, chains: Chains, iterations: int) -> Future[Any]:
        tuning = _own_tuning(self._own_length(chains, iterations))
        return submit(
            tuning, chains.target, _given(chains, chains.state.position), gradient_only=True
        )

    def _own_length(self, chains: Chains, iterations: int) -> int:
        own = iterations if chains.jumps is None else split(iterations, self.with_jumps)[1]
        if own < self.least_own:
            raise ValueError(
                f"The tuning of {chains.kernel.describe()['kernel']!r} needs {self.least_own} "
                f"iterations, but its part of warmup={chains.options.warmup} is {own}."
            )
        return min(own, self.most_own)

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        if not isinstance(chains.kernel, SelfTuning):
            return self._average(chains, iterations)
        left = iterations - self._own_length(chains, iterations)
        if not has_jumps(chains):
            chains, positions = self._tune(chains, chains.state.position, iterations)
            return chains.moved_to(positions).skip(left)
        looking = split(iterations, self.with_jumps)[0]
        chains, window = chains.frozen().window(looking)
        draws = window.draws[in_heaviest_mode(window.stats["mode"])]
        chains, _ = self._tune(
            chains, chains.rng("draws").choice(draws, len(chains.keys)), iterations
        )
        return self._average(chains, left - looking)

    def _average(self, chains: Chains, iterations: int) -> Chains:
        chains = chains.with_step_size(chains.step_size).adapting().skip(iterations)
        return chains.with_step_size(np.median(chains.step_size))

    def _tune(self, chains: Chains, x: np.ndarray, iterations: int) -> tuple[Chains, np.ndarray]:
        """By the kernel's own method, from the points `x`. Also returns where they end."""
        run = self._compile(chains, iterations).result()
        tuned = jax.tree.map(np.asarray, run(resident(chains.target), pack(_given(chains, x))))
        chains.report(self._own_length(chains, iterations), 0)
        fields = {name: float(value) for name, value in tuned.fields.items()}
        chains = (
            chains.adapting()
            .frozen()
            .replace(
                kernel=replace(chains.kernel, **fields),  # type: ignore[type-var]
                gradients=chains.gradients + int(tuned.gradients),
            )
        )
        return chains.with_step_size(float(tuned.step_size)), tuned.positions
