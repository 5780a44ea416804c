"""Draws that warm-up learns from."""

from typing import NamedTuple, Self

import numpy as np

from jaxfit.chains.loop import STATS

_FEWEST = 4  # Draws of each chain in a subsample.


class Window(NamedTuple):
    """Draws with axes (chain, draw, coordinate), and their statistics with axes (chain, draw)."""

    draws: np.ndarray
    stats: dict[str, np.ndarray]

    @classmethod
    def of(cls, rows: np.ndarray) -> Self:
        """From the rows of the loop's blocks."""
        stats = {name: rows[..., i] for i, name in enumerate(STATS, -len(STATS))}
        return cls(rows[..., : -len(STATS)], stats)


def subsample(draws: np.ndarray, total: int) -> np.ndarray:
    """About `total` of the draws, evenly spaced and ending with each chain's latest."""
    chains, length = draws.shape[:2]
    count = min(length, max(_FEWEST, total // chains))
    return draws[:, np.linspace(length - 1, 0, count).astype(int)[::-1]]
