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
    """A row for each mode of the mixture, and spare ones, so that the shapes never change."""

    mass: Any  # NaN for a spare row, and before a mode is weighed.
    place: Any  # The model's parameters at the mode, end to end.
    left_out: (
        Any  # The mass of the modes that the mixture has no room for. The last place is theirs.
    )

    @classmethod
    def blank(cls, elements: int) -> Self:
        """For parameters with so many elements in all."""
        return cls(np.full(COMPONENTS, np.nan), np.zeros((COMPONENTS + 1, elements)), np.zeros(()))

    def listing(self, place: np.ndarray, left_out: np.ndarray) -> Self:
        """With the places of all modes, and the masses of the last few, which are left out."""
        rows = np.resize(place, self.place.shape)
        rows[-1] = rows[len(place) - len(left_out)]
        return self._replace(place=rows, left_out=np.array(left_out.sum()))

    def weighed(self, mixture: Mixture, evaluate: Evaluate, rng: np.random.Generator) -> Self:
        """By importance sampling. Capped weights keep one lucky draw from inventing a mode."""
        used, dim = mixture.size, mixture.mean.shape[1]
        nu, mode = mixtures.freedom(dim), mixture.mode[:used].astype(int)
        t = (
            rng.normal(size=(used, _DRAWS, dim))
            * (nu / rng.chisquare(nu, (used, _DRAWS, 1))) ** 0.5
        )
        x = (mixture.mean[:used, None] + t @ mixture.root[:used].mT).reshape(-1, dim)
        log_ratio = evaluate(x)[0] - mixtures.density(mixture, x).log
        log_ratio = np.where(np.isfinite(log_ratio), log_ratio, -np.inf).reshape(used, _DRAWS)
        log_ratio = np.minimum(log_ratio, np.sort(log_ratio)[:, [-1 - _CAPPED]])
        each = mixture.weight[:used] * np.exp(log_ratio - log_ratio.max()).sum(1)
        mass = np.full(COMPONENTS, np.nan)
        mass[: mode.max() + 1] = np.bincount(mode, each / each.sum())
        return self._replace(mass=mass)

    def describe(self) -> dict[str, str]:
        """For a fit's `attrs`, as JSON."""
        pairs = zip(self.mass.tolist(), self.place.tolist(), strict=False)
        modes = [{"mass": mass, "place": place} for mass, place in pairs if np.isfinite(mass)]
        attrs: dict[str, Any] = {"modes": modes} if len(modes) > 1 else {}
        if self.left_out:
            attrs["modes_left_out"] = {
                "mass": float(self.left_out),
                "place": self.place[-1].tolist(),
            }
        return {key: json.dumps(value) for key, value in attrs.items()}
