"""Splits each sampler's efficiency into what its coordinates give and what its method adds."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit.bench.entrants import is_fitted

if TYPE_CHECKING:
    import pandas as pd

_EFFICIENCY = "ess_per_1000_gradients"
_HEADERS = {
    _EFFICIENCY: "ESS/1000 gradients",
    "from_coordinates": "gain from coordinates",
    "from_method": "gain from tuning or kernel",
    "total": "total gain",
}
LEGEND = (
    "Coordinates: this form over the best fixed form, both under textbook NUTS.",
    "Tuning or kernel: this sampler over textbook NUTS in the same form.",
    "* rests on a failed run. - needs a run that is not among these.",
)


def _ratio(over: Any, under: Any) -> tuple[float, bool]:
    """The ratio of two samplers' efficiencies, and whether a run of either failed."""
    if over is None or under is None or not under[_EFFICIENCY] > 0:
        return np.nan, False
    failed = over.name != under.name and bool(over["failed"] or under["failed"])
    return over[_EFFICIENCY] / under[_EFFICIENCY], failed


def _textbook(rows: "pd.DataFrame") -> dict[str, Any]:
    """For each parametrization, the first of its samplers that ran NUTS with standard warm-up."""
    found = rows[(rows["kernel"] == "nuts") & (rows["adaptation"] == "standard")]
    first = found.dropna(subset=_EFFICIENCY).drop_duplicates("parametrization")
    return {row["parametrization"]: row for _, row in first.iterrows()}


def split(table: "pd.DataFrame") -> "pd.DataFrame":
    """`Results.gains`, from `Results.table`."""
    import pandas as pd

    gains = {}
    for _, rows in table.groupby("target", sort=False):
        textbook = _textbook(rows)
        fixed = [row for form, row in textbook.items() if not is_fitted(form)]
        best = max(fixed, key=lambda row: row[_EFFICIENCY], default=None)
        for key, row in rows.iterrows():
            same_form = textbook.get(row["parametrization"])
            figures, failures = zip(
                (row[_EFFICIENCY], row["failed"] > 0),
                _ratio(same_form, best),
                _ratio(row, same_form),
                _ratio(row, best),
                strict=True,
            )
            gains[key] = *figures, *failures
    columns = [*_HEADERS, *(f"{name}_failed" for name in _HEADERS)]
    return pd.DataFrame([gains[key] for key in table.index], table.index, columns)


def cells(gains: "pd.DataFrame") -> list[list[str]]:
    """The table of `split` as text, with its header first."""

    def cell(row: Any, name: str) -> str:
        if np.isnan(row[name]):
            return "-"
        digits = f"{row[name]:#.2g}" if round(row[name], 1) < 10 else f"{row[name]:,.0f}"
        return digits + "x" * (name != _EFFICIENCY) + "*" * bool(row[f"{name}_failed"])

    rows = [[*key, *(cell(row, name) for name in _HEADERS)] for key, row in gains.iterrows()]
    return [["target", "sampler", *_HEADERS.values()], *rows]
