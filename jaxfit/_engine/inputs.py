"""Users' inputs as NumPy arrays, or errors that name the argument and the row."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np


class RowError(ValueError):
    """A bad value in one row of an argument."""

    def __init__(self, name: str, row: int, fault: str) -> None:
        super().__init__(name, row, fault)
        self.name, self.row, self.fault = name, row, fault

    def __str__(self) -> str:
        return f"{self.fault} in row {self.row} (counting from 0)."


def require(name: str, values: np.ndarray, ok: np.ndarray, rule: str) -> None:
    """Raises at the first element of `values` where `ok` is false."""
    if np.all(ok):
        return
    index = np.unravel_index(np.argmin(ok), np.shape(ok))
    fault = f"{name} {rule}, but is {values[index]}"
    raise RowError(name, int(index[0]), fault) if index else ValueError(f"{fault}.")


def count(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    """A whole number within bounds."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not minimum <= value <= maximum:
        bounds = f"at least {minimum}" if maximum == np.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be a whole number, {bounds}, not {value!r}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def choice(name: str, value: Any, options: Any) -> None:
    """Raises unless `value` is one of `options`."""
    if value not in list(options):
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(map(str, options))}.")


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def array(name: str, value: Any) -> np.ndarray:
    """A numeric copy with no missing values. Integers stay integers, so that they can index."""
    try:
        values = np.array(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from None
    if np.ma.isMaskedArray(value):
        require(name, value, ~np.ma.getmaskarray(value), "must not be missing")
    if values.dtype.kind not in "biuf":
        cells = values.astype(str).astype(object)
        require(name, cells, np.vectorize(_is_number, otypes=[bool])(cells), "must be a number")
        values = cells.astype(float)
    require(name, values, values == values, "must not be missing")
    return widened(values, copy=False)


def widened(value: Any, *, copy: bool = True) -> np.ndarray:
    """Numbers in the 64-bit type of their kind, as a posterior holds its data."""
    values = np.asarray(value)
    return values.astype({"b": bool, "f": float}.get(values.dtype.kind, np.int64), copy=copy)


def columns(**named: Any) -> dict[str, np.ndarray]:
    """Finite float vectors of one length. A scalar stands for a constant column."""
    arrays = {name: array(name, value).astype(float) for name, value in named.items()}
    for name, values in arrays.items():
        if values.ndim > 1:
            raise ValueError(f"{name} must be one-dimensional, but has shape {values.shape}.")
        if values.size == 0:
            raise ValueError(f"{name} has no rows.")
        require(name, values, np.isfinite(values), "must be finite")
    lengths = {name: len(values) for name, values in arrays.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise ValueError(f"The columns must have the same number of rows: {found}.")
    rows = max(lengths.values(), default=1)
    return {name: np.broadcast_to(values, rows).copy() for name, values in arrays.items()}


def labels(name: str, value: Any) -> np.ndarray:
    """A vector of numbers or of text, with nothing missing."""
    cells = np.atleast_1d(np.asarray(value))
    if cells.ndim > 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {cells.shape}.")
    if cells.dtype.kind in "iufMm":
        require(name, cells, cells == cells, "must not be missing")
        return cells
    import pandas as pd

    cells = np.atleast_1d(np.asarray(value, object))
    require(name, cells, ~pd.isna(cells), "must not be missing")
    return cells.astype(int if pd.api.types.infer_dtype(cells) == "integer" else str)


def distinct(name: str, value: Any) -> np.ndarray:
    """Labels, each of which occurs once."""
    cells = labels(name, value)
    first = np.zeros(len(cells), bool)
    first[np.unique(cells, return_index=True)[1]] = True
    require(name, cells, first, "must not repeat")
    return cells


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def table(name: str, value: Any) -> dict[str, Any]:
    """The columns of a dict or a DataFrame."""
    if not is_table(value):
        raise ValueError(f"{name} must be a dict of columns or a DataFrame.")
    return {str(key): value[key] for key in value}


def tree(data: Any, name: str = "data") -> Any:
    """A model's data with arrays for its leaves. Python integers and strings stay as they are."""
    if data is None or isinstance(data, int | str):
        return data
    if is_table(data):
        return {key: tree(data[key], str(key)) for key in data}
    if isinstance(data, tuple):
        items = [tree(item, f"{name}[{i}]") for i, item in enumerate(data)]
        return type(data)(*items) if hasattr(data, "_fields") else tuple(items)
    return array(name, data)
