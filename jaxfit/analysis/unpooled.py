"""What the data alone say about each element of a group, in any model."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use.
from jax import Array

from jaxfit.analysis.hierarchy import groups_of
from jaxfit.analysis.origin import natural
from jaxfit.auto.groups import Group
from jaxfit.core.bijectors import NonCentered, Values
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior
from jaxfit.results.read import pick

if TYPE_CHECKING:
    from xarray import DataTree

_DRAWS = 1000  # For the posterior means.
_PROBES = 4  # Of each element's curvature.
_NO_DATA = 1e-9  # The data's share of an element's precision, below which they say nothing.
_FLAT = 1e-4  # A curvature that falls to this share of itself has no maximum under it.
_AGREEMENT = 0.02  # Between the maxima from two starts, in standard errors.
_CLIMB = {"maxiter": 1000, "gtol": 1e-7, "ftol": 0}

ValueAndGradient = Callable[[np.ndarray], tuple[Any, Any]]


class Unpooled(NamedTuple):
    """For each element, on the natural scale.

    Attributes:
        estimate: NaN if the data do not determine it, and infinite if they only bound it.
        centre: The location of its prior, towards which it is pooled. NaN if it follows others.
        effects: Where the data see a group through its effects, the rest is of those, and these
            are their draws.
    """

    estimate: np.ndarray
    centre: np.ndarray
    effects: np.ndarray | None


def _log_likelihood(target: Target, group: Group, values: Values) -> Array:
    """All but the group's own prior. Of a group that a user described, the observations alone."""
    x = target.join(values)
    if isinstance(group.terms, NonCentered):
        return jnp.sum(target.log_likelihood(x))
    return target.logdensity(x) - group.log_prior(values, target.data)


def _curvature(fn: ValueAndGradient, x: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The size of each row of the Hessian, from differences of gradients."""
    steps = step * np.random.default_rng(0).choice([-1, 1], (_PROBES, len(x)))
    changes = [np.asarray(fn(x + each)[1]) - np.asarray(fn(x - each)[1]) for each in steps]
    return np.sqrt(np.mean(np.square(changes), 0)) / (2 * step)


def _climb(fn: ValueAndGradient, start: np.ndarray, unit: np.ndarray) -> np.ndarray:
    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = fn(start + unit * z)
        return -float(value), -unit * np.asarray(gradient, float)

    found = scipy.optimize.minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options=_CLIMB)
    return start + unit * found.x


def _maximum(fn: ValueAndGradient, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, ...]:
    """Where `fn` is highest, the elements in which that is unique, and those that run away."""
    curvature = _curvature(fn, mean, sd)
    informed = curvature * sd**2 > _NO_DATA
    error = informed / np.sqrt(np.where(informed, curvature, 1))
    apart = sd * np.random.default_rng(1).uniform(1, 2, len(sd))
    first, second = _climb(fn, mean, error), _climb(fn, mean + apart, error)
    unbounded = informed & (_curvature(fn, first, sd) < _FLAT * curvature)
    return first, np.abs(first - second) < _AGREEMENT * np.minimum(error, sd), unbounded


def unpooled(fit: "DataTree", post: Posterior, name: str) -> Unpooled:
    """A group's maximum-likelihood estimate, with the other parameters at their posterior means.

    The likelihood of a group that is the parent of another is that one's prior.
    """
    group = next(group for group in groups_of(post) if group.name == name)
    target = replace(group.base, data=post.target.data)
    step = fit["posterior"].sizes["chain"] * fit["posterior"].sizes["draw"] // _DRAWS + 1
    plain, draws = natural(fit.isel(draw=slice(None, None, step)), post)
    x = jax.jit(jax.vmap(target.unconstrain))(plain.split(draws.reshape(-1, plain.dim)))
    x = np.where(np.isfinite(x), x, np.nan)  # A draw may have been rounded onto a bound.
    means, sd = target.split(np.nanmean(x, 0)), np.nanstd(x, 0)[target.slices[name]]

    def at(elements: Any) -> Values:
        return means | {name: elements.reshape(group.shape)}

    @jax.jit
    def on_natural_scale(elements: Array) -> Array:
        if group.effect:
            return group.effects(at(elements), target.data)
        return pick(target.bijector.forward(at(elements), target.data)[0], name).ravel()

    fn = jax.jit(jax.value_and_grad(lambda x: _log_likelihood(target, group, at(x))))
    mean = means[name].ravel()
    best, unique, unbounded = _maximum(fn, mean, np.where(sd > 0, sd, 1.0))
    loc = group.loc(means, target.data).ravel() if group.independent else np.nan * mean
    estimate, pooled, centre = (np.array(on_natural_scale(x)) for x in (best, mean, loc))
    if len(estimate) != len(best):  # Each element then follows all of the free coordinates.
        unique, unbounded = np.array(unique.all()), np.array(False)
    beyond = np.copysign(np.inf, estimate - pooled)
    estimate = np.where(unbounded, beyond, np.where(unique, estimate, np.nan))
    effects = jax.jit(jax.vmap(lambda x: group.effects(target.split(x), target.data)))
    return Unpooled(estimate, centre, np.asarray(effects(x)) if group.effect else None)
