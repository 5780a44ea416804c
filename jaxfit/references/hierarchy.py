"""One-level hierarchies by nested trapezoid rules: over sigma, mu given sigma, and each group.

On a smooth integrand that vanishes at both ends, that rule converges exponentially wherever its
nodes start. Two rules whose nodes lie between each other's err in opposite directions, so their
average is the answer and their difference its error. What lies beyond the nodes of both is added.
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

from jaxfit.core.bijectors import Bijector
from jaxfit.core.priors import log_prior
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior
from jaxfit.references.marginal import Estimate, Marginal, judge, require_accuracy

_MOST_GROUPS = 10_000
_DEPTH = 20  # How far below its peak the log-density of sigma is followed.
_MOST_STEPS, _SETTLED = 50, 0.02  # Of Newton's method.
_NODES = 32  # Of each inner rule.
_BLUR = 0.3**2  # The least variance, as a share of mu's, that the nodes of mu can resolve.
_GROUP_GRID = np.linspace(-4.5, 4.5, 181)


def _rule(shift: Any, xp: Any = np) -> tuple[Any, Any]:
    """Nodes out to 15 standard deviations, and their log weights. `shift` is from 0 to 1."""
    t = (xp.arange(_NODES) + shift) * (5 / _NODES) - 2.5
    return 2.5 * xp.sinh(t), xp.log(xp.cosh(t) * 12.5 / _NODES)


def _constrain(target: Target) -> Bijector:
    return target.bijector.parts[0]


def _top(target: Target, u_mu: Any, u_sigma: Any) -> tuple[dict[str, Array], Any]:
    """mu and sigma from their unconstrained coordinates, with the log-determinant."""
    return _constrain(target).forward({"mu": u_mu, "sigma": u_sigma}, target.data)


def _unpooled_estimates(data: Any) -> tuple[Array, Array]:
    """Each group's own estimate and its precision."""
    if "effect" in data:
        return data["effect"], data["se"] ** -2
    hits, misses = data["successes"] + 0.5, data["trials"] - data["successes"] + 0.5
    return jnp.log(hits / misses), data["trials"] * hits * misses / (hits + misses) ** 2


def _converge(step: Callable[..., Any], centre: Array, width: Array) -> tuple[Array, Array]:
    """Repeats `step`, a map of peaks and their widths, until neither changes by much of a width."""

    def moving(carry: Any) -> Array:
        count, (centre, width), (old_centre, old_width) = carry
        change = jnp.abs(centre - old_centre) + jnp.abs(width - old_width)
        return (count < _MOST_STEPS) & jnp.any(change > _SETTLED * width)

    first = 0, (centre, width), (centre + width, width)
    return jax.lax.while_loop(moving, lambda c: (c[0] + 1, step(*c[1]), c[1]), first)[1]


class _Node(NamedTuple):
    """One (mu, sigma): its log-density, and each group's evidence and moments given it."""

    logdensity: Any
    evidence: Any
    mean: Any
    variance: Any


def _node(target: Target, u_mu: Array, u_sigma: Array, shift: Any) -> _Node:
    p, log_det = _top(target, u_mu, u_sigma)

    def terms(z: Array) -> Array:
        return norm.logpdf(z) + target.pointwise(p | {"alpha": p["mu"] + p["sigma"] * z})

    def newton(z: Array, _: Array) -> tuple[Array, Array]:
        slope, bend = jax.jvp(jax.grad(lambda z: terms(z).sum()), (z,), (jnp.ones_like(z),))
        return z - jnp.clip(slope / bend, -1 / p["sigma"], 1 / p["sigma"]), jax.lax.rsqrt(-bend)

    own, precision = _unpooled_estimates(target.data)
    start = precision * p["sigma"] * (own - p["mu"]) / (1 + precision * p["sigma"] ** 2)
    peak, width = _converge(newton, start, jnp.ones_like(start))
    nodes, log_weights = _rule(shift, jnp)
    z = peak[None] + jnp.outer(nodes, width)
    mass = jax.vmap(terms)(z) + log_weights[:, None] + jnp.log(width)[None]
    evidence = logsumexp(mass, 0)
    share = jnp.exp(mass - evidence[None])
    mean = (share * z).sum(0)
    variance = (share * (z - mean[None]) ** 2).sum(0)
    logdensity = log_prior(p, target.data) + log_det + evidence.sum()
    return _Node(logdensity, evidence, p["mu"] + p["sigma"] * mean, p["sigma"] ** 2 * variance)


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
def _peak(target: Target, u_sigma: Array) -> Array:
    """For one sigma: the peak in mu, its width, and Laplace's log-density of sigma."""

    def logdensity(u_mu: Array) -> Array:
        return _node(target, u_mu, u_sigma, 0.5).logdensity

    def newton(centre: Array, width: Array) -> tuple[Array, Array]:
        left, middle, right = jax.lax.map(logdensity, centre + width * jnp.array([-1.0, 0.0, 1.0]))
        bend, most = jnp.maximum(2 * middle - left - right, 0.1), 2 + jnp.abs(centre - start)
        step = jnp.clip(width * (right - left) / (2 * bend), -most, most)
        return centre + step, jnp.minimum(width * bend**-0.5, 10 + width)

    own, precision = _unpooled_estimates(target.data)
    weights = precision / (1 + precision * _top(target, u_sigma, u_sigma)[0]["sigma"] ** 2)
    pooled = _constrain(target).inverse({"mu": weights @ own / weights.sum()}, target.data)["mu"]
    start = jnp.nan_to_num(pooled, posinf=0, neginf=0)  # The prior may rule it out.
    centre, width = _converge(newton, start, jnp.array(0.3))
    return jnp.array([centre, width, logdensity(centre) + jnp.log(width)])


def _ridge(target: Target, u_sigma: np.ndarray) -> np.ndarray:
    return np.transpose([_peak(target, u) for u in u_sigma])


def _bracket(target: Target) -> tuple[float, float]:
    """The range of sigma that matters, its variance included."""
    low, high = -34.0, 22.0
    for _ in range(8):
        u = np.linspace(low, high, 29)
        logdensity = np.nan_to_num(_ridge(target, u)[2], nan=-np.inf)
        reach = logdensity + 2 * np.maximum(u - u[logdensity.argmax()], 0)
        inside = np.flatnonzero(reach > logdensity.max() - _DEPTH)
        low, high = u.take([inside[0] - 1, inside[-1] + 1], mode="clip")
        if len(inside) > len(u) * 0.7:
            break
    return low, high


def _cdf(density: np.ndarray) -> np.ndarray:
    """From a density along an even grid, on the last axis."""
    below = np.maximum.accumulate(scipy.integrate.cumulative_simpson(density, initial=0), axis=-1)
    return below / below[..., -1:]


class _Rule:
    """The posterior on one of the two sets of nodes."""

    def __init__(self, target: Target, u_sigma: np.ndarray, shift: float) -> None:
        (nodes, log_weights), (centre, width, _) = _rule(shift), _ridge(target, u_sigma)[..., None]
        self.target, self.u_sigma, self.u_mu = target, u_sigma, centre + width * nodes
        self.centre, self.width = centre[:, 0], width[:, 0]
        rows = [_row(target, *u, shift) for u in zip(self.u_mu, u_sigma, strict=True)]
        self.nodes = _Node(*map(np.array, zip(*rows, strict=True)))
        logdensity = self.nodes.logdensity
        self.logdensity = np.maximum(
            np.nan_to_num(logdensity - np.nanmax(logdensity), nan=-600), -600
        )
        self.weight = np.exp(self.logdensity + log_weights) * width
        self.weight /= self.weight.sum()

    def uncovered(self) -> float:
        """An estimate of the probability beyond the nodes, which no second rule would see.

        If the density of mu still rises at the last node of any sigma, that may be all of it.
        """
        highest = np.nan_to_num(self.nodes.logdensity, nan=-np.inf).argmax(1)
        if np.isin(highest, [0, _NODES - 1]).any():
            return 1.0
        return float(self.weight[:, [0, -1]].sum() + self.weight[[0, -1]].sum())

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
        rows = zip(self.u_mu, self.logdensity, strict=True)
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
    low, high = _bracket(post.target)
    u = np.linspace(low, high, 2 * int(np.clip(5 * (high - low), 24, 160))).reshape(-1, 2).T
    rules = [_Rule(post.target, u[k], 0.25 + k / 2) for k in (0, 1)]

    heaviest = rules[0].weight.sum(1).argmax()
    centre, width = rules[0].centre[heaviest], rules[0].width[heaviest]
    reach = np.arcsinh(np.ptp(rules[0].u_mu) / width)
    u_mu = centre + width * np.sinh(np.linspace(-reach, reach, 4001))
    mean, sd = rules[0].group_moments()
    alpha = mean + np.outer(np.sinh(_GROUP_GRID), sd / 2)
    estimates = {
        "mu": [rule.mu(u_mu) for rule in rules],
        "sigma": [rule.sigma(np.linspace(low, high, 4001)) for rule in rules],
        "alpha": [rule.groups(alpha) for rule in rules],
    }
    method, uncovered = "quadrature: nested trapezoid rules", max(r.uncovered() for r in rules)
    marginals = {
        name: judge(method, Estimate(*map(_mean, *pair)), pair, uncovered)
        for name, pair in estimates.items()
    }
    return require_accuracy(marginals, marginals)


def _mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray((first + second) / 2)
