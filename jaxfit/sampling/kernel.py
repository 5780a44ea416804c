"""One chain's block of BlackJAX NUTS transitions: the only loop that sampling compiles.

Importing BlackJAX starts JAX's backend, so it is imported only where it is used.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.jaxpr import hoist
from jaxfit.core.target import Target
from jaxfit.sampling.atlas import Atlas, choose
from jaxfit.sampling.metric import Metric

# The columns that follow the position in each row of a block, under ArviZ's names.
STATS: dict[str, type] = {
    "lp": float,
    "energy": float,
    "acceptance_rate": float,
    "step_size": float,
    "n_steps": int,
    "tree_depth": int,
    "diverging": bool,
    "reached_max_treedepth": bool,
    "mode": int,
}
_JITTER = 0.1


class Kernel(NamedTuple):
    """What is compiled in."""

    name: str  # "nuts", or "chees" for HMC with jittered lengths.
    max_depth: int


class Settings(NamedTuple):
    """What stays fixed through a window. All of it is traced."""

    metric: Metric
    depth: Any  # The cap on doublings.
    max_step: Any  # The cap on the step size.
    harmonic: Any  # Whether the integrator is the one that is exact for a standard normal.
    adapt: Any  # Whether the step size adapts...
    target_accept: Any  # ...and to what mean acceptance rate.
    slack: Any  # Further doublings that every third transition may make.
    stride: Any = 1  # Leapfrog steps between the points that a trajectory may end at.
    steps: Any = 1.0  # The longest trajectory under "chees".
    atlas: Atlas | None = None  # For a model that may have several modes.


class Step(NamedTuple):
    """The fields of BlackJAX's dual-averaging state, for the host to set without importing it."""

    log_step_size: Any
    log_step_size_avg: Any
    step: Any
    avg_error: Any
    mu: Any


class State(NamedTuple):
    """What a chain carries from one transition to the next."""

    position: Any
    logdensity: Any
    gradient: Any
    step: Step
    iteration: Any


@dataclass(frozen=True)
class _Depth:
    """A cap on doublings that can change without compiling again.

    BlackJAX uses `max_num_doublings` twice: as the length of its U-turn checkpoints, which must
    be static, and in `doublings < max_num_doublings`, which need not be.
    """

    limit: int
    cap: Array

    def __index__(self) -> int:
        return self.limit

    def __gt__(self, doublings: Array) -> Array:
        return self.cap > doublings


def _leapfrog(
    value_and_grad: Callable[[Array], Any], metric: Metric, kick: Array, drift: Array, stride: Any
) -> Callable[[Any, Array], Any]:
    """Velocity Verlet for a standard normal momentum, with the metric applied to the moves.

    Any `kick` and `drift` give a reversible, volume-preserving step. The textbook has h/2 and h.
    With tan(h/2) and sin(h), a standard normal's trajectory is followed exactly. A run of such
    steps is reversible too, so BlackJAX takes each `stride` of them for a single step.
    """

    def step(state: Any, direction: Array) -> Any:
        momentum = state.momentum + direction * kick * metric.force(state.logdensity_grad)
        position = state.position + direction * drift * metric.velocity(momentum)
        logdensity, gradient = value_and_grad(position)
        momentum += direction * kick * metric.force(gradient)
        # BlackJAX rejects NaN and -inf, but would accept +inf for ever.
        logdensity = jnp.where(logdensity == jnp.inf, -jnp.inf, logdensity)
        return type(state)(position, momentum, logdensity, gradient)

    return lambda state, sign: jax.lax.fori_loop(0, stride, lambda _, s: step(s, sign), state)


def _select(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), new, old)


def _across_modes(
    atlas: Atlas,
    value_and_grad: Callable[[Array], Any],
    local: Callable[[Any, Metric], tuple[Any, Any]],
    metric: Metric,
    key: Array,
    here: Any,
) -> tuple[Any, Any, Array]:
    """A jump, and then the `local` transition under the metric of a chart that covers the chain.

    The chart is drawn by its share of the atlas's density. NUTS is reversible, so accepting its
    move by the ratio of that share keeps the posterior invariant. Also returns the chart's mode.
    """
    jump_key, other_key = jax.random.split(key)

    def jump() -> tuple[Any, Array, Array]:
        u = jax.random.uniform(other_key, (4,))
        x = atlas.propose(jump_key, u[0])
        there = type(here)(x, *value_and_grad(x))
        old, new = atlas.densities(here.position), atlas.densities(x)
        log_ratio = there.logdensity - here.logdensity + jnp.log(old.sum() / new.sum() / u[1])
        finite = jnp.isfinite(there.logdensity + there.logdensity_grad.sum())
        start, cover = _select(finite & (log_ratio > 0), (there, new), (here, old))
        chart = choose(cover, u[2])
        return start, chart, u[3] * cover[chart] / cover.sum()

    def keeps(x: Array) -> Array:
        cover = atlas.densities(x)
        return cover[chart] / cover.sum() > threshold

    start, chart, threshold = jax.lax.cond(atlas.jumps, jump, lambda: (here, 0, 0.0))
    own = jax.tree.map(lambda field: field[chart], atlas.metric)
    end, info = local(start, _select(atlas.jumps, own, metric))
    kept = jax.lax.cond(atlas.jumps, keeps, lambda x: True, end.position)
    return _select(kept, end, start), info, atlas.mode[chart]


def advance(
    target: Target,
    settings: Settings,
    counts: Array,
    key: Array,
    state: State,
    *,
    kernel: Kernel,
    rows: int,
) -> tuple[State, Array]:
    """Runs `length * thin` transitions, where `counts = (length, thin)`.

    Returns the new state and a block of `rows` rows. Each of its first `length` holds a position
    and then `STATS`, with `n_steps` and `diverging` summed over the `thin` transitions.
    """
    from blackjax.adaptation.step_size import (
        DualAveragingAdaptationState,
        dual_averaging_adaptation,
    )
    from blackjax.mcmc import dynamic_hmc, hmc, metrics, nuts

    value_and_grad = hoist(target.value_and_grad, state.position)
    _, adapt_step, _ = dual_averaging_adaptation(settings.target_accept)
    max_depth = kernel.max_depth
    unit_mass = metrics.default_metric(jnp.ones(target.dim))._replace(
        sample_momentum=lambda key, position: keys.normal(key, len(position))
    )

    def adapt(step: Step, rate: Array) -> Step:
        return Step(**adapt_step(DualAveragingAdaptationState(**step._asdict()), rate)._asdict())

    def transition(_: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, previous = carry
        size = jnp.minimum(jnp.exp(state.step.log_step_size), settings.max_step)
        # A fixed length could be a whole number of half turns in some direction, so it varies.
        h = size * (1 + _JITTER * (settings.stride > 1) * (state.iteration % 3 - 1))
        kick = jnp.where(settings.harmonic, jnp.tan(h / 2), h / 2)
        drift = jnp.where(settings.harmonic, 2 * kick / (1 + kick**2), h)
        nuts_key = jax.random.fold_in(keys.key(key), state.iteration)

        def local(start: Any, metric: Metric) -> tuple[Any, Any]:
            leapfrog = _leapfrog(value_and_grad, metric, kick, drift, settings.stride)
            length: Any
            if kernel.name == "nuts":
                cap = settings.depth + settings.slack * (state.iteration % 3 == 0)
                build, length = nuts.build_kernel, _Depth(max_depth, jnp.minimum(cap, max_depth))
            else:
                jitter = dynamic_hmc.halton_sequence(state.iteration % 1023)
                build, length = hmc.build_kernel, jnp.ceil(jitter * settings.steps).astype(int)
            step = build(lambda *_: leapfrog)
            return step(nuts_key, start, target.logdensity, 1.0, unit_mass, length)

        here = hmc.HMCState(state.position, state.logdensity, state.gradient)
        if (atlas := settings.atlas) is None:
            (new, info), mode, jumps = local(here, settings.metric), jnp.zeros(()), 0
        else:
            jumps, (nuts_key, jump_key) = atlas.jumps, jax.random.split(nuts_key)
            new, info, mode = _across_modes(
                atlas, value_and_grad, local, settings.metric, jump_key, here
            )
        step = jax.lax.cond(settings.adapt, adapt, lambda s, _: s, state.step, info.acceptance_rate)
        depth = getattr(info, "num_trajectory_expansions", 0)
        ended = getattr(info, "is_turning", True) | info.is_divergent
        before = dict(zip(STATS, previous, strict=True))
        stats = {
            "lp": new.logdensity,
            "energy": info.energy,
            "acceptance_rate": info.acceptance_rate,
            "step_size": size,
            "n_steps": before["n_steps"] + info.num_integration_steps * settings.stride + jumps,
            "tree_depth": depth,
            "diverging": before["diverging"] + info.is_divergent,
            "reached_max_treedepth": (depth == max_depth) & ~ended,
            "mode": mode,
        }
        state = State(new.position, new.logdensity, new.logdensity_grad, step, state.iteration + 1)
        return state, jnp.array([stats[name] for name in STATS], float)

    # The inner loop touches no large buffer, which is what keeps it one kernel in XLA.
    def record(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, block = carry
        state, stats = jax.lax.fori_loop(0, thin, transition, (state, jnp.zeros(len(STATS))))
        row = jnp.concatenate([state.position, stats])
        return state, jax.lax.dynamic_update_index_in_dim(block, row, i, 0)

    length, thin = counts
    return jax.lax.fori_loop(0, length, record, (state, jnp.zeros((rows, target.dim + len(STATS)))))
