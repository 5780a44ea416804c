"""Finds labels on an axis, however each side spells a date or stores a number."""

import re
from typing import Any

import numpy as np

from jaxfit._engine import inputs

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ])")
_KINDS = {"U": "text", "O": "text", "M": "dates", "m": "durations"}


def _as_dates(labels: np.ndarray) -> tuple[str, list[Any]] | None:
    """The instants that labels name, if all do. Python's and pandas' dates are kept as ISO text."""
    import pandas as pd

    if labels.dtype.kind != "M" and not all(_ISO_DATE.match(str(label)) for label in labels):
        return None
    try:
        dates = [
            pd.Timestamp(label if labels.dtype.kind == "M" else str(label)) for label in labels
        ]
    except ValueError:
        return None
    zoned = any(date.tzinfo for date in dates)
    return "dates with a time zone" if zoned else "dates", dates


def _keys(labels: np.ndarray, other: np.ndarray) -> tuple[str, list[Any]]:
    """The labels' kind, and values that are equal where they name the same thing."""
    if labels.dtype.kind == "m":
        return "durations", labels.astype("m8[ns]").tolist()
    if labels.dtype.kind == other.dtype.kind == "f":
        labels = labels.astype(min(labels.dtype, other.dtype))
    return _KINDS.get(labels.dtype.kind, "numbers"), labels.tolist()


def positions(name: str, value: Any, labels: np.ndarray) -> np.ndarray:
    """Where each label in `value` is among `labels`. New ones count on from the end."""
    given = inputs.labels(name, value)
    (kind, known), (given_kind, wanted) = _keys(labels, given), _keys(given, labels)
    dates = _as_dates(labels)
    if dates and len(set(dates[1])) == len(labels):
        (kind, known), (given_kind, wanted) = dates, _as_dates(given) or (given_kind, wanted)
    if given_kind != kind:
        examples = ", ".join(map(str, labels[:3]))
        raise ValueError(f"{name} must be {kind} like its labels ({examples}), not {given_kind}.")
    index = {label: i for i, label in enumerate(known)}
    return np.array([index.setdefault(label, len(index)) for label in wanted], int)


def columns(name: str, value: Any, labels: np.ndarray) -> dict[str, Any]:
    """The columns of a dict or a DataFrame, in the order of an axis's labels."""
    found, wanted = inputs.table(name, value), list(map(str, labels))
    if missing := [label for label in wanted if label not in found]:
        raise ValueError(f"{name} needs a column for each of {missing}.")
    return {label: found[label] for label in wanted}
