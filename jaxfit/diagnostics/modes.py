"""What the draws' labels say of a posterior's modes."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfit.diagnostics.problem import Problem
from jaxfit.modes.mixture import COMPONENTS
from jaxfit.results.read import Parameter, group

if TYPE_CHECKING:
    from xarray import DataTree

MIN_MODE = 0.02  # The weight from which a mode is mentioned, and judged.
MIN_VISITED = 0.1  # The least share of the draws that a mode needs, over its estimated mass.
MIN_MODE_ESS = 100  # Of a mode's weight.
_ADVICE = "Lengthen the warm-up, or use parameters in which each mode is closer to normal."


def notes(label: np.ndarray, found: list[Parameter]) -> Iterator[Problem]:
    """Describes the modes by the element that parts them most clearly."""
    weights = np.bincount(label.ravel()) / label.size
    heavy = [k for k in np.argsort(-weights) if weights[k] >= MIN_MODE]
    if len(heavy) < 2:
        return
    clearest, where = -1.0, ""
    for parameter in found:
        low, median, high = np.stack(
            [np.quantile(parameter.draws[label == k][:2000], [0.25, 0.5, 0.75], 0) for k in heavy],
            1,
        )
        gap = np.abs(median[1] - median[0]) / ((high - low)[:2].sum(0) + 1e-300)
        if gap.max() > clearest:
            clearest, i = gap.max(), gap.argmax()
            where = f"{parameter.element(i)} near {', '.join(f'{m:.3g}' for m in median[:, i])}"
    shares = ", ".join(f"{weights[k]:.0%}" for k in heavy)
    reason = f"The posterior has {len(heavy)} modes, with weights {shares} and {where}."
    yield Problem("modes", reason, 'Means blend them: split the draws by sample_stats["mode"].')


def problems(fit: "DataTree", label: np.ndarray, found: list[Parameter]) -> Iterator[Problem]:
    """Finds modes that the chains neglect, and modes whose weight rests on a few visits."""
    census = json.loads(fit.attrs.get("modes", "[]")) if group(fit, "sample_stats") else []
    weights = np.bincount(label.ravel(), minlength=len(census)) / label.size
    for k, mode in enumerate(census):
        if mode["mass"] >= MIN_MODE and weights[k] < MIN_VISITED * mode["mass"]:
            place = np.array(mode["place"])
            reason = (
                f"A mode with {_where(found, label != k, place)} holds about {mode['mass']:.0%} of "
                f"the mass, but only {weights[k]:.1%} of the draws."
            )
            yield Problem("mode_missed", reason, _ADVICE)
    if (rest := json.loads(fit.attrs.get("modes_left_out", "{}"))).get("mass", 0) >= MIN_MODE:
        reason = (
            f"The search found more modes than max_modes, and left out about {rest['mass']:.0%} of "
            f"the mass, as with {_where(found, label >= 0, np.array(rest['place']))}."
        )
        advice = f"Raise max_modes, up to {COMPONENTS}, or constrain away modes that are copies."
        yield Problem("modes_left_out", reason, advice)
    for k in np.argsort(-weights)[1 : np.sum(weights >= MIN_MODE)].tolist():
        if (ess := _ess(inside := label == k)) < MIN_MODE_ESS:
            place = np.hstack([np.median(parameter.draws[inside], 0) for parameter in found])
            reason = (
                f"Jumps to the mode with {_where(found, ~inside, place)} are too rare to weigh it: "
                f"its {weights[k]:.0%} of the draws has an ESS of {ess:.0f}, below {MIN_MODE_ESS}."
            )
            yield Problem("mode_jumps", reason, f"Draw more. {_ADVICE}")
            break


def _ess(inside: np.ndarray) -> float:
    """Of a mode's share of the draws, from the lengths of the chains' visits to it."""
    starts, ends = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2).T
    return inside.sum() * inside.size / np.sum((ends - starts) ** 2) / (1 - inside.mean())


def _where(found: list[Parameter], others: np.ndarray, place: np.ndarray) -> str:
    """Names a place, given the parameters end to end, by what parts it most from `others`."""
    draws = np.hstack([parameter.draws[others] for parameter in found])
    names = [parameter.element(i) for parameter in found for i in range(parameter.draws.shape[2])]
    low, median, high = np.quantile(draws[:, : len(place)], [0.25, 0.5, 0.75], 0)
    i = np.argmax(np.abs(place[: len(median)] - median) / (high - low + 1e-300))
    return f"{names[i]} near {place[i]:.3g}"
