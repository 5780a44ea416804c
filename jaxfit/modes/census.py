"""Where the modes are and what they weigh, judged without the chains, which may neglect one."""

import json
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfit.modes import mixture as mixtures
from jaxfit.modes.mixture import COMPONENTS, Mixture
from jaxfit.modes.peaks import Evaluate

_DRAWS = 32  # Of each component.
_CAPPED = 3  # So many of their importance weights are lowered to the next one.


class Census(NamedTuple):
    """A row for each mode, and spare rows up to `COMPONENTS`, so that its shapes never change."""

    mass: Any  # NaN for a spare row, and before the modes are weighed.
    place: Any  # The model's parameters at the mode, end to end: as many as there are dimensions.

    @classmethod
    def unweighed(cls, dim: int, place: np.ndarray | None = None) -> Self:
        rows = np.zeros((1, dim)) if place is None else place[:, :dim]
        return cls(np.full(COMPONENTS, np.nan), np.resize(rows, (COMPONENTS, dim)))

    def weighed(self, mixture: Mixture, evaluate: Evaluate, rng: np.random.Generator) -> Self:
        """By importance sampling. Capped weights keep one lucky draw from inventing a mode."""
        used, dim = mixture.size, mixture.mean.shape[1]
        nu, mode = mixtures.freedom(dim), mixture.mode[:used].astype(int)
        t = rng.normal(size=(used, _DRAWS, dim)) * (nu / rng.chisquare(nu, (used, _DRAWS, 1))) ** 0.5
        x = (mixture.mean[:used, None] + t @ mixture.root[:used].mT).reshape(-1, dim)
        log_ratio = evaluate(x)[0] - mixtures.density(mixture, x).log
        log_ratio = np.where(np.isfinite(log_ratio), log_ratio, -np.inf).reshape(used, _DRAWS)
        log_ratio = np.minimum(log_ratio, np.sort(log_ratio)[:, [-1 - _CAPPED]])
        each = mixture.weight[:used] * np.exp(log_ratio - log_ratio.max()).sum(1)
        mass = np.full(COMPONENTS, np.nan)
        mass[: mode.max() + 1] = np.bincount(mode, each / each.sum())
        return self._replace(mass=mass)

    def describe(self) -> dict[str, str]:
        """For a fit's `attrs`, if there are several modes."""
        pairs = zip(self.mass.tolist(), self.place.tolist(), strict=True)
        modes = [{"mass": mass, "place": place} for mass, place in pairs if np.isfinite(mass)]
        return {"modes": json.dumps(modes)} if len(modes) > 1 else {}
