"""The integrator of the Hamiltonian kernels, and its way into BlackJAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine import inputs, keys
from jaxfit._engine.pytree import Pytree
from jaxfit.kernels.base import Density, Info, State

_JITTER = 0.1

# From BlackJAX's `IntegratorState` and a direction, 1 or -1, to the next.
Step = Callable[[Any, Array], Any]


def energy(momentum: Array, logdensity: Array) -> Array:
    return jnp.sum(momentum**2) / 2 - logdensity


def jittered(step_size: Array, iteration: Array, wanted: Any) -> Array:
    """A step size that varies by a tenth, since a fixed length resonates with some directions."""
    return step_size * (1 + _JITTER * wanted * (iteration % 3 - 1))


@dataclass(frozen=True)
class Leapfrog(Pytree):
    """Velocity Verlet for a standard normal momentum: a half kick, a drift and a half kick.

    The metric applies to the moves, which is the same as integrating in whitened coordinates.
    Any sizes of the kicks and the drift make it reversible and keep volume.

    Attributes:
        harmonic: Whether those sizes are tan(h / 2) and sin(h), which follow a standard normal's
            trajectory exactly, rather than the textbook's h / 2 and h.
        leapfrogs: How many make one step, after which a trajectory may end.
    """

    harmonic: bool = False
    leapfrogs: int = 1

    def __post_init__(self) -> None:
        inputs.count("leapfrogs", self.leapfrogs, 1)
        self._trace("harmonic", "leapfrogs")

    def integrator(self, density: Density, h: Array, parts: Any = 1) -> Step:
        """Steps whose leapfrogs, of size `h`, are each made in so many `parts`."""
        h, count = h / parts, self.leapfrogs * parts
        kick = jnp.where(self.harmonic, jnp.tan(h / 2), h / 2)
        drift = jnp.where(self.harmonic, 2 * kick / (1 + kick**2), h)
        force, velocity = density.metric.whiten_gradient, density.metric.colour

        def leapfrog(state: Any, direction: Array) -> Any:
            momentum = state.momentum + direction * kick * force(state.logdensity_grad)
            position = state.position + direction * drift * velocity(momentum)
            logdensity, gradient = density.value_and_grad(position)
            momentum += direction * kick * force(gradient)
            return type(state)(position, momentum, logdensity, gradient)

        def step(state: Any, direction: Array) -> Any:
            return jax.lax.fori_loop(0, count, lambda _, s: leapfrog(s, direction), state)

        return step

    def transition(
        self, build_kernel: Any, key: Array, state: State, density: Density, h: Array, length: Any
    ) -> tuple[State, Info, Any]:
        """One of BlackJAX's HMC or NUTS with this integrator. Also returns BlackJAX's own info."""
        step = self.integrator(density, h)
        state, info, own = transition(build_kernel, step, key, state, density, length)
        return state, info._replace(n_steps=info.n_steps * self.leapfrogs), own

    def describe(self) -> dict[str, Any]:
        name = "harmonic" if self.harmonic else "leapfrog"
        return {"integrator": name, "stride": int(self.leapfrogs)}


def transition(
    build_kernel: Any, step: Step, key: Array, state: State, density: Density, length: Any
) -> tuple[State, Info, Any]:
    """One of BlackJAX's NUTS or HMC that moves by `step`. Also returns BlackJAX's own info.

    Args:
        length: The most doublings, or the number of steps.
    """
    from blackjax.mcmc import hmc, metrics

    unit_mass = metrics.default_metric(jnp.ones(len(state.position)))._replace(
        sample_momentum=lambda key, position: keys.normal(key, len(position))
    )
    start = hmc.HMCState(state.position, state.logdensity, state.gradient)
    end, own = build_kernel(lambda *_: step)(key, start, density, 1.0, unit_mass, length)
    initial_energy = energy(own.momentum, state.logdensity)
    info = Info(
        acceptance_rate=own.acceptance_rate,
        n_steps=own.num_integration_steps,
        diverging=own.is_divergent,
        # HMC reports its proposal's energy, even where it rejects it.
        energy=jnp.where(getattr(own, "is_accepted", True), own.energy, initial_energy),
        initial_energy=initial_energy,
    )
    return state.at(*end), info, own
