"""Gaussian priors as people write them: by their density, or as a map from standard normals.

An earlier release runs this file too, so it keeps to the API of that release.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import multivariate_normal, norm

import jaxfit

WAYS = "centered", "noncentered"

Values = dict[str, Array]
OfParams = Callable[[Values], Any]


class Latent(NamedTuple):
    """A block of parameters, given the other parameters `p`.

    Attributes:
        centered: `(x, p) -> log-density` of the block itself.
        from_raw: `(z, p) -> x`.
        raw: `z -> log-density`.
    """

    shape: int | tuple[int, ...]
    centered: Callable[[Array, Values], Array]
    from_raw: Callable[[Array, Values], Array]
    raw: Callable[[Array], Array] = norm.logpdf


class Recipe(NamedTuple):
    """A model and its data. `params` and `log_prior` leave out the latent blocks."""

    params: dict[str, Any]
    log_prior: OfParams
    latents: dict[str, Latent]
    log_likelihood: Callable[[Values, Any], Array]
    data: dict[str, np.ndarray]

    @property
    def natural(self) -> list[str]:
        """The quantities that both ways report."""
        return [*self.params, *self.latents]

    def centered(self, parametrization: str = "auto") -> jaxfit.Posterior:
        def log_prior(p: Values, data: Any) -> Array:
            blocks = (each.centered(p[name], p).sum() for name, each in self.latents.items())
            return self.log_prior(p) + sum(blocks)

        blocks = {name: jaxfit.Real(each.shape) for name, each in self.latents.items()}
        model = jaxfit.Model(self.params | blocks, log_prior, self.log_likelihood)
        return jaxfit.Posterior(model, self.data, parametrization)

    def noncentered(self, parametrization: str = "auto") -> jaxfit.Posterior:
        def derived(p: Values, data: Any) -> Values:
            return {name: each.from_raw(p[f"{name}_raw"], p) for name, each in self.latents.items()}

        def log_prior(p: Values, data: Any) -> Array:
            blocks = (each.raw(p[f"{name}_raw"]).sum() for name, each in self.latents.items())
            return self.log_prior(p) + sum(blocks)

        def log_likelihood(p: Values, data: Any) -> Array:
            return self.log_likelihood(p | derived(p, data), data)

        blocks = {f"{name}_raw": jaxfit.Real(each.shape) for name, each in self.latents.items()}
        model = jaxfit.Model(self.params | blocks, log_prior, log_likelihood, derived=derived)
        return jaxfit.Posterior(model, self.data, parametrization)


def independent(size: int, scale: OfParams, loc: OfParams = lambda p: 0.0) -> Latent:
    return Latent(
        size, lambda x, p: norm.logpdf(x, loc(p), scale(p)), lambda z, p: loc(p) + scale(p) * z
    )


def by_covariance(shape: int | tuple[int, int], covariance: OfParams) -> Latent:
    """One vector, or rows, with mean zero."""

    def centered(x: Array, p: Values) -> Array:
        return multivariate_normal.logpdf(x, jnp.zeros_like(x), covariance(p))

    return Latent(shape, centered, lambda z, p: z @ jnp.linalg.cholesky(covariance(p)).T)


def by_root(shape: tuple[int, int], root: OfParams, loc: OfParams) -> Latent:
    """Rows whose covariance has this Cholesky factor."""

    def centered(x: Array, p: Values) -> Array:
        lower = root(p)
        white = solve_triangular(lower, (x - loc(p)[None]).T, lower=True)
        return norm.logpdf(white).sum(0) - jnp.log(jnp.diag(lower)).sum()

    return Latent(shape, centered, lambda z, p: loc(p)[None] + z @ root(p).T)


def walk(steps: int, first: float, scale: OfParams) -> Latent:
    """A random walk from Normal(0, `first`): by its levels, or by its increments."""

    def centered(x: Array, p: Values) -> Array:
        return norm.logpdf(x[0], 0, first) + norm.logpdf(x[1:], x[:-1], scale(p)).sum()

    def from_raw(z: Array, p: Values) -> Array:
        return jnp.cumsum(jnp.concatenate([first * z[:1], scale(p) * z[1:]]))

    return Latent(steps, centered, from_raw)


def autoregression(steps: int) -> Latent:
    """A stationary AR(1) with the parameters mu, phi and sigma."""

    def settled(p: Values) -> Array:
        return p["sigma"] / jnp.sqrt(1 - p["phi"] ** 2)

    def centered(x: Array, p: Values) -> Array:
        later = norm.logpdf(x[1:], p["mu"] + p["phi"] * (x[:-1] - p["mu"]), p["sigma"])
        return norm.logpdf(x[0], p["mu"], settled(p)) + later.sum()

    def from_raw(z: Array, p: Values) -> Array:
        def step(last: Array, shock: Array) -> tuple[Array, Array]:
            level = p["phi"] * last + p["sigma"] * shock
            return level, level

        first = settled(p) * z[0]
        return p["mu"] + jnp.append(first, jax.lax.scan(step, first, z[1:])[1])

    return Latent(steps, centered, from_raw)


def icar(size: int, edges: np.ndarray, scale: OfParams) -> Latent:
    """By pairwise differences, with a soft sum of zero, as in Morris et al. (2019)."""

    def raw(z: Array) -> Array:
        differences = z[edges[0]] - z[edges[1]]
        return -0.5 * differences @ differences + norm.logpdf(z.sum(), 0, 0.001 * size)

    def centered(x: Array, p: Values) -> Array:
        return raw(x / scale(p)) - size * jnp.log(scale(p))

    return Latent(size, centered, lambda z, p: scale(p) * z, raw)


def correlation_root(partial: Array, size: int) -> Array:
    """The Cholesky factor of the correlation matrix with these partial correlations."""
    below = jnp.eye(size).at[np.tril_indices(size, -1)].set(partial)
    left = jnp.log1p(-(jnp.tril(below, -1) ** 2))
    return below * jnp.exp(0.5 * left @ np.triu(np.ones((size, size)), 1))


def lkj(partial: Array, size: int, concentration: float = 2.0) -> Array:
    """The LKJ prior as a density of those partial correlations, up to a constant."""
    column = np.tril_indices(size, -1)[1]
    return jnp.sum((concentration - 1 + (size - 2 - column) / 2) * jnp.log1p(-(partial**2)))
