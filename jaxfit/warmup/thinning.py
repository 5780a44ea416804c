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
        enough_ess: What a run should reach.
        most: The most transitions for a draw.
        most_gradients: The most gradients for a draw...
        tree_share: ...and at most this share of the deepest tree's.
        caution, jumping_caution: They divide the expected ESS of a model that may have several
            modes, and of chains that jump. A short trial misses the slow regions of those.
    """

    enough_ess: float = 1800
    most: int = 6
    most_gradients: float = 64
    tree_share: float = 0.25
    caution: float = 2
    jumping_caution: float = 4

    def __call__(self, chains: Chains, correlation: float, gradients: float) -> int:
        """Given the draws' tail autocorrelation, and the gradients that a transition takes."""
        options, jumps = chains.options, chains.jumps
        caution = 1 if jumps is None else self.jumping_caution if jumps.active else self.caution
        expected = options.chains * options.draws * effective_share(correlation) / caution
        affordable = min(self.most_gradients, self.tree_share * 2**options.max_depth) / gradients
        return int(np.clip(min(self.enough_ess / expected + 0.5, affordable), 1, self.most))
