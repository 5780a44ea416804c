"""A mixture of multivariate Student-t components that covers a posterior."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.linalg import fisher_covariance

COMPONENTS = 12
FEW_DIMENSIONS = 8  # Up to here, a warm-up's draws are enough to fit several components to a mode.
_LEAST_WEIGHT = 0.004  # How often even the lightest component is proposed.
_PSEUDO_DRAWS, _PSEUDO_DRAWS_PER_DIM = 12, 2  # How much a fit trusts the components it starts from.
_EM_STEPS = 4
_NEW_COMPONENTS, _NEW_WEIGHT = 4, 0.08  # What `grow` adds.
_WIDER = 5  # The factor on the scale matrix of a component that covers the tails.
_TAIL_WEIGHT = 0.05


def freedom(dim: int) -> int:
    """Degrees of freedom that make the density a whole power, which needs no logarithm."""
    return 6 + dim % 2


def _power(dim: int) -> int:
    return (freedom(dim) + dim) // 2


def _pseudo_draws(dim: int) -> int:
    return max(_PSEUDO_DRAWS, _PSEUDO_DRAWS_PER_DIM * dim)


class Cover(NamedTuple):
    """A mixture's density, up to one constant, in a form that does not underflow.

    Each component's is a whole power of a number of moderate size. Dividing those by their largest
    does what subtracting the largest logarithm would, and takes no logarithm for each component.
    """

    share: Any  # Each component's, along the first axis.
    log: Any

    @classmethod
    def of(cls, height: Any, distance: Any, dim: int) -> Self:
        """From squared Mahalanobis distances, in NumPy or in JAX."""
        xp = distance.__array_namespace__()
        base = height / (freedom(dim) + distance) + np.finfo(distance.dtype).tiny
        relative = (base / base.max(0)) ** _power(dim)
        total = relative.sum(0)
        return cls(relative / total, _power(dim) * xp.log(base.max(0)) + xp.log(total))


def choose(weights: Array, uniform: Array) -> Array:
    """An index with probability proportional to `weights`, given a uniform number."""
    running = jnp.sum(np.tri(COMPONENTS) * weights[None], -1)
    return jnp.sum(running[:-1] <= uniform * running[-1])


class Mixture(NamedTuple):
    """Every array has at least `COMPONENTS` rows, so that another count compiles nothing."""

    weight: Any  # 0 for a spare row.
    mean: Any
    root: Any  # Of each component's scale matrix.
    inverse_root: Any
    height: Any  # The `_power`th root of weight / det(root), as a share of the largest.
    mode: Any  # The mode that each component belongs to.

    @classmethod
    def build(cls, weight: Any, mean: Any, scale: Any, mode: Any) -> Self:
        rows = np.resize(np.arange(len(weight)), max(COMPONENTS, len(weight)))
        weight = np.maximum(weight / np.sum(weight), _LEAST_WEIGHT)[rows]
        weight[len(mean) :] = 0
        root = np.linalg.cholesky(scale)[rows]
        log_det, power = np.log(np.einsum("kii->ki", root)).sum(1), _power(mean.shape[1])
        return cls(
            weight=weight / weight.sum(),
            mean=mean[rows],
            root=root,
            inverse_root=np.linalg.inv(root),
            height=weight ** (1 / power) * np.exp((log_det.min() - log_det) / power),
            mode=np.asarray(mode, float)[rows],
        )

    @property
    def size(self) -> int:
        """How many components are in use."""
        return int(np.count_nonzero(self.weight))

    @property
    def scale(self) -> np.ndarray:
        """The scale matrices of those."""
        return (self.root @ self.root.mT)[: self.size]

    def whiten(self, x: Array) -> Array:
        """`x` in the units of each component."""
        return jnp.sum(self.inverse_root * (x[None] - self.mean)[:, None], -1)

    def colour(self, component: Array, z: Array) -> Array:
        return self.mean[component] + jnp.sum(self.root[component] * z[None], -1)

    def density(self, x: Array) -> Cover:
        return Cover.of(self.height, jnp.sum(self.whiten(x) ** 2, -1), len(x))

    def noise(self, key: Array) -> Array:
        """A draw of any component, in its own units."""
        dim = self.mean.shape[1]
        z, spread = jnp.split(keys.normal(key, dim + freedom(dim)), [dim])
        return z * jax.lax.rsqrt(jnp.mean(spread**2))


def _evaluate(mixture: Mixture, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Cover]:
    """Draws whitened by each component, their squared lengths, and their density."""
    used = mixture.weight > 0
    white = (x - mixture.mean[used, None]) @ mixture.inverse_root[used].mT
    distance = np.einsum("knd,knd->kn", white, white)
    return white, distance, Cover.of(mixture.height[used, None], distance, x.shape[1])


def density(mixture: Mixture, x: np.ndarray) -> Cover:
    """At each row of `x`."""
    return _evaluate(mixture, x)[2]


def grow(
    mixture: Mixture, x: np.ndarray, logdensity: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """Puts a few spare components at draws that the others cover badly."""
    cover, used = density(mixture, x), mixture.size
    neglect = (logdensity - cover.log) / 2 + rng.gumbel(size=len(x))
    sites = np.argsort(-neglect)[: min(_NEW_COMPONENTS, COMPONENTS - used)]
    parents = np.concatenate([np.arange(used), cover.share[:, sites].argmax(0)])
    return Mixture.build(
        np.concatenate([mixture.weight[:used], np.full(len(sites), _NEW_WEIGHT)]),
        np.concatenate([mixture.mean[:used], x[sites]]),
        mixture.scale[parents],
        mixture.mode[parents],
    )


def fit(mixture: Mixture, x: np.ndarray) -> Mixture:
    """Fits the components to draws by EM. One that has few draws stays much as it is."""
    used, dim = mixture.size, x.shape[1]
    nu, trust = freedom(dim), _pseudo_draws(dim)
    for _ in range(_EM_STEPS):
        white, distance, (share, _) = _evaluate(mixture, x)
        count, root = share.sum(1), mixture.root[:used]
        pull = share * (nu + dim) / (nu + distance)
        shift = pull[:, None] @ white / (pull.sum(1) + trust)[:, None, None]
        white -= shift
        scatter = (pull[..., None] * white).mT @ white + trust * np.eye(dim)
        scale = root @ scatter @ root.mT / (count + trust)[:, None, None]
        mean = mixture.mean[:used] + (shift @ root.mT)[:, 0]
        mixture = Mixture.build(count, mean, scale, mixture.mode[:used])
    return mixture


def local_covariances(mixture: Mixture, x: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """For each component, the covariance that best fits its share of draws and their gradients."""
    white, _, (share, _) = _evaluate(mixture, x)
    prior, covariances = _pseudo_draws(x.shape[1]) ** 0.5 * np.eye(x.shape[1]), []
    for root, z, weights in zip(mixture.root, white, np.sqrt(share), strict=False):
        rows = (np.vstack([weights[:, None] * v, prior]) for v in (z, scores @ root))
        covariances.append(root @ fisher_covariance(*rows) @ root.T)
    return covariances


def match_scores(mixture: Mixture, x: np.ndarray, scores: np.ndarray, weight: Any) -> Mixture:
    """Fits the components to draws and their gradients, which is exact for normal modes.

    From draws alone, the errors of a covariance in many dimensions would get every jump rejected.
    `weight` is added to each one's share of the draws, so a neglected mode is still proposed.
    """
    used, share = mixture.size, density(mixture, x).share
    count, mean = share.sum(1, keepdims=True), mixture.mean[:used]
    scale = np.array(local_covariances(mixture, x, scores))
    shift = share @ x - count * mean + np.einsum("kij,kj->ki", scale, share @ scores)
    mean = mean + shift / (count + _pseudo_draws(x.shape[1]))
    return Mixture.build(share.mean(1) + weight, mean, scale, mixture.mode[:used])


def relabel(mixture: Mixture, peaks: Mixture) -> Mixture:
    """Gives each component the mode of the peak that it lies nearest to."""
    return mixture._replace(mode=peaks.mode[density(peaks, mixture.mean).share.argmax(0)])


def around(x: np.ndarray, logdensity: np.ndarray, rng: np.random.Generator) -> Mixture:
    """Covers one mode's draws: a few components for its shape, and a wide one for its tails."""
    mean, covariance = x.mean(0)[None], np.diag(x.var(0) + 1e-12)[None]
    shape = fit(grow(Mixture.build(np.ones(1), mean, covariance, [0]), x, logdensity, rng), x)
    return Mixture.build(
        np.append(shape.weight[: shape.size], _TAIL_WEIGHT),
        np.concatenate([shape.mean[: shape.size], mean]),
        np.concatenate([shape.scale, _WIDER * covariance]),
        np.zeros(shape.size + 1),
    )
