"""One chain's block of transitions: the only loop that warm-up and sampling compile."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine.jaxpr import hoist
from jaxfit._engine.pytree import Box
from jaxfit.core.target import Target
from jaxfit.kernels.base import Density, Kernel, State, select
from jaxfit.kernels.metric import Metric, Whitened
from jaxfit.kernels.step_size import DualAveraging
from jaxfit.modes.jumps import ModeJumps
from jaxfit.modes.leaps import Leaps

# The columns that follow the position in each row of a block. NaN stands for "not reported".
STATS: dict[str, type] = {
    "lp": float,
    "energy": float,
    "energy_change": float,  # Over the last transition, where a row stands for several.
    "acceptance_rate": float,
    "step_size": float,
    "n_steps": int,
    "tree_depth": int,
    "diverging": bool,
    "reached_max_treedepth": bool,
    "mode": int,
}
_SUMMED = "n_steps", "diverging"  # Over a row's transitions. The others are the last one's.


class Transition(NamedTuple):
    """What all chains share, and what stays fixed through a block. Its numbers are traced."""

    kernel: Kernel
    metric: Metric
    averaging: DualAveraging
    jumps: ModeJumps | Leaps | None  # To mass that the kernel alone would miss.
    fingerprint: Box  # Of a user's kernel, and empty for ours.


class Chain(NamedTuple):
    """What is each chain's own."""

    key: Any  # Two 32-bit words.
    state: State  # With its memory as a tuple of leaves.
    step_size: Any  # The state of its dual averaging.


def density_of(target: Target, example: Array) -> Density:
    """For use in a loop: whatever depends on the data alone is computed now."""
    hoisted = hoist(target.value_and_grad, example)

    def value_and_grad(x: Array) -> tuple[Array, Array]:
        logdensity, gradient = hoisted(x)
        # A Metropolis step rejects NaN and -inf, but would stay at +inf for ever.
        return jnp.where(logdensity == jnp.inf, -jnp.inf, logdensity), gradient

    return Density(value_and_grad)


def advance(
    target: Target, transition: Transition, counts: Array, chain: Chain, *, rows: int
) -> tuple[Chain, Array]:
    """Makes `length * thin` transitions, where `counts = (length, thin)`.

    Also returns a block of `rows` rows. Each of its first `length` holds a position and then
    `STATS`.
    """
    (length, thin), (words, state, step_size) = counts, chain
    kernel, metric, averaging, jumps, fingerprint = transition
    density, local = density_of(target, state.position), Whitened(kernel, metric)
    key = kernel.make_key(words)

    if fingerprint.content:  # Ours have no memory.
        first = jax.tree.map(jnp.asarray, local.init(kernel.make_key(~words), state, density))
        carried = _with_types_of(first, jax.tree.unflatten(jax.tree.structure(first), state.memory))
        state = state._replace(memory=select(state.iteration == 0, first, carried))

    def step(_: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, step_size, previous = carry
        size = averaging.current(step_size)
        arguments = jax.random.fold_in(key, state.iteration), state, density, size
        if jumps is None:
            (new, info), mode = local.step(*arguments), jnp.zeros(())
        else:
            new, info, mode = jumps.step(local, *arguments)
        if info.acceptance_rate is not None:
            step_size = averaging.update(step_size, info.acceptance_rate)

        stats = {"lp": new.logdensity, "mode": mode}
        stats |= {} if kernel.target_accept is None else {"step_size": size}
        stats |= {name: value for name, value in info._asdict().items() if value is not None}
        before = dict(zip(STATS, previous, strict=True))
        stats["energy_change"] = stats.get("energy", jnp.nan) - before["energy"]
        stats |= {name: before[name] + stats[name] for name in _SUMMED}
        new = _with_types_of(state, new._replace(iteration=state.iteration + 1))
        return new, step_size, jnp.array([stats.get(name, jnp.nan) for name in STATS], float)

    # The inner loop touches no large buffer, which is what keeps it one kernel in XLA.
    def record(i: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, step_size, block = carry
        blank = jnp.array([0.0 if name in _SUMMED else jnp.nan for name in STATS])
        state, step_size, stats = jax.lax.fori_loop(0, thin, step, (state, step_size, blank))
        row = jnp.concatenate([state.position, stats])
        return state, step_size, jax.lax.dynamic_update_index_in_dim(block, row, i, 0)

    block = jnp.zeros((rows, target.dim + len(STATS)))
    state, step_size, block = jax.lax.fori_loop(0, length, record, (state, step_size, block))
    state = state._replace(memory=tuple(jax.tree.leaves(state.memory)))
    return Chain(words, state, step_size), block


def _with_types_of(like: Any, values: Any) -> Any:
    return jax.tree.map(lambda x, value: jnp.asarray(value, x.dtype), like, values)
