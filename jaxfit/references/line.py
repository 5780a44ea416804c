"""Lines by quasi-Monte Carlo quadrature: Sobol nodes, mapped onto a cover of the posterior.

A product rule cannot reach the six to eight dimensions of a mixture with scatter. The cover is a
mixture that starts from the modes, with wider copies of its components and one as wide as the
prior. Independent scramblings of the nodes give the errors.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # Its subpackages load on first use.
from jax import Array

from jaxfit._engine.rows import Rows
from jaxfit.core.target import Target
from jaxfit.modes import mixture as mixtures
from jaxfit.modes.mixture import Mixture
from jaxfit.modes.search import Search
from jaxfit.posterior import Posterior
from jaxfit.references.marginal import Estimate, Marginal, judge, require_accuracy

_MOST_POINTS, _MOST_OUTLIER_PROBABILITIES = 100_000, 200
_REPLICATES, _PILOTS = 8, 6
_MOST_NODES, _MOST_WORK = 2**18, 1e8  # For each replicate. Work is nodes times points.
_BATCH = 2**14
_GOAL = 3e-4  # In probability.


def _edges(pilot: np.ndarray) -> np.ndarray:
    """Of bins that follow the pilot nodes, however narrow their modes, and widen beyond them."""
    knots = np.quantile(pilot, scipy.special.ndtr(np.linspace(-3, 3, 201)))
    inner = np.interp(np.arange(0, 200, 1 / 16), np.arange(201), knots)
    outer = np.ptp(knots) * np.geomspace(1e-7, 1e5, 400)
    return np.unique(np.concatenate([knots[0] - outer, inner, knots[-1] + outer]))


class _Tally:
    """The moments and the histogram of a variable, for each replicate.

    Outlier probabilities pile up at 0 and 1, and get no histogram.
    """

    def __init__(self, pilot: np.ndarray) -> None:
        self.centre, self.edges = np.median(pilot, 0), _edges(pilot) if pilot.ndim == 1 else None
        self.sums = np.zeros((_REPLICATES, 3, *pilot.shape[1:]))
        self.counts = np.zeros((_REPLICATES, 0 if self.edges is None else len(self.edges) + 1))

    def add(self, replicate: int, values: np.ndarray, weights: np.ndarray) -> None:
        z = values - self.centre
        self.sums[replicate] += np.broadcast_arrays(weights.sum(), weights @ z, weights @ z**2)
        if self.edges is not None:
            place = np.searchsorted(self.edges, values)
            self.counts[replicate] += np.bincount(place, weights, len(self.edges) + 1)

    def _estimate(self, replicates: Any) -> Estimate:
        total, first, second = self.sums[replicates].sum(0)
        mean, sd = first / total, np.sqrt(np.abs(second / total - (first / total) ** 2))
        below = None if self.edges is None else self.counts[replicates].sum(0).cumsum()[:-1] / total
        return Estimate(np.asarray(self.centre + mean), np.asarray(sd), self.edges, below)

    def marginal(self) -> Marginal:
        each = [self._estimate([k]) for k in range(_REPLICATES)]
        return judge("quadrature: scrambled Sobol nodes", self._estimate(slice(None)), each)


def _evaluate(target: Target, x: Array) -> tuple[Array, dict[str, Array]]:
    values = target.constrain(x)
    small = {name: v for name, v in values.items() if jnp.size(v) <= _MOST_OUTLIER_PROBABILITIES}
    return target.logdensity(x), small


def _nodes(mixture: Mixture, uniform: np.ndarray) -> np.ndarray:
    """Maps the unit cube, of two dimensions more, onto the mixture."""
    component = np.searchsorted(np.cumsum(mixture.weight)[:-1], uniform[:, 0])
    normal, nu = (
        scipy.special.ndtri(uniform[:, 1:] + 2.0**-32),
        mixtures.freedom(mixture.mean.shape[1]),
    )
    table = np.linspace(-6.5, 6.5, 4001)  # The exact quantile function is slow.
    log_spread = np.interp(
        normal[:, 0], table, np.log(scipy.special.chdtri(nu, scipy.special.ndtr(table)) / nu) / 2
    )
    t = normal[:, 1:] * np.exp(-log_spread)[:, None]
    return mixture.mean[component] + np.einsum("nij,nj->ni", mixture.root[component], t)


def _widened(mixture: Mixture) -> Mixture:
    used, dim = mixture.size, mixture.mean.shape[1]
    weight, mean, scale = mixture.weight[:used], mixture.mean[:used], mixture.scale
    return Mixture.build(
        np.concatenate([weight, 0.15 * weight, [0.2]]),
        np.concatenate([mean, mean, np.zeros((1, dim))]),
        np.concatenate([scale, 5 * scale, 1.5 * np.eye(dim)[None]]),
        np.zeros(2 * used + 1),
    )


def integrate(post: Posterior) -> dict[str, Marginal]:
    from scipy.stats.qmc import Sobol

    target, points, rng = post.target, len(post.data["x"]), np.random.default_rng(0)
    if points > _MOST_POINTS:
        raise ValueError(f"A reference takes at most {_MOST_POINTS:,} points, not {points:,}.")
    gradient = Rows(Target.value_and_grad, target, width=target.dim, most=128)
    compute = Rows(_evaluate, target, width=target.cost, most=4096, vectorize=True)
    batch = min(_BATCH, 2 ** int(np.log2(2**27 / points)))

    def weigh(cover: Mixture, sobol: Sobol) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        x = _nodes(cover, sobol.random(batch))
        logdensity, values = compute(target, x)
        log_weight = np.nan_to_num(logdensity - mixtures.density(cover, x).log, nan=-np.inf)
        return x, logdensity, log_weight, values

    def sobol() -> Sobol:
        return Sobol(post.dim + 2, seed=rng)

    with np.errstate(all="ignore"):
        found = Search(target, gradient)(rng, rng.uniform(-1, 1, (4, post.dim)))
        if found is None:
            raise ValueError("The log-density is not finite anywhere that was tried.")
        mixture = found.mixture()
        for _ in range(_PILOTS):
            x, logdensity, log_weight, values = weigh(_widened(mixture), sobol())
            chance = np.exp(log_weight - log_weight.max())
            chance = np.minimum(chance, 50 * chance.mean())
            drawn = rng.choice(batch, batch // 4, p=chance / chance.sum())
            mixture = mixtures.fit(
                mixtures.grow(mixture, x[drawn], logdensity[drawn], rng), x[drawn]
            )

        cover = _widened(mixture)
        peak, sequences = weigh(cover, sobol())[2].max(), [sobol() for _ in range(_REPLICATES)]
        tallies = {name: _Tally(v[drawn]) for name, v in values.items()}
        for done in range(1, max(1, int(min(_MOST_NODES, _MOST_WORK / points)) // batch) + 1):
            for k, sequence in enumerate(sequences):
                _, _, log_weight, values = weigh(cover, sequence)
                weights = np.exp(log_weight - peak)
                for name, v in values.items():
                    tallies[name].add(k, v[weights > 0], weights[weights > 0])
            if done.bit_count() == 1:
                marginals = {name: tally.marginal() for name, tally in tallies.items()}
                if max(marginals[name].cdf_error for name in target.slices) < _GOAL:
                    break
    return require_accuracy(marginals, target.slices)
