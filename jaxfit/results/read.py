"""Reads a fit: its variables as plain arrays with named elements, its data and its labels."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfit._engine import inputs

if TYPE_CHECKING:
    from xarray import DataTree


class Parameter(NamedTuple):
    """A variable's draws, with axes (chain, draw, element)."""

    name: str
    draws: np.ndarray
    labels: list[Any]

    def label(self, index: Any) -> str:
        """An element's labels on each axis."""
        where = np.unravel_index(index, [len(axis) for axis in self.labels])
        return ", ".join(str(axis[i]) for axis, i in zip(self.labels, where, strict=True))

    def element(self, index: Any) -> str:
        return f"{self.name}[{self.label(index)}]" if self.labels else self.name


def locate(name: str, known: Container[Any]) -> tuple[str, slice | None]:
    """The variable that a name refers to, and the stretch of it if it is "x[0]" or "x[2:10]"."""
    match = re.fullmatch(r"(.+)\[(\d+)(?::(\d+))?\]", name, re.DOTALL)
    if name in known or not match or match[1] not in known:
        return name, None
    return match[1], slice(int(match[2]), int(match[3] or int(match[2]) + 1))


def pick(values: Mapping[str, Any], name: str) -> Any:
    """One of the values, or a stretch of one."""
    whole, stretch = locate(name, values)
    return values[whole] if stretch is None else values[whole][stretch]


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


def _posterior(fit: "DataTree") -> Mapping[Any, Any]:
    if "posterior" not in getattr(fit, "children", {}):
        raise ValueError("Expected a fit: an ArviZ DataTree with a posterior group.")
    return group(fit, "posterior")


def parameters(fit: "DataTree") -> list[Parameter]:
    """The model's own parameters. Derived values may well be constant, and are left out."""
    found = _posterior(fit)
    own = [name for name in json.loads(fit.attrs.get("parameters", "[]")) if name in found]
    return variables(found, own or fit["posterior"].data_vars)


def has_variable(fit: "DataTree", name: str) -> bool:
    return locate(name, found := _posterior(fit))[0] in found


def variable(fit: "DataTree", name: str) -> Parameter:
    """A variable of the posterior, or a stretch of one, whose elements keep their labels."""
    whole, stretch = locate(name, found := _posterior(fit))
    inputs.choice("variable", whole, fit["posterior"].data_vars)
    (parameter,) = variables(found, [whole])
    if stretch is None:
        return parameter
    if len(parameter.labels) != 1 or not stretch.start < stretch.stop <= len(parameter.labels[0]):
        raise ValueError(f"{name} is no stretch of {whole}, of shape {found[whole].shape[2:]}.")
    return Parameter(whole, parameter.draws[..., stretch], [parameter.labels[0][stretch]])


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
