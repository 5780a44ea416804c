"""Any of BlackJAX's MCMC algorithms as a kernel."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit.kernels.base import DEFAULT_DEPTH, Density, Info, Kernel, State

# The fields of BlackJAX's states that a chain carries itself, in `State.at`'s order.
_POINT = "position", "logdensity", "logdensity_grad"
_UNIT_MASSES = "inverse_mass_matrix", "mass_matrix", "momentum_inverse_scale"


@dataclass(frozen=True)
class _Wrapped(Kernel):
    """Its memory is the rest of BlackJAX's state, such as a persistent momentum."""

    algorithm: Callable[..., Any]
    parameters: dict[str, Any]
    supplied: tuple[str, ...]  # The algorithm's arguments that are left to warm-up.
    name: str

    @property
    def target_accept(self) -> float | None:  # type: ignore[override]
        return Kernel.target_accept if "step_size" in self.supplied else None

    @property
    def cheap_keys(self) -> bool:  # type: ignore[override]
        """BlackJAX's own code takes them. A function that a user gives it may not."""
        given = any(map(callable, jax.tree.leaves(self.parameters)))
        return not given and getattr(self.algorithm, "__module__", "").startswith("blackjax.")

    def _build(self, state: State, density: Density, step_size: Any) -> Any:
        ones = jnp.ones_like(state.position)
        supplied = {name: step_size if name == "step_size" else ones for name in self.supplied}
        return self.algorithm(density, **self.parameters, **supplied)

    @jax.numpy_rank_promotion("allow")  # BlackJAX relies on it.
    def init(self, key: Array, state: State, density: Density) -> Any:
        raw_key = jax.random.PRNGKey(jax.random.bits(key, dtype="uint32"))  # It may be carried.
        own = self._build(state, density, 1.0).init(state.position, raw_key)
        if not {"position", "logdensity"} <= set(getattr(own, "_fields", ())):
            raise ValueError(f"The state of {self.name} must have a position and a logdensity.")
        return _without_point(own)

    @jax.numpy_rank_promotion("allow")
    def step(
        self, key: Array, state: State, density: Density, step_size: Array
    ) -> tuple[State, Info]:
        point = dict(zip(_POINT, (state.position, state.logdensity, state.gradient), strict=True))
        start = state.memory._replace(**{n: point[n] for n in _POINT if n in state.memory._fields})
        end, own = self._build(state, density, step_size).step(key, start)
        state = state.at(*(getattr(end, name, old) for name, old in point.items()))
        depth = getattr(own, "num_trajectory_expansions", 0)
        deepest = depth == self.parameters.get("max_num_doublings", DEFAULT_DEPTH)
        info = Info(
            acceptance_rate=getattr(own, "acceptance_rate", None),
            n_steps=getattr(own, "num_integration_steps", 1),
            diverging=getattr(own, "is_divergent", False),
            # Where a proposal can be rejected, BlackJAX's energy is the proposal's.
            energy=None if hasattr(own, "is_accepted") else getattr(own, "energy", None),
            step_size=self.parameters.get("step_size"),
            tree_depth=depth,
            reached_max_treedepth=deepest & jnp.logical_not(getattr(own, "is_turning", True)),
        )
        return state._replace(memory=_without_point(end)), info

    def describe(self) -> dict[str, Any]:
        return {"kernel": self.name}


def _without_point(own: Any) -> Any:
    return own._replace(**{name: None for name in _POINT if name in own._fields})


def from_blackjax(algorithm: Callable[..., Any], /, **parameters: Any) -> Kernel:
    """A kernel that runs a BlackJAX algorithm, such as `blackjax.barker`.

    Like every kernel it works in whitened coordinates, where a step size near 1 is natural.

    Args:
        algorithm: `algorithm(logdensity_fn, **parameters)` returns its `init` and `step`.
        **parameters: They stay as they are given. Leave out `step_size` to have it tuned, and the
            mass matrix to have the metric alone.
    """
    build = getattr(algorithm, "differentiable", algorithm)  # BlackJAX's wrapper hides the names.
    if not callable(build):
        raise ValueError(
            f"Expected an algorithm such as blackjax.barker, not {type(algorithm).__name__}. "
            "Pass it uncalled, with its parameters as keywords."
        )
    name = getattr(build, "__name__", type(build).__name__)
    if name.endswith("as_top_level_api"):
        name = name.removesuffix("as_top_level_api").strip("_") or build.__module__.split(".")[-1]
    signature = inspect.signature(build)
    if next(iter(signature.parameters), "").startswith("loglikelihood"):
        raise ValueError(f"{name} takes a log likelihood, but a kernel is given the whole density.")
    supplied = tuple(
        argument.name
        for argument in signature.parameters.values()
        if argument.name in {"step_size", *_UNIT_MASSES} - parameters.keys()
        and argument.default is argument.empty
    )
    try:
        signature.bind(None, **parameters, **dict.fromkeys(supplied))
    except TypeError as error:
        raise ValueError(f"{name} cannot take these parameters: {error}.") from None
    return _Wrapped(build, parameters, supplied, name)
