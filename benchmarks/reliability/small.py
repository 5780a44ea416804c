"""Hierarchies of 3 to 8 groups, whose few data leave the spread and the mean with long tails.

All their data is invented, or simulated from fixed seeds.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from jaxfit import Posterior, models


def normal(spread: float, se: list[float], seed: int) -> Posterior:
    """Estimates with these standard errors, of effects with this spread."""
    rng = np.random.default_rng(seed)
    return models.hierarchical_normal(rng.normal(rng.normal(0, spread, len(se)), se), se)


def binomial(mean: float, spread: float, trials: list[int], seed: int) -> Posterior:
    """Counts whose log-odds have this mean and spread."""
    rng = np.random.default_rng(seed)
    rate = 1 / (1 + np.exp(-rng.normal(mean, spread, len(trials))))
    return models.hierarchical_binomial(rng.binomial(trials, rate), trials)


def intercepts(spread: float, rows: list[int], seed: int) -> Posterior:
    """A regression with one covariate and unit noise, and so many rows in each group."""
    rng, group = np.random.default_rng(seed), np.repeat(np.arange(len(rows)), rows)
    x = rng.normal(size=len(group))
    y = rng.normal(rng.normal(0, spread, len(rows))[group] + x / 2)
    return models.varying_intercepts(y, group, {"x": x})


def meta_regression(spread: float, se: list[float], seed: int) -> Posterior:
    """A line through estimates that scatter about it by more than their errors."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, len(se))
    return models.line(x, rng.normal(x / 2, np.hypot(spread, se)), se, noise="normal")


_UNEQUAL = [0.05, 1, 0.1, 2, 0.3, 0.08, 0.6, 3]

SMALL: dict[str, Callable[[], Posterior]] = {
    "normal_3_weak": partial(normal, 0.2, [1] * 3, 0),
    "normal_3_strong": partial(normal, 1, [0.1] * 3, 1),
    "normal_3_unequal": partial(normal, 0.5, _UNEQUAL[:3], 2),
    "normal_5_weak": partial(normal, 0.5, [1] * 5, 3),
    "normal_5_strong": partial(normal, 1, [0.3] * 5, 4),
    "normal_5_unequal": partial(normal, 0.2, _UNEQUAL[:5], 5),
    "normal_8_unequal": partial(normal, 0.2, _UNEQUAL, 6),
    "binomial_3_weak": partial(binomial, -1, 0.5, [10, 15, 8], 7),
    "binomial_3_strong": partial(binomial, -1, 0.5, [900, 2000, 500], 8),
    "binomial_4_rare": partial(binomial, -4, 1, [40, 150, 25, 300], 9),
    "binomial_6_unequal": partial(binomial, -2, 0.6, [80, 150, 12, 600, 5, 140], 10),
    "binomial_6_wide": partial(binomial, 0, 2.5, [12] * 6, 11),
    "binomial_8_alike": partial(binomial, -1, 0.05, [200] * 8, 12),
    "intercepts_3": partial(intercepts, 1, [4, 10, 6], 13),
    "intercepts_6": partial(intercepts, 0.4, [2, 30, 5, 1, 12, 8], 14),
    "meta_regression_5": partial(meta_regression, 0.3, [0.1, 0.5, 0.2, 0.4, 0.15], 15),
    "meta_regression_8": partial(meta_regression, 0.15, _UNEQUAL, 16),
}
