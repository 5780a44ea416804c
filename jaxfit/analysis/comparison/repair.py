"""Exact leave-one-out values, by refitting where importance sampling fails.

p(y_i | the rest) is the ratio of two normalising constants: of the posterior, and of the posterior
without point i. Bridge sampling (Meng and Wong 1996) gets it from the draws of both. When they
barely overlap, a refit that gives the point a fractional weight goes between them.
"""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit.analysis.comparison.loo import columns
from jaxfit.analysis.pointwise import pointwise
from jaxfit.chains.options import Options
from jaxfit.diagnostics import screen
from jaxfit.posterior import Posterior, discounted
from jaxfit.sampling import draw
from jaxfit.warmup import NAMES

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_REFITS = 100
_MOST_WORK = 2e9  # Gradients, times the numbers that each one touches.
_OVERLAP = 0.1  # The share of the draws that two rungs must have in common.
_LONGEST = {"warmup": 1000, "draws": 5000}


class _Rung(NamedTuple):
    """The draws of one point's log likelihood, from a posterior that gives it this weight."""

    weight: float
    terms: np.ndarray


class Refitter:
    """Refits a fit's posterior with its own settings, but always with the default kernel."""

    def __init__(self, fit: "DataTree", post: Posterior, refits: int | None) -> None:
        attrs = fit.attrs
        self.fit, self.post = fit, post
        self.options: dict[str, Any] = {
            key: min(int(attrs[key]), most) for key, most in _LONGEST.items()
        }
        gradients = attrs["draw_gradients"] / attrs["draws"] * sum(self.options.values())
        affordable = np.clip(_MOST_WORK / (gradients * post.target.cost), 2, _MOST_REFITS)
        self.left = int(affordable) if refits is None else refits
        self.options |= {key: int(attrs[key]) for key in ("chains", "max_depth", "max_modes")}
        self.options |= {key: attrs[key] for key in ("metric", "chain_method")}
        if attrs["kernel"] in {"nuts", "hmc"} and 0 < attrs["target_accept"] < 1:
            self.options["target_accept"] = attrs["target_accept"]
        self.adaptation = attrs["adaptation"] if attrs.get("adaptation") in NAMES else "auto"

    def __call__(self, row: int) -> float:
        """The row's elpd, or NaN if the refits ran out or could not be trusted."""
        without = self._refit(row, 0.0)
        return (
            self._bridge(row, without, _Rung(1.0, self._terms(self.fit, row)))
            if without
            else np.nan
        )

    def _terms(self, fit: "DataTree", row: int) -> np.ndarray:
        return columns(functools.partial(pointwise, fit, post=self.post), np.array([row]))[:, 0]

    def _refit(self, row: int, weight: float) -> _Rung | None:
        for attempt in range(2):
            if not self.left:
                break
            self.left -= 1
            post, seed = discounted(self.post, row, weight), np.array([row, attempt, self.left])
            fit = draw(post, Options(**self.options), "auto", self.adaptation, seed)
            if fit.attrs["interrupted"]:
                raise KeyboardInterrupt
            if screen(fit).ok:
                return _Rung(weight, self._terms(fit, row))
        return None

    def _bridge(self, row: int, low: _Rung, high: _Rung) -> float:
        """The log of the ratio of the two rungs' normalising constants."""
        gap = high.weight - low.weight
        below, above = gap * low.terms, gap * high.terms
        odds = np.log(len(above) / len(below))

        def shared(c: float) -> tuple[float, float]:
            expit = scipy.special.expit
            return expit(below - c + odds).sum(), expit(c - odds - above).sum()

        ends = min(np.median(below), above.min()) - 50, max(below.max(), above.max()) + 50
        root = scipy.optimize.brentq(lambda c: np.subtract(*shared(c)), *ends, maxiter=500)
        if shared(root)[0] >= _OVERLAP * min(len(below), len(above)):
            return float(root)
        spread = np.sqrt([np.subtract(*np.quantile(r.terms, [0.9, 0.1])) for r in (low, high)])
        middle = self._refit(row, low.weight + gap * spread[1] / spread.sum())
        return (
            self._bridge(row, low, middle) + self._bridge(row, middle, high) if middle else np.nan
        )
