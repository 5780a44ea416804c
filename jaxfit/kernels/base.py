"""What a kernel is given, and what it returns.

Importing BlackJAX starts JAX's backend, so the kernels import it only while they are traced.
"""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.pytree import Pytree

DEFAULT_DEPTH, MOST_DEPTH = 10, 20  # A trajectory has fewer than 2 ** depth steps.


@dataclass(frozen=True)
class Density:
    """A log-density on a flat vector. Call it for the value, which JAX can differentiate.

    Attributes:
        metric: Only for a kernel that applies it itself.
    """

    value_and_grad: Callable[[Array], tuple[Array, Array]]
    metric: Any = None

    def __call__(self, x: Array) -> Array:
        @jax.custom_jvp
        def value(x: Array) -> Array:
            return self.value_and_grad(x)[0]

        @value.defjvp
        def tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            logdensity, gradient = self.value_and_grad(*primals)
            return logdensity, jnp.sum(gradient * tangents[0])

        return value(x)


class State(NamedTuple):
    """Where a chain is.

    Attributes:
        gradient: Of the log-density. A kernel that never reads it need not keep it up to date.
        iteration: How many transitions this kernel has made. The caller counts them.
        memory: Whatever else the kernel carries between transitions, as `Kernel.init` made it.
    """

    position: Any
    logdensity: Any
    gradient: Any
    iteration: Any
    memory: Any = ()

    def at(self, position: Any, logdensity: Any, gradient: Any) -> Self:
        """The same chain at another point."""
        return self._replace(position=position, logdensity=logdensity, gradient=gradient)


class Info(NamedTuple):
    """What a transition reports, under ArviZ's names. A result leaves out what is None.

    Attributes:
        acceptance_rate: What warm-up tunes the step size by.
        n_steps: How many times it evaluated the density.
        energy: The Hamiltonian of the state that was kept, not of a rejected proposal.
        initial_energy: The same at the start, for a caller that takes the move back.
        step_size: The step size, if it is not the one that the kernel was given.
    """

    acceptance_rate: Any = None
    n_steps: Any = 1
    diverging: Any = False
    energy: Any = None
    initial_energy: Any = None
    step_size: Any = None
    tree_depth: Any = 0
    reached_max_treedepth: Any = False


class Kernel(Pytree, abc.ABC):
    """One transition that leaves a density invariant.

    A kernel works in whitened coordinates: warm-up has made the density as nearly standard normal
    as it can, so a kernel needs no mass matrix. Subclasses are pytrees. Their floats and arrays
    are traced, so changing one compiles nothing.

    Attributes:
        target_accept: The mean acceptance rate that warm-up tunes the step size for, unless
            `sample` is given one. None if there is no step size to tune.
        reversible: Whether the position alone satisfies detailed balance. Only then can each of
            several modes have its own metric.
        applies_metric: Whether it takes the posterior's own coordinates and `density.metric`
            instead. That saves whitening the state for each transition.
        cheap_keys: Whether it takes SplitMix64 keys, which are several times as fast as JAX's own.
            `jax.random.poisson` does not.
    """

    reversible: ClassVar[bool] = False
    cheap_keys: ClassVar[bool] = False
    applies_metric: ClassVar[bool] = False
    target_accept: ClassVar[float | None] = 0.8

    def init(self, key: Array, state: State, density: Density) -> Any:
        """The chain's first `memory`: any pytree of arrays."""
        return ()

    @abc.abstractmethod
    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        """Moves one chain."""

    def make_key(self, words: Array) -> Array:
        return keys.key(words) if self.cheap_keys else keys.threefry_key(words)

    def with_max_depth(self, max_depth: int) -> Self:
        """The same kernel under `sample`'s option, if it is a dataclass with such a field."""
        kernel: Any = self
        if getattr(kernel, "max_depth", max_depth) == max_depth:
            return self
        return replace(kernel, max_depth=max_depth)

    def describe(self) -> dict[str, Any]:
        """Strings and numbers for a fit's `attrs`. "kernel" is its name."""
        return {"kernel": type(self).__name__}


class Tuned(NamedTuple):
    """The outcome of a kernel's own tuning, and how many gradients that took."""

    fields: dict[str, Any]  # New values of some of the kernel's floats.
    step_size: Any
    positions: Any
    gradients: Any


class SelfTuning(Kernel):
    """A kernel that comes with its own tuning, which looks at all chains together."""

    least_chains: ClassVar[int] = 1

    @abc.abstractmethod
    def tune(
        self, key: Array, positions: Array, density: Density, iterations: int, target_accept: Array
    ) -> Tuned:
        """Runs `iterations` transitions from each row of `positions`, which are whitened."""


def select(condition: Array, new: Any, old: Any) -> Any:
    """`jnp.where`, between two pytrees."""
    return jax.tree.map(functools.partial(jnp.where, condition), new, old)
