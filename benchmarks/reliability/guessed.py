"""Posteriors with several modes and a `guess` that reaches each, and their exact weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats
from jax.scipy.special import logsumexp

import jaxfit
from jaxfit import Model, Posterior, Real

Case = tuple[Posterior, Callable[[Any], np.ndarray], float]
Shape = Callable[[Array], Array]  # A normalised log-density, with a width of about 1.


def normal(z: Array) -> Array:
    return stats.norm.logpdf(z).sum()


def heavy(z: Array) -> Array:
    return stats.t.logpdf(z, 4).sum()


def logistic(z: Array) -> Array:
    return stats.logistic.logpdf(z).sum()


def cusp(z: Array) -> Array:
    return stats.laplace.logpdf(z).sum()


def flat_top(z: Array) -> Array:
    return -jnp.sum(z**4 + np.log(2) + jax.lax.lgamma(1.25))


def skewed(z: Array) -> Array:
    """The logarithms of gamma variables."""
    return jnp.sum(4 * z / 2 - 4 * jnp.exp(z / 2) + np.log(4**4 / 6 / 2))


def mirrored(z: Array) -> Array:
    return skewed(-z)


def radial(z: Array) -> Array:
    """A multivariate Student-t, whose mass lies far from its peak."""
    nu, dim = 10.0, len(z)
    constant = jax.lax.lgamma((nu + dim) / 2) - jax.lax.lgamma(nu / 2)
    return constant - dim / 2 * np.log(nu * np.pi) - (nu + dim) / 2 * jnp.log1p(z @ z / nu)


def correlated(z: Array) -> Array:
    """An autoregression."""
    return normal(z[0]) + stats.norm.logpdf(z[1:], 0.9 * z[:-1], 0.19**0.5).sum()


def banana(z: Array) -> Array:
    return normal(z.at[1].add(0.3 * (1 - z[0] ** 2)))


def funnel(z: Array) -> Array:
    """Its peak is far down its neck."""
    return normal(z[0]) + stats.norm.logpdf(z[1:], 0, jnp.exp(0.4 * z[0])).sum()


class Mode(NamedTuple):
    weight: float
    centre: float
    width: float
    shape: Shape = normal


def mixture(dim: int, modes: Sequence[Mode], unit: Any = 1.0, apart: int | None = None) -> Case:
    """The event is that a draw is in the first mode.

    Args:
        unit: Of all coordinates, or of each.
        apart: In how many coordinates the modes differ. The guess is constant in the others.
    """
    weight, centre, width, shapes = zip(*modes, strict=True)
    differs = np.arange(dim) < (apart or dim)

    def log_prior(p: Any, data: Any) -> Array:
        z = (p["x"] / data["unit"])[None] - data["centre"][:, None] * differs[None]
        each = [shape(z[k] / data["width"][k]) for k, shape in enumerate(shapes)]
        return logsumexp(jnp.stack(each) + jnp.log(data["weight"]) - dim * jnp.log(data["width"]))

    def guess(key: Array, data: Any) -> Any:
        which, noise = jax.random.split(key)
        k = jax.random.randint(which, (), 0, len(modes))
        near = jnp.asarray(data["width"])[k] * jax.random.normal(noise, (dim,))
        return {"x": (jnp.asarray(data["centre"])[k] + near) * differs * data["unit"]}

    def event(posterior: Any) -> np.ndarray:
        middle = np.median((np.asarray(posterior["x"]) / unit)[..., differs], -1)
        return np.abs(middle[..., None] - centre).argmin(-1) == 0

    data = {"weight": weight, "centre": centre, "width": width, "unit": unit * np.ones(dim)}
    model = Model({"x": Real(dim)}, log_prior, guess=guess)
    post = Posterior(model, {key: np.array(value, float) for key, value in data.items()})
    return post, event, weight[0] / sum(weight)


def pair(dim: int, wide: Shape, narrow: Shape, **options: Any) -> Case:
    """The heavier mode is the wider, and by far the lower."""
    return mixture(dim, [Mode(0.7, 8, 0.5, wide), Mode(0.3, -8, 0.1, narrow)], **options)


def crossing_lines() -> Case:
    return jaxfit.load("crossing_lines"), lambda posterior: np.asarray(posterior["beta"]) > 0, 0.5


_SIX = [Mode(1 + k, 10 * k - 25, 0.6 / (1 + k % 3)) for k in range(6)]
_case = functools.partial

GUESSED: dict[str, Callable[[], Case]] = {
    "normal_30": _case(pair, 30, normal, normal),
    "normal_64": _case(pair, 64, normal, normal),
    "light_48": _case(mixture, 48, [Mode(0.05, 2, 0.05), Mode(0.95, -2, 0.5)]),
    "six_40": _case(mixture, 40, _SIX),
    "heavy_64": _case(pair, 64, heavy, heavy),
    "heavy_and_normal_32": _case(pair, 32, heavy, normal),
    "mirrored_64": _case(pair, 64, skewed, mirrored),
    "radial_40": _case(pair, 40, radial, normal),
    "correlated_64": _case(pair, 64, correlated, normal),
    "banana_12": _case(pair, 12, banana, normal),
    "funnel_30": _case(pair, 30, funnel, normal),
    "cusp_4": _case(pair, 4, cusp, normal),
    "cusp_24": _case(pair, 24, cusp, cusp),
    "flat_top_6": _case(pair, 6, normal, flat_top),
    "tiny_5": _case(pair, 5, logistic, normal, unit=1e-6),
    "huge_5": _case(pair, 5, logistic, normal, unit=1e6),
    "units_20": _case(pair, 20, logistic, normal, unit=np.geomspace(1e-6, 1e6, 20)),
    "one_apart_20": _case(pair, 20, logistic, normal, unit=np.resize([1, 1e6, 1e-6], 20), apart=1),
    "crossing_lines": crossing_lines,
}
