"""One variable's posterior, with errors from the disagreement between rules."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

MOMENT_TOLERANCE = 0.01  # In standard deviations.
PROBABILITY_TOLERANCE = 0.002


@dataclass(frozen=True, eq=False)
class Marginal:
    """The posterior of each element of a variable. Every figure has the variable's shape.

    Attributes:
        method: How the figures were found.
        mean, sd: NaN where they do not converge, as under a Cauchy tail.
        mean_error, sd_error: Estimates of their absolute errors.
        cdf_error: An estimate of the largest absolute error of `cdf`.
    """

    method: str
    mean: Any
    sd: Any
    mean_error: Any
    sd_error: Any
    cdf_error: Any
    grid: np.ndarray | None = field(default=None, repr=False)  # (..., points), increasing
    below: np.ndarray | None = field(default=None, repr=False)  # The probability below each.

    def cdf(self, x: Any) -> Any:
        """The probability below `x`. One minus this is the upper tail."""
        return self._interpolate(x, self.grid, self.below)

    def quantile(self, p: Any) -> Any:
        if not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
            raise ValueError(f"p must lie between 0 and 1, not {p!r}.")
        return self._interpolate(p, self.below, self.grid)

    def quantile_error(self, p: Any) -> Any:
        low, high = (np.clip(np.add(p, sign * self.cdf_error), 0, 1) for sign in (-1, 1))
        return (self.quantile(high) - self.quantile(low)) / 2

    def _interpolate(self, at: Any, known: np.ndarray | None, wanted: np.ndarray | None) -> Any:
        if known is None or wanted is None:
            raise ValueError("Only the mean and the sd of this variable are known.")
        return np.vectorize(np.interp, signature="(),(n),(n)->()")(at, known, wanted)[()]


class Estimate(NamedTuple):
    """One rule's figures for a variable."""

    mean: np.ndarray
    sd: np.ndarray
    grid: np.ndarray | None = None
    below: np.ndarray | None = None


def judge(method: str, best: Estimate, others: list[Estimate], uncovered: float = 0.0) -> Marginal:
    """`best`, with errors from other rules on the same grid: one coarser, or several replicates.

    `uncovered` is the probability that may lie beyond the nodes of them all.
    """

    def error(name: str) -> np.ndarray:
        gaps = np.array([getattr(other, name) - getattr(best, name) for other in others])
        return np.sqrt(np.mean(gaps**2, 0) / max(1, len(others) - 1))

    # No comparison of rules sees the tails that all of them leave out.
    mean_error, sd_error = (error(name) + (1e-7 + uncovered) * best.sd for name in ("mean", "sd"))
    if best.below is None or best.grid is None:
        return Marginal(method, best.mean[()], best.sd[()], mean_error, sd_error, np.nan)
    between = np.abs(np.diff(best.below, 2)).max(-1) / 8  # What linear interpolation loses.
    beyond = np.maximum(best.below[..., 0], 1 - best.below[..., -1])
    cdf_error = error("below").max(-1) + between + beyond + uncovered
    quantiles = Marginal(method, 0, 0, 0, 0, 0, best.grid, best.below).quantile
    scale = np.minimum(best.sd, 2 * (quantiles(0.95) - quantiles(0.05)))
    mean, sd = (
        np.where(wrong < MOMENT_TOLERANCE * scale, value, np.nan)[()]
        for value, wrong in ((best.mean, mean_error), (best.sd, sd_error))
    )
    return Marginal(method, mean, sd, mean_error, sd_error, cdf_error, best.grid, best.below)


def require_accuracy(marginals: dict[str, Marginal], names: Any) -> dict[str, Marginal]:
    for name in names:
        if not (error := np.max(marginals[name].cdf_error)) < PROBABILITY_TOLERANCE:
            raise ValueError(
                f"The integration is not accurate enough: probabilities of {name} are uncertain by "
                f"{error:.2g}, and the limit is {PROBABILITY_TOLERANCE}. Use a long run instead."
            )
    return marginals
