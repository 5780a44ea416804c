"""Plain estimates for the varying-intercept model, which size its priors and its coordinates."""

from typing import NamedTuple

import numpy as np

_DEPENDENT = 1e-12  # A direction of the columns that is this much smaller than others is rounding.
_RATIOS = np.logspace(-2, 13, 31)  # Of sigma to sigma_y.
_FEWEST_SPARE_ROWS = 3  # With fewer, the noise cannot be told from the groups' spread.


class Estimate(NamedTuple):
    """The maximum of the likelihood, with the groups' levels integrated out.

    Attributes:
        rotation: Matrices A and B with A B^T = I, such that the columns of `[y, x] A` are
            orthogonal within groups.
    """

    beta: np.ndarray
    levels: np.ndarray  # Of each group alone, at the covariates' means.
    sigma_y: float
    rotation: np.ndarray


def estimate(y: np.ndarray, x: np.ndarray, index: np.ndarray) -> Estimate:
    """Generalised least squares at each ratio of the two spreads, since there may be two peaks."""
    rows = np.column_stack([y, x])
    spread = rows.std(0)
    rows = (rows - rows.mean(0)) / spread
    counts = np.bincount(index)
    means = np.transpose([np.bincount(index, column) for column in rows.T])
    means /= np.maximum(counts, 1)[:, None]
    within = np.linalg.qr(rows - means[index], mode="r")

    def at(ratio: float) -> tuple[float, float, np.ndarray]:
        weights = counts / (1 + counts * ratio**2)
        between = (means - weights @ means / weights.sum()) * np.sqrt(weights)[:, None]
        both = np.vstack([within, between])
        slopes = np.linalg.lstsq(both[:, 1:], both[:, 0], _DEPENDENT)[0]
        variance = np.sum((both[:, 0] - both[:, 1:] @ slopes) ** 2) / len(y) + 1e-30
        return len(y) * np.log(variance) + np.log1p(counts * ratio**2).sum(), variance, slopes

    spare = len(y) - np.count_nonzero(counts) - x.shape[1]
    fits = map(at, _RATIOS if spare >= _FEWEST_SPARE_ROWS else [1.0])
    _, variance, slopes = min(fits, key=lambda fit: fit[0])
    axes = np.linalg.svd(within)[2].T
    return Estimate(
        slopes * spread[0] / spread[1:],
        y.mean() + spread[0] * (means[:, 0] - means[:, 1:] @ slopes),
        spread[0] * np.sqrt(variance),
        np.array([axes / spread[:, None], axes * spread[:, None]]),
    )


def own_spreads(x: np.ndarray) -> np.ndarray:
    """The sd of each column that the others leave unexplained. Exact dependence is ignored."""
    unit = (x - x.mean(0)) / (x.std(0) * np.sqrt(len(x)))
    _, sizes, axes = np.linalg.svd(np.linalg.qr(unit, mode="r"), full_matrices=False)
    kept = sizes > _DEPENDENT
    inflation = np.linalg.norm(axes[kept] / sizes[kept, None], axis=0)
    return x.std(0) / np.maximum(inflation, 1)
