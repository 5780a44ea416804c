"""A mixture of Student-t charts that covers a posterior with several modes.

It serves twice in each transition: as an independence proposal, which jumps between the modes, and
to give NUTS the metric of the place where the chain is. Both uses are corrected by
Metropolis-Hastings, so a poor atlas costs speed, never correctness.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import keys
from jaxfit._engine.linalg import fisher_covariance
from jaxfit.sampling import metric as metrics
from jaxfit.sampling.metric import Metric

CHARTS = 12
_LEAST_WEIGHT = 0.004  # How often even the lightest chart is proposed.
_PSEUDO_DRAWS = 12  # How much a refit trusts the charts that it starts from.
_EM_STEPS = 4


def freedom(dim: int) -> int:
    """Degrees of freedom that make the density a whole power, which needs no logarithm."""
    return 6 + dim % 2


class Atlas(NamedTuple):
    """Every array has at least `CHARTS` rows, so that another number of modes compiles nothing."""

    jumps: Any  # Whether it is in use.
    weight: Any  # 0 for a spare row.
    mean: Any
    root: Any  # Of each chart's scale matrix.
    inverse_root: Any
    height: Any  # weight / det(root), as a share of the largest.
    mode: Any  # The mode that each chart belongs to.
    metric: Metric

    @classmethod
    def build(
        cls, weight: Any, mean: Any, scale: Any, mode: Any, local: list[Metric], jumps: bool = True
    ) -> Self:
        rows = np.resize(np.arange(len(weight)), max(CHARTS, len(weight)))
        weight = np.maximum(weight / np.sum(weight), _LEAST_WEIGHT)[rows]
        weight[len(mean) :] = 0
        root = np.linalg.cholesky(scale)[rows]
        log_det = np.log(np.einsum("kii->ki", root)).sum(1)
        return cls(
            jumps=np.array(jumps),
            weight=weight / weight.sum(),
            mean=mean[rows],
            root=root,
            inverse_root=np.linalg.inv(root),
            height=weight * np.exp(log_det.min() - log_det),
            mode=np.asarray(mode, float)[rows],
            metric=Metric(*(np.array(field)[rows] for field in zip(*local, strict=True))),
        )

    @classmethod
    def unused(cls, unit: Metric) -> Self:
        dim = len(unit.scale)
        return cls.build(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None], [0], [unit], False)

    def densities(self, x: Array) -> Array:
        """Each chart's weighted density at `x`, up to one constant."""
        white = jnp.sum(self.inverse_root * (x[None] - self.mean)[:, None], -1)
        return _density(self.height, jnp.sum(white**2, -1), len(x))

    def propose(self, key: Array, uniform: Array) -> Array:
        dim, chart = self.mean.shape[1], choose(self.weight, uniform)
        z, spread = jnp.split(keys.normal(key, dim + freedom(dim)), [dim])
        t = z * jax.lax.rsqrt(jnp.mean(spread**2))
        return self.mean[chart] + jnp.sum(self.root[chart] * t[None], -1)


def _density(height: Any, distance: Any, dim: int) -> Any:
    nu = freedom(dim)
    return height * (nu / (nu + distance)) ** ((nu + dim) // 2) + np.finfo(distance.dtype).tiny


def choose(weights: Array, uniform: Array) -> Array:
    """An index with probability proportional to `weights`, given a uniform number."""
    running = jnp.sum(np.tri(CHARTS) * weights[None], -1)
    return jnp.sum(running[:-1] < uniform * running[-1])


def _cover(atlas: Atlas, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws in each chart's whitened coordinates, their squared lengths, and their densities."""
    used = atlas.weight > 0
    white = (x - atlas.mean[used, None]) @ atlas.inverse_root[used].mT
    distance = np.einsum("knd,knd->kn", white, white)
    return white, distance, _density(atlas.height[used, None], distance, x.shape[1])


def density(atlas: Atlas, x: np.ndarray) -> np.ndarray:
    """At each row of `x`, up to one constant."""
    return _cover(atlas, x)[2].sum(0)


def grow(atlas: Atlas, x: np.ndarray, logdensity: np.ndarray, rng: np.random.Generator) -> Atlas:
    """Puts up to four spare charts at draws that the others cover badly."""
    densities, used = _cover(atlas, x)[2], np.count_nonzero(atlas.weight)
    neglect = (logdensity - np.log(densities.sum(0))) / 2 + rng.gumbel(size=len(x))
    sites = np.argsort(-neglect)[: min(4, CHARTS - used)]
    parents = np.concatenate([np.arange(used), densities[:, sites].argmax(0)])
    return Atlas.build(
        np.concatenate([atlas.weight[:used], np.full(len(sites), 0.08)]),
        np.concatenate([atlas.mean[:used], x[sites]]),
        atlas.root[parents] @ atlas.root[parents].mT,
        atlas.mode[parents],
        [Metric(*(field[k] for field in atlas.metric)) for k in parents],
    )


def refit(atlas: Atlas, x: np.ndarray, scores: np.ndarray | None, unit: Metric) -> Atlas:
    """Fits the charts to draws by EM. A chart that has few draws stays much as it is.

    With the draws' gradients as `scores`, it fits each chart's metric too.
    """
    used, dim = np.count_nonzero(atlas.weight), x.shape[1]
    nu, prior = freedom(dim), _PSEUDO_DRAWS * np.eye(dim)
    for step in range(_EM_STEPS, 0, -1):
        white, distance, share = _cover(atlas, x)
        share /= share.sum(0)
        count, pull, root = share.sum(1), share * (nu + dim) / (nu + distance), atlas.root[:used]
        shift = pull[:, None] @ white / (pull.sum(1) + _PSEUDO_DRAWS)[:, None, None]
        white -= shift
        scatter = (pull[..., None] * white).mT @ white + prior
        scale = root @ scatter @ root.mT / (count + _PSEUDO_DRAWS)[:, None, None]
        local = [unit] * used
        if step == 1 and scores is not None:
            for k, weights in enumerate(np.sqrt(share[..., None])):
                rows = (np.vstack([weights * v, prior**0.5]) for v in (white[k], scores @ root[k]))
                covariance = root[k] @ fisher_covariance(*rows) @ root[k].T
                local[k] = metrics.from_covariance(unit, covariance)
        mean = atlas.mean[:used] + (shift @ root.mT)[:, 0]
        atlas = Atlas.build(count, mean, scale, atlas.mode[:used], local)
    return atlas


def relabel(atlas: Atlas, peaks: Atlas) -> Atlas:
    """Gives each chart the mode of the peak that it lies nearest to."""
    return atlas._replace(mode=peaks.mode[_cover(peaks, atlas.mean)[2].argmax(0)])


def around(
    x: np.ndarray, logdensity: np.ndarray, metric: Metric, rng: np.random.Generator
) -> Atlas:
    """Covers one mode's draws: a few charts for its shape, and a wide one for its tails."""
    mean, covariance = x.mean(0)[None], np.diag(x.var(0) + 1e-12)[None]
    atlas = Atlas.build(np.ones(1), mean, covariance, [0], [metric])
    atlas = refit(grow(atlas, x, logdensity, rng), x, None, metric)
    used = np.count_nonzero(atlas.weight)
    return Atlas.build(
        np.append(atlas.weight[:used], 0.05),
        np.concatenate([atlas.mean[:used], mean]),
        np.concatenate([(atlas.root @ atlas.root.mT)[:used], 5 * covariance]),
        np.zeros(used + 1),
        [metric] * (used + 1),
    )
