"""One-level hierarchies by nested trapezoid rules: over sigma, mu given sigma, and each group.

On a smooth integrand that vanishes at both ends, that rule converges exponentially wherever its
nodes start. Two rules whose nodes lie between each other's err in opposite directions, so their
average is the answer and their difference its error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use.
from jax import Array
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from jaxfit.bijectors import Constrain
from jaxfit.exact.marginal import Estimate, Marginal, judge, require_accuracy
from jaxfit.posterior import Posterior
from jaxfit.priors import log_prior
from jaxfit.target import Target

_MOST_GROUPS = 10_000
_DEPTH = 20  # How far below its peak the log-density of sigma is followed.
_NODES = 32  # Of each inner rule.
_BLUR = 0.3**2  # The least variance, as a share of mu's, that the nodes of mu can resolve.
_GROUP_GRID = np.linspace(-4.5, 4.5, 181)


def _rule(shift: Any, xp: Any = np) -> tuple[Any, Any]:
    """Nodes out to 15 standard deviations, and their log weights. `shift` is from 0 to 1."""
    t = (xp.arange(_NODES) + shift) * (5 / _NODES) - 2.5
    return 2.5 * xp.sinh(t), xp.log(xp.cosh(t) * 12.5 / _NODES)


def _top(target: Target, u_mu: Any, u_sigma: Any) -> tuple[dict[str, Array], Any]:
    """mu and sigma from their unconstrained coordinates, with the log-determinant."""
    constrain = target.bijector.parts[0]
    assert isinstance(constrain, Constrain)
    return constrain.forward({"mu": u_mu, "sigma": u_sigma}, target.data)


def _stand_in(data: Any) -> tuple[Array, Array]:
    """Each group's own estimate and its precision."""
    if "effect" in data:
        return data["effect"], data["se"] ** -2
    hits, misses = data["successes"] + 0.5, data["trials"] - data["successes"] + 0.5
    return jnp.log(hits / misses), data["trials"] * hits * misses / (hits + misses) ** 2


class _Node(NamedTuple):
    """One (mu, sigma): its log-density, and each group's evidence and moments given it."""

    level: Any
    evidence: Any
    mean: Any
    variance: Any


def _node(target: Target, u_mu: Array, u_sigma: Array, shift: Any) -> _Node:
    p, log_det = _top(target, u_mu, u_sigma)

    def terms(z: Array) -> Array:
        return norm.logpdf(z) + target.pointwise(p | {"alpha": p["mu"] + p["sigma"] * z})

    def newton(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        slope, bend = jax.jvp(jax.grad(lambda z: terms(z).sum()), (carry[0],), (ones,))
        return carry[0] - jnp.clip(slope / bend, -1 / p["sigma"], 1 / p["sigma"]), bend

    own, precision = _stand_in(target.data)
    start = precision * p["sigma"] * (own - p["mu"]) / (1 + precision * p["sigma"] ** 2)
    ones, (nodes, log_weights) = jnp.ones_like(start), _rule(shift, jnp)
    peak, bend = jax.lax.fori_loop(0, 8, newton, (start, ones))
    z = peak[None] + jnp.outer(nodes, jax.lax.rsqrt(-bend))
    mass = jax.vmap(terms)(z) + log_weights[:, None] - jnp.log(-bend)[None] / 2
    evidence = logsumexp(mass, 0)
    share = jnp.exp(mass - evidence[None])
    mean = (share * z).sum(0)
    variance = (share * (z - mean[None]) ** 2).sum(0)
    level = log_prior(p, target.data) + log_det + evidence.sum()
    return _Node(level, evidence, p["mu"] + p["sigma"] * mean, p["sigma"] ** 2 * variance)


@jax.jit
def _row(target: Target, u_mu: Array, u_sigma: Array, shift: Array) -> _Node:
    return jax.lax.map(lambda m: _node(target, m, u_sigma, shift), u_mu)


@jax.jit
def _group_density(
    target: Target, u_mu: Array, u_sigma: Array, row: _Node, share: Array, alpha: Array
) -> Array:
    """Of each group at `alpha`, with axes (value, group), given one sigma."""
    p = jax.vmap(lambda m: _top(target, m, u_sigma)[0])(u_mu)
    sigma, blur = p["sigma"][0], _BLUR * share @ (p["mu"] - share @ p["mu"]) ** 2

    def total(term: Callable[[Array], Array]) -> Array:
        return jax.lax.fori_loop(0, _NODES, lambda m, s: s + share[m] * jnp.exp(term(m)), 0 * alpha)

    def exactly() -> Array:
        own = jax.vmap(lambda a: target.pointwise({"alpha": a}))(alpha)
        return total(lambda m: norm.logpdf(alpha, p["mu"][m], sigma) + own - row.evidence[m][None])

    def blurred() -> Array:
        # Each node is then a normal too narrow to reach the next. Widen them and keep the moments.
        centre = (share @ row.mean)[None]
        between = (share @ (row.mean - centre) ** 2)[None]
        mean = centre + (row.mean - centre) * jnp.sqrt(1 - _BLUR)
        scale = jnp.sqrt(row.variance + _BLUR * between)
        return total(lambda m: norm.logpdf(alpha, mean[m][None], scale[m][None]))

    return jax.lax.cond(sigma**2 > blur, exactly, blurred)


@jax.jit
def _ridge(target: Target, u_sigma: Array) -> tuple[Array, Array, Array]:
    """For each sigma: the peak in mu, its width, and Laplace's log-density of sigma."""

    def one(u: Array) -> tuple[Array, Array, Array]:
        def newton(_: int, carry: Any) -> Any:
            centre, width, _ = carry
            around = centre + width * jnp.array([-1.0, 0.0, 1.0])
            left, level, right = jax.lax.map(lambda m: _node(target, m, u, 0.5).level, around)
            bend = jnp.maximum(2 * level - left - right, 0.1)
            step = jnp.clip(width * (right - left) / (2 * bend), -2, 2)
            return centre + step, jnp.minimum(width * bend**-0.5, 10), level

        centre, width, level = jax.lax.fori_loop(0, 10, newton, (0.0, 0.3, 0.0))
        return centre, width, level + jnp.log(width)

    return jax.lax.map(one, u_sigma)


def _bracket(target: Target) -> tuple[Callable[[np.ndarray], np.ndarray], float, float]:
    """The range of sigma that matters, its variance included, and the ridge along that range."""
    low, high = -34.0, 22.0
    for _ in range(8):
        u = np.linspace(low, high, 29)
        centre, width, level = map(np.asarray, _ridge(target, u))
        level = np.nan_to_num(level, nan=-np.inf)
        reach = level + 2 * np.maximum(u - u[level.argmax()], 0)
        inside = np.flatnonzero(reach > level.max() - _DEPTH)
        low, high = u.take([inside[0] - 1, inside[-1] + 1], mode="clip")
        if len(inside) > len(u) * 0.7:
            break
    ridge = np.array([centre, np.log(width)])
    return lambda at: np.array([np.interp(at, u, values) for values in ridge]), low, high


def _cdf(density: np.ndarray) -> np.ndarray:
    """From a density along an even grid, on the last axis."""
    below = np.maximum.accumulate(scipy.integrate.cumulative_simpson(density, initial=0), axis=-1)
    return below / below[..., -1:]


class _Rule:
    """The posterior on one of the two sets of nodes."""

    def __init__(
        self, target: Target, u_sigma: np.ndarray, ridge: np.ndarray, shift: float
    ) -> None:
        (nodes, log_weights), (centre, log_width) = _rule(shift), ridge[..., None]
        self.target, self.u_sigma, self.u_mu = target, u_sigma, centre + np.exp(log_width) * nodes
        rows = [_row(target, *u, shift) for u in zip(self.u_mu, u_sigma, strict=True)]
        self.nodes = _Node(*map(np.array, zip(*rows, strict=True)))
        level = self.nodes.level
        self.level = np.maximum(np.nan_to_num(level - np.nanmax(level), nan=-600), -600)
        self.weight = np.exp(self.level + log_weights + log_width)
        self.weight /= self.weight.sum()

    def _values(self, name: str, u: np.ndarray) -> np.ndarray:
        return np.asarray(_values(self.target, u.ravel())[name]).reshape(u.shape)

    def _moments(self, mean: np.ndarray, variance: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        centre = np.tensordot(self.weight, mean)
        return centre, np.sqrt(np.tensordot(self.weight, variance + (mean - centre) ** 2))

    def sigma(self, u: np.ndarray) -> Estimate:
        density = np.exp(scipy.interpolate.CubicSpline(self.u_sigma, np.log(self.weight.sum(1)))(u))
        nodes = self._values("sigma", self.u_sigma[:, None] + 0 * self.u_mu)
        return Estimate(*self._moments(nodes), self._values("sigma", u), _cdf(density))

    def mu(self, u: np.ndarray) -> Estimate:
        rows = zip(self.u_mu, self.level, strict=True)
        levels = np.array(
            [scipy.interpolate.CubicSpline(*row, extrapolate=False)(u) for row in rows]
        )
        density = np.nansum(np.exp(np.minimum(levels, 1)), 0) * np.gradient(u)
        moments = self._moments(self._values("mu", self.u_mu))
        return Estimate(*moments, self._values("mu", u), _cdf(density))

    def group_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._moments(self.nodes.mean, self.nodes.variance)

    def groups(self, alpha: np.ndarray) -> Estimate:
        density, mass = np.zeros_like(alpha), self.weight.sum(1)
        for i in np.flatnonzero(mass > 1e-7):
            row = self.u_mu[i], self.u_sigma[i], _Node(*(v[i] for v in self.nodes))
            share = self.weight[i] / mass[i]
            density += mass[i] * np.asarray(_group_density(self.target, *row, share, alpha))
        return Estimate(*self.group_moments(), alpha.T, _cdf(density.T * np.cosh(_GROUP_GRID)))


@jax.jit
def _values(target: Target, u: Array) -> dict[str, Array]:
    return jax.vmap(lambda u: _top(target, u, u)[0])(u)


def integrate(post: Posterior) -> dict[str, Marginal]:
    if (groups := post.dim - 2) > _MOST_GROUPS:
        raise ValueError(f"A reference takes at most {_MOST_GROUPS:,} groups, not {groups:,}.")
    ridge, low, high = _bracket(post.target)
    u = np.linspace(low, high, 2 * int(np.clip(5 * (high - low), 24, 160))).reshape(-1, 2).T
    rules = [_Rule(post.target, u[k], ridge(u[k]), 0.25 + k / 2) for k in (0, 1)]

    centre, log_width = ridge(u[0, rules[0].weight.sum(1).argmax()])
    reach = np.arcsinh(np.ptp(rules[0].u_mu) / np.exp(log_width))
    u_mu = centre + np.exp(log_width) * np.sinh(np.linspace(-reach, reach, 4001))
    mean, sd = rules[0].group_moments()
    alpha = mean + np.outer(np.sinh(_GROUP_GRID), sd / 2)
    estimates = {
        "mu": [rule.mu(u_mu) for rule in rules],
        "sigma": [rule.sigma(np.linspace(low, high, 4001)) for rule in rules],
        "alpha": [rule.groups(alpha) for rule in rules],
    }
    marginals = {
        name: judge("quadrature: nested trapezoid rules", Estimate(*map(_mean, *pair)), pair)
        for name, pair in estimates.items()
    }
    return require_accuracy(marginals, marginals)


def _mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray((first + second) / 2)
