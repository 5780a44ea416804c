"""The top-level priors at a fit's draws: those that power-scaling should scale.

A group's prior is part of the model's structure, and its parents' priors already decide it
(Kallioinen et al. 2023). So the groups that `auto` finds are integrated out.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.config import float_limits
from jaxfit._engine.pytree import Pytree
from jaxfit._engine.rows import Rows
from jaxfit._engine.store import is_foreign
from jaxfit.analysis.origin import natural
from jaxfit.auto.groups import Group
from jaxfit.auto.search import find_groups
from jaxfit.core.bijectors import Compose, Supports, Values
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior

if TYPE_CHECKING:
    from xarray import DataTree

# The trapezoid rule in arcsinh of a standardised residual, which reaches far into heavy tails.
_NODES, _STEP = np.linspace(-12, 12, 61, retstep=True)


def _tolerance() -> float:
    return float(float_limits().eps) ** (1 / 3)


@dataclass(frozen=True, eq=False)
class _Marginal(Pytree):
    """The log prior with its groups integrated out, on the flat vector of natural parameters."""

    natural: Target
    centered: Target
    supports: Supports
    groups: tuple[Group, ...]

    @property
    def dim(self) -> int:
        return self.natural.dim

    @property
    def cost(self) -> int:
        return self.natural.cost

    def _joint(self, params: Values, residuals: Values) -> Array:
        """The log prior in non-centered coordinates, with one residual for all of each group."""
        data, params, log_det = self.centered.data, dict(params), jnp.zeros(())
        values = self.centered.bijector.inverse(params, data)
        for group in self.groups:
            scale = group.scale(values, data)
            values[group.name] = group.loc(values, data) + scale * residuals[group.name]
            params[group.name], own = self.supports[group.name].constrain(values[group.name])
            log_det += jnp.sum(own) + jnp.sum(jnp.log(scale))
        return jnp.add(self.natural.model.log_prior(params, data), log_det)

    def logdensity(self, x: Array) -> Array:
        params, centre = self.natural.split(x), {group.name: jnp.zeros(()) for group in self.groups}
        peak = self._joint(params, centre)

        def log_volume(group: Group) -> Array:
            """The elements' residuals are independent and alike, so one integral serves all."""
            size = math.prod(group.shape)

            def shape(z: Array) -> Array:
                return (self._joint(params, centre | {group.name: z}) - peak) / size

            def integral() -> Array:
                heights = jnp.nan_to_num(jax.lax.map(shape, np.sinh(_NODES)), nan=-jnp.inf)
                return jax.nn.logsumexp(heights, b=_STEP * np.cosh(_NODES))

            normal = jnp.abs(shape(jnp.ones(())) + 0.5) < _tolerance()
            return size * jax.lax.cond(normal, lambda: jnp.log(2 * jnp.pi) / 2, integral)

        return peak + sum(map(log_volume, self.groups))


def _groups(centered: Target) -> tuple[Group, ...]:
    """Those with parents that the model's `base` leaves alone, as its Jacobian has no parts."""
    values = centered.split(jnp.linspace(-1, 1, centered.dim))
    before = centered.bijector.parts[0].forward(values, centered.data)[0]
    after = centered.model.base.forward(before, centered.data)[0]
    groups = (group for group in find_groups(centered) if group.parents and group.independent)
    return tuple(group for group in groups if after.get(group.name) is before[group.name])


def _terms(marginal: _Marginal, flat: np.ndarray) -> dict[str, np.ndarray]:
    """A parameter has a term of its own if its effect is the same whatever the others are."""
    target, rows = marginal.natural, Rows(_Marginal.logdensity, marginal, width=1, most=1024)
    whole, terms = rows(marginal, flat), {}
    names = [n for n in target.slices if all(n != group.name for group in marginal.groups)]
    for name in names:
        own = np.isin(np.arange(target.dim), np.r_[target.slices[name]])
        alone = rows(marginal, np.where(own, flat, flat[0, 0])) - whole[0, 0]
        beside = whole - rows(marginal, np.where(own, flat[0, 0], flat))
        with np.errstate(invalid="ignore"):
            if np.abs(alone - beside).max() < _tolerance():
                terms[name] = alone + whole[0, 0] / len(names)
    joint = ", ".join(name for name in names if name not in terms)
    return terms | {joint: whole - sum(terms.values())} if joint else terms


def top_level_priors(fit: "DataTree", post: Posterior) -> dict[str, np.ndarray]:
    """Log-densities with the axes (chain, draw), by parameter. Only their sum is normalised.

    Parameters whose priors depend on each other share one term, which is named after them all.
    """
    target, flat = natural(fit, post)
    if not is_foreign(post.model.log_prior) and "priors" in (target.data or {}):
        params = target.split(flat.reshape(-1, target.dim))  # A bundled family lists its own.
        listed = {n: target.data["priors"][n] for n in params if n in target.data["priors"]}
        terms = {name: jax.vmap(prior.logpdf)(params[name]) for name, prior in listed.items()}
        return {name: np.reshape(term, flat.shape[:2]) for name, term in terms.items()}
    centered = Target.build(target.model, target.data, Compose())
    return _terms(_Marginal(target, centered, post.supports, _groups(centered)), flat)
