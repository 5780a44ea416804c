"""Learns fixed centering weights by variational inference (Gorinova, Moore and Hoffman 2020).

The weights that let a mean-field normal fit best are those that remove the most dependence.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxfit._engine.keys import threefry_key
from jaxfit.core.bijectors import Compose, NonCentered
from jaxfit.core.target import Target

_STEPS = 3000
_PARTICLES = 4


def with_weights(target: Target, weights: dict[str, Any]) -> Target:
    parts = (
        replace(part, centering=weights[part.name]) if isinstance(part, NonCentered) else part
        for part in target.bijector.parts
    )
    return replace(target, bijector=Compose(*parts))


def fit_centering(target: Target, given: tuple[Array, Array]) -> dict[str, Array]:
    """Each group's weights that maximise the evidence lower bound."""
    import optax

    (start, seed), shapes = given, dict(target.layout)
    groups = [part.name for part in target.bijector.parts if isinstance(part, NonCentered)]
    initial = start, jnp.full(target.dim, -2.0), {name: jnp.zeros(shapes[name]) for name in groups}
    optimiser = optax.chain(
        optax.zero_nans(),
        optax.clip(1e6),
        optax.adam(optax.cosine_decay_schedule(0.1, _STEPS, alpha=0.01), b2=0.99),
    )

    def negative_elbo(params: Any, noise: Array) -> Array:
        mean, log_scale, logits = params
        logdensity = with_weights(target, jax.tree.map(jax.nn.sigmoid, logits)).logdensity
        return (
            -jnp.mean(jax.vmap(lambda z: logdensity(mean + jnp.exp(log_scale) * z))(noise))
            - log_scale.sum()
        )

    def step(carry: Any, key: Array) -> tuple[Any, None]:
        params, state = carry
        noise = jax.random.normal(key, (_PARTICLES // 2, target.dim))
        gradient = jax.grad(negative_elbo)(params, jnp.concatenate([noise, -noise]))
        updates, state = optimiser.update(gradient, state)
        return (optax.apply_updates(params, updates), state), None

    keys = jax.random.split(threefry_key(seed), _STEPS)
    ((_, _, logits), _), _ = jax.lax.scan(step, (initial, optimiser.init(initial)), keys)
    return jax.tree.map(jax.nn.sigmoid, logits)
