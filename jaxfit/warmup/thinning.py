"""How slowly chains mix, and how many transitions to make for each kept draw."""

from dataclasses import dataclass

import numpy as np

from jaxfit.chains.chains import Chains

_MOST_CORRELATION = 0.999


def autocorrelation(draws: np.ndarray) -> float:
    """The slowest coordinate's at lag one, less what noise adds to a maximum."""
    x = draws - draws.mean((0, 1))
    correlation = np.einsum("cnd,cnd->d", x[:, 1:], x[:, :-1]) / np.einsum("cnd,cnd->d", x, x)
    worst = float(np.fmin(correlation, 1).max())
    noise = np.sqrt(2 * np.log(x.shape[2]) * (1 - worst**2) / x[..., 0].size)
    return float(np.clip(worst - noise, 0, _MOST_CORRELATION))


def tail_autocorrelation(draws: np.ndarray) -> float:
    """The same, or that of the distances from the mean if they are slower."""
    return max(autocorrelation(draws), autocorrelation(np.abs(draws - draws.mean((0, 1)))))


def effective_share(correlation: float) -> float:
    """The ESS for each draw of an autoregression with this lag-one correlation."""
    return (1 - correlation) / (1 + correlation)


@dataclass(frozen=True)
class Thinning:
    """Makes several cheap transitions for each kept draw, if a run would end with too little ESS.

    Attributes:
        enough_ess: What a run of `usual_draws` should reach. The run's own length does not count,
            so its ESS grows in proportion to it.
        most: The most transitions for a draw.
        most_gradients: The most gradients for a draw...
        tree_share: ...and at most this share of the deepest tree's.
        caution, jumping_caution: They divide the expected ESS of a model that may have several
            modes, and of chains that jump. A short trial misses the slow regions of those.
        skewed_caution: The same for a posterior of up to `few_parameters` whose Fisher divergence
            for each is above `skewed`. Its long tails are slow, and a trial seldom visits them.
    """

    enough_ess: float = 1800
    usual_draws: int = 1000
    most: int = 6
    most_gradients: float = 64
    tree_share: float = 0.25
    caution: float = 2
    jumping_caution: float = 4
    skewed_caution: float = 3
    few_parameters: int = 24
    skewed: float = 0.04

    def __call__(self, chains: Chains, correlation: float, gradients: float) -> int:
        """Given the draws' tail autocorrelation, and the gradients that a transition takes."""
        options, caution = chains.options, self._caution(chains)
        expected = options.chains * self.usual_draws * effective_share(correlation) / caution
        affordable = min(self.most_gradients, self.tree_share * 2**options.max_depth) / gradients
        return int(np.clip(min(self.enough_ess / expected + 0.5, affordable), 1, self.most))

    def _caution(self, chains: Chains) -> float:
        if chains.jumps is not None and chains.jumps.active:
            return self.jumping_caution
        dim = chains.target.dim
        if dim <= self.few_parameters and chains.misfit > self.skewed * dim:
            return self.skewed_caution
        return self.caution if chains.jumps or chains.leaps else 1
