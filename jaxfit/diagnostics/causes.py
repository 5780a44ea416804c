"""Reads from a failed run's draws why it failed, so that the advice can follow the cause."""

from typing import TYPE_CHECKING

import numpy as np

from jaxfit.results.read import Parameter, group

if TYPE_CHECKING:
    from xarray import DataTree

_DRAWS = 128  # Of each chain, that are looked at.
_SAME_HEIGHT = 1.0  # In log-density, besides the noise in each chain's mean.
_FUNNEL = 0.3  # The correlation of a scale with the log of the spread that follows it.


def cause(fit: "DataTree", found: list[Parameter], lp: np.ndarray) -> str | None:
    """Advice for every symptom, if separate modes or a funnel that `auto` missed explain them."""
    step = max(1, lp.shape[1] // _DRAWS)
    found, lp = [each._replace(draws=each.draws[:, ::step]) for each in found], lp[:, ::step]
    with np.errstate(all="ignore"):
        return _separate_modes(found, lp) or _missed_group(fit, found, lp)


def _separate_modes(found: list[Parameter], lp: np.ndarray) -> str | None:
    """Chains that are each at rest, in ranges that do not meet."""
    for parameter in found:
        low, middle, high = np.quantile(parameter.draws, [0.02, 0.5, 0.98], axis=1)
        early, late = (np.median(half, axis=1) for half in np.array_split(parameter.draws, 2, 1))
        at_rest = (abs(early - late) < (high - low) / 4).all(0)
        gap = at_rest * (low.max(0) - high.min(0)) / (high - low).max(0)
        if not gap[i := int(np.nan_to_num(gap).argmax())] > 0:
            continue
        ends = [middle[:, i].argmin(), middle[:, i].argmax()]
        lower, higher = sorted(ends, key=lambda chain: lp[chain].mean())
        where = f"{parameter.element(i)} near {middle[higher, i]:.3g} and {middle[lower, i]:.3g}"
        drop = lp[higher].mean() - lp[lower].mean()
        if drop < _SAME_HEIGHT + 4 * lp[ends].std(1).max() / np.sqrt(lp.shape[1]):
            return (
                f"The chains are in modes of the same height, with {where}, and more draws will "
                "not join them. If labels or signs can switch, constrain the model to one order or "
                "sign. Otherwise give it a guess."
            )
        return (
            f"The chains are in different modes, with {where}, where the log-density is {drop:.0f} "
            "lower. More draws will not join them. Give the model a guess, so that the modes are "
            "weighed, or start in the higher one with init."
        )
    return None


def _correlations(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The size of the correlation of each column with the ranks of `x`."""
    ranks, columns = x.argsort().argsort() - (len(x) - 1) / 2, columns - columns.mean(0)
    correlations = ranks @ columns / np.linalg.norm(ranks) / np.linalg.norm(columns, axis=0)
    return np.nan_to_num(np.abs(correlations))


def _missed_group(fit: "DataTree", found: list[Parameter], lp: np.ndarray) -> str | None:
    """In a funnel one element decides both the log-density and the spread of some others."""
    if fit.attrs.get("parametrization") != "auto":
        return None
    draws = [parameter.draws.reshape(lp.size, -1) for parameter in found]
    pulls = [_correlations(lp.ravel(), x.argsort(0).argsort(0)) for x in draws]
    k = int(np.argmax([pull.max() for pull in pulls]))
    scale, name = draws[k][:, pulls[k].argmax()], found[k].element(pulls[k].argmax())
    for parameter, x in zip(found, draws, strict=True):
        if parameter.name in group(fit, "centering") or parameter.name == name:
            continue
        gaps = np.diff(x, axis=1) if x.shape[1] > 1 else x - np.median(x)
        if np.median(_correlations(scale, np.log(np.abs(gaps) + np.finfo(float).tiny))) > _FUNNEL:
            return (
                f'The spread of {parameter.name} follows {name}, but "auto" found no group there. '
                "Make the group a parameter of its own with a normal prior, or name it: "
                "Auto(NonCentered(name, loc=..., scale=...))."
            )
    return None
