"""Collects the kept draws, with their derived values and log likelihood."""

import functools
import math
import os
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.rows import Rows
from jaxfit.chains.loop import STATS
from jaxfit.chains.window import Window
from jaxfit.core.target import Target
from jaxfit.posterior import Posterior

_MOST_POINTWISE = 2**25  # Numbers. A derived value or a log likelihood with more is left out.

Key = tuple[str, str]  # A group of the result, and a variable in it.


@jax.jit  # So that it is traced once for its shapes, its cost and its compilation.
def _record(target: Target, x: Array) -> dict[Key, Array]:
    groups = {"posterior": target.constrain(x), "log_likelihood": target.terms(target.params(x))}
    return {(group, name): x for group, values in groups.items() for name, x in values.items()}


@functools.cache
def _recorder(keys: tuple[Key, ...]) -> Callable[[Target, Array], dict[Key, Array]]:
    return lambda target, x: {key: v for key, v in _record(target, x).items() if key in keys}


@per_signature
def record_types(target: Target) -> dict[Key, Any]:
    return jax.eval_shape(_record, target, np.zeros(target.dim))


def require_memory(numbers: int, what: str, advice: str) -> None:
    """Refuses an array of floats that would take over half of this machine's memory."""
    known = hasattr(os, "sysconf")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else math.inf
    if 8 * numbers > memory / 2:
        raise ValueError(
            f"{what} need {8 * numbers / 1e9:,.0f} GB, which is more than half of this machine's "
            f"memory. {advice}"
        )


class Draws:
    """The arrays of a result, which the chains fill block by block from their own threads."""

    def __init__(self, post: Posterior, chains: int, draws: int) -> None:
        types, most = record_types(post.target), max(1, _MOST_POINTWISE // (chains * draws))
        params = {("posterior", name) for name in post.supports}
        # The log likelihood counts as one value, so that a fit has all of it or none.
        names = {(group, n): n if group == "posterior" else group for group, n in types}
        sizes: Counter[str] = Counter()
        for key in (key for key in types if key not in params):
            sizes[names[key]] += types[key].size
        self.omitted = [name for name, size in sizes.items() if size > most]
        types = {key: kind for key, kind in types.items() if names[key] not in self.omitted}
        self.width = sum(kind.size for kind in types.values())
        require_memory(
            chains * draws * (self.width + len(STATS)),
            f"{chains} chains of {draws} draws",
            "Ask for fewer draws or chains.",
        )
        self.values = {k: np.empty((chains, draws, *t.shape), t.dtype) for k, t in types.items()}
        self.stats: dict[str, np.ndarray] = {
            name: np.empty((chains, draws), t) for name, t in STATS.items()
        }
        self.complete = np.zeros(chains, int)

    def compile(self, target: Target) -> Any:
        record = _recorder(tuple(self.values))
        self._record = Rows(record, target, width=self.width, most=2048, vectorize=True)
        return self._record.compiled

    def add(self, target: Target, chains: slice, start: int, rows: np.ndarray) -> None:
        length = max(1, self._record.batch // len(rows))  # One batch at a time stays in the cache.
        for first in range(0, rows.shape[1], length):
            window = Window.of(rows[:, first : first + length])
            where = chains, slice(start, start := start + window.draws.shape[1])
            for key, values in self._record(target, window.draws).items():
                self.values[key][where] = values
            for name, values in window.stats.items():
                self.stats[name][where] = values
        self.complete[chains] = start
