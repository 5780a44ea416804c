"""What the draws' labels say of a posterior's modes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxfit.diagnostics.problem import Problem
from jaxfit.results.read import Parameter

if TYPE_CHECKING:
    from xarray import DataTree

MIN_MODE = 0.02  # The weight from which a mode is mentioned.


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
    yield from ()
