"""The verdict on a fit, from ArviZ's statistics and the sampler's own."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfit.diagnostics import divergences, modes, notes, survey
from jaxfit.diagnostics.causes import cause
from jaxfit.diagnostics.convergence import convergence, is_constant
from jaxfit.diagnostics.problem import Problem
from jaxfit.results.read import Parameter, group, parameters

if TYPE_CHECKING:
    import pandas as pd
    from xarray import DataTree

MAX_RHAT = 1.01
MIN_ESS = 400  # Or 100 for each chain, if there are fewer than four.
MAX_SATURATED = 0.05
MIN_BFMI = 0.3
MIN_DRAWS = 8
_STATS = {"lp", "diverging", "energy", "energy_change", "reached_max_treedepth", "mode"}
_LOOK_AT_THE_DENSITY = "Look for kinks, edges or very heavy tails in the density"
_FEWEST_FOR_BFMI = 100  # Shorter chains are pooled.


class SamplingWarning(UserWarning):
    """A result that should not be trusted."""


class SamplingNote(UserWarning):
    """A posterior whose summaries can mislead, though it was sampled well."""


class Statistics(NamedTuple):
    """Convergence statistics of scalar elements, such as "alpha[3]"."""

    names: list[str]
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A verdict. Print it for the reasons and the advice.

    Attributes:
        problems: Each with a `kind`, a `reason` and `advice`.
        divergences: How many kept draws diverged.
        notes: In the form of problems, but no fault of the run: several modes, or a posterior that
            piles up against a bound.
        bfmi: The lowest chain's E-BFMI, or NaN for a kernel without an energy.
    """

    problems: tuple[Problem, ...]
    divergences: int
    statistics: Statistics
    notes: tuple[Problem, ...] = ()
    bfmi: float = np.nan

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def ess(self) -> float:
        """The smallest bulk or tail ESS over the model's parameters."""
        return _extreme(np.min, np.minimum(self.statistics.ess_bulk, self.statistics.ess_tail))

    @property
    def r_hat(self) -> float:
        """The parameters' largest rank-normalised R-hat, nested if there are superchains."""
        return _extreme(np.max, self.statistics.r_hat)

    @property
    def table(self) -> "pd.DataFrame":
        """R-hat, bulk ESS and tail ESS for each element of each parameter."""
        import pandas as pd

        return pd.DataFrame(self.statistics._asdict()).set_index("names").rename_axis(None)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        passes = (
            f"The run passes: R-hat at most {self.r_hat:.3f}, ESS at least {self.ess:,.0f}, "
            f"{self.divergences} divergent draws."
        )
        findings = self.problems + self.notes
        last = {each.advice: each for each in findings}  # Shared advice is given once.
        lines = (
            f"- {each.reason} {each.advice}" if each is last[each.advice] else f"- {each.reason}"
            for each in findings
        )
        return "\n".join([passes if self.ok else "This run cannot be trusted.", *lines])


def _extreme(reduce: Any, values: np.ndarray) -> float:
    return float(reduce(values)) if len(values) else np.nan


def free_elements(fit: "DataTree", found: list[Parameter]) -> list[np.ndarray]:
    """Which elements of each parameter are to be judged.

    One that has a single value in all chains is fixed by the model, as the corner of a Cholesky
    factor is. But a whole parameter that was sampled and never moved is frozen, and so is a fit
    in which nothing moved.
    """
    sampled = "parameters" in fit.attrs
    pinned = json.loads(fit.attrs.get("fixed", "[]"))  # By their supports, as a simplex of one is.

    def free(parameter: Parameter) -> np.ndarray:
        fixed = is_constant(parameter.draws)
        return fixed if sampled and fixed.all() and parameter.name not in pinned else ~fixed

    masks = [free(parameter) for parameter in found]
    return masks if any(mask.any() for mask in masks) else [~mask for mask in masks]


def judge(fit: "DataTree", examined: list[tuple[Parameter, np.ndarray]]) -> Diagnosis:
    """The verdict from the sampler's statistics and the given elements of each parameter."""
    stats = {
        name: variable.transpose("chain", "draw").values
        for name, variable in group(fit, "sample_stats").items()
        if name in _STATS
    }
    divergent = int(np.sum(stats.get("diverging", 0)))
    chains, length, _ = examined[0][0].draws.shape
    statistics = Statistics([], *np.empty((3, 0)))
    if length < MIN_DRAWS:
        problem = Problem("draws", f"{length} draws a chain are too few to judge.", "Draw more.")
        return Diagnosis((problem,), divergent, statistics)

    names = [parameter.element(i) for parameter, indices in examined for i in indices]
    problems = list(_sampler_problems(fit, stats, bfmi := _bfmi(stats)))
    if names:
        draws = [parameter.draws[..., indices] for parameter, indices in examined]
        values = np.moveaxis(np.concatenate(draws, axis=-1, dtype=float), -1, 0)
        statistics = Statistics(names, *convergence(values, int(fit.attrs.get("superchains", 0))))
        problems += _parameter_problems(values, statistics, min(MIN_ESS, 100 * chains))
    found = [parameter for parameter, _ in examined]
    if problems and "lp" in stats and (advice := cause(fit, found, stats["lp"])):
        problems = [p if p.kind == "non_finite" else p._replace(advice=advice) for p in problems]
    remarks = [*notes.bounds(fit, found)]
    if "mode" in stats:
        remarks += modes.notes(stats["mode"].astype(int), found)
    problems += modes.problems(
        fit, stats.get("mode", np.zeros((chains, length))).astype(int), found
    )
    problems = [*survey.problems(fit, found), *problems]
    return Diagnosis(tuple(problems), divergent, statistics, tuple(remarks), _extreme(np.min, bfmi))


def _parameter_problems(values: np.ndarray, stats: Statistics, min_ess: int) -> Iterator[Problem]:
    def worst(badness: np.ndarray, bad: np.ndarray) -> tuple[int, str]:
        index = int(np.argmax(np.where(bad, badness, -np.inf)))
        return index, stats.names[index]

    if (broken := ~np.isfinite(values).all((1, 2))).any():
        reason = f"{stats.names[broken.argmax()]} has draws that are NaN or infinite."
        yield Problem("non_finite", reason, "Run jaxfit.check on the posterior.")
    if (frozen := (values == values[..., :1]).all(2)).any():
        element, chain = np.argwhere(frozen)[0]
        reason = f"Chain {chain} is frozen: {stats.names[element]} never moves."
        yield Problem("frozen", reason, "Lengthen the warm-up, or start it elsewhere with init.")
    if (apart := stats.r_hat > MAX_RHAT).any():
        i, name = worst(stats.r_hat, apart)
        reason = f"The chains disagree: R-hat of {name} is {stats.r_hat[i]:.3f}, above {MAX_RHAT}."
        yield Problem("r_hat", reason, "Draw more. If that fails, look for several modes.")
    for kind, ess in {"bulk": stats.ess_bulk, "tail": stats.ess_tail}.items():
        if (scarce := ess < min_ess).any():
            i, name = worst(-ess, scarce)
            reason = f"The {kind} ESS of {name} is {ess[i]:.0f}, below {min_ess}."
            yield Problem(f"ess_{kind}", reason, "Draw more, or change the parametrization.")


def _bfmi(stats: dict[str, np.ndarray]) -> np.ndarray:
    """Each chain's E-BFMI, from single transitions even where the draws are thinned."""
    if "energy" not in stats:
        return np.empty(0)
    energy = stats["energy"]
    change = stats.get("energy_change", np.diff(energy))
    if "mode" in stats:  # Modes differ in energy, and only jumps or leaps cross that gap.
        _, label, counts = np.unique(stats["mode"], return_inverse=True, return_counts=True)
        means = np.bincount(label.ravel(), energy.ravel()) / counts
        energy = energy - means[label]
    axis = None if energy.shape[1] < _FEWEST_FOR_BFMI else 1
    with np.errstate(all="ignore"):
        return np.atleast_1d(np.mean(change**2, axis) / energy.var(axis))


def _sampler_problems(
    fit: "DataTree", stats: dict[str, np.ndarray], bfmi: np.ndarray
) -> Iterator[Problem]:
    form = fit.attrs.get("parametrization")
    diverging = stats.get("diverging", np.zeros(1)).astype(bool)
    site = divergences.site(fit, diverging)
    reparametrize = {
        "auto": f"Give {site.parameter} a firmer prior" if site else _LOOK_AT_THE_DENSITY,
        "centered": 'Use the "auto" or the "noncentered" parametrization',
    }.get(str(form), 'Use the "auto" parametrization')

    if reason := divergences.complaint(diverging, site):
        yield Problem("divergences", reason, f"{reparametrize}, or raise target_accept.")
    if (bfmi < MIN_BFMI).any():
        chain = np.nanargmin(bfmi)
        reason = f"E-BFMI of chain {chain} is {bfmi[chain]:.2f}, below {MIN_BFMI}."
        yield Problem("bfmi", reason, f"{reparametrize}.")
    if (share := np.mean(stats.get("reached_max_treedepth", 0))) > MAX_SATURATED:
        reason = f"{share:.0%} of the trajectories were cut off at the maximum tree depth."
        yield Problem("tree_depth", reason, 'Try metric="dense" or "low_rank", or raise max_depth.')


def diagnose(fit: "DataTree") -> Diagnosis:
    """Judges a fit by R-hat, bulk and tail ESS, divergences, E-BFMI, tree depth and frozen chains.

    Example:
        diagnosis = jaxfit.diagnose(fit)
        if not diagnosis.ok:
            print(diagnosis)
    """
    found = parameters(fit)
    return judge(fit, list(zip(found, map(np.flatnonzero, free_elements(fit, found)), strict=True)))
