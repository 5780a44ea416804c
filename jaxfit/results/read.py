"""Reads a fit: its variables as plain arrays with named elements, its data and its labels."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from xarray import DataTree


class Parameter(NamedTuple):
    """A variable's draws, with axes (chain, draw, element)."""

    name: str
    draws: np.ndarray
    labels: list[Any]

    def element(self, index: Any) -> str:
        where = np.unravel_index(index, [len(axis) for axis in self.labels])
        inside = ", ".join(str(axis[i]) for axis, i in zip(self.labels, where, strict=True))
        return f"{self.name}[{inside}]" if self.labels else self.name


def group(fit: "DataTree", name: str) -> Mapping[Any, Any]:
    return fit.children[name].variables if name in fit.children else {}


def variables(found: Mapping[Any, Any], names: Iterable[Any]) -> list[Parameter]:
    """Some of a dataset's variables."""
    result = []
    for name in names:
        variable = found[name].transpose("chain", "draw", ...)
        axes = list(variable.sizes.items())[2:]
        labels = [found[dim].values if dim in found else range(n) for dim, n in axes]
        draws = variable.values.reshape(*variable.shape[:2], int(np.prod(variable.shape[2:])))
        result.append(Parameter(str(name), draws, labels))
    return result


def parameters(fit: "DataTree") -> list[Parameter]:
    """The model's own parameters. Derived values may well be constant, and are left out."""
    if "posterior" not in getattr(fit, "children", {}):
        raise ValueError("Expected a fit: an ArviZ DataTree with a posterior group.")
    found = group(fit, "posterior")
    own = [name for name in json.loads(fit.attrs.get("parameters", "[]")) if name in found]
    return variables(found, own or fit["posterior"].data_vars)


def recorded_data(fit: "DataTree") -> dict[Any, Any]:
    groups = [fit[g].dataset for g in ("observed_data", "constant_data") if g in fit.children]
    return {name: array.values for group in groups for name, array in group.data_vars.items()}


def labels_of(fit: "DataTree") -> dict[str, np.ndarray]:
    """Those of each axis of the parameters that is not simply numbered."""
    axes = {str(dim): axis.values for dim, axis in fit["posterior"].coords.items() if axis.ndim}
    return {
        dim: labels
        for dim, labels in axes.items()
        if dim not in {"chain", "draw"} and labels.tolist() != list(range(len(labels)))
    }


def omitted(fit: "DataTree") -> list[str]:
    return json.loads(fit.attrs.get("omitted", "[]"))
