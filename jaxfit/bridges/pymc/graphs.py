"""A PyMC model, read once: its graphs on natural values, and a copy of its data."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from jaxfit._engine import inputs
from jaxfit.bridges.program import Sites
from jaxfit.bridges.pymc.evaluation import Evaluation
from jaxfit.bridges.pymc.operations import name_of
from jaxfit.bridges.pymc.rewrites import interpreted, simplified
from jaxfit.bridges.pymc.supports import domain_of

_WITH_POINT_MASSES = {"CensoredRV", "_HurdleRV", "DiracDeltaRV"}


def plain(variable: Any) -> Any:
    """A tensor, also for a variable of `pymc.dims`."""
    return variable.values if hasattr(variable.type, "dims") else variable


def shape_of(rv: Any, known: Evaluation) -> tuple[int, ...]:
    """That of a random variable's draws."""
    if None not in rv.type.shape:
        return tuple(rv.type.shape)
    return tuple(map(int, known.compute(rv.name, *simplified([plain(rv).shape]))))


def _refuse_unsampleable(model: Any) -> None:
    for rv in model.free_RVs:
        if np.dtype(rv.dtype).kind != "f" or name_of(rv.owner) in _WITH_POINT_MASSES:
            imputed = " PyMC made it for missing data, so drop those rows, or else:"
            raise ValueError(
                f"The parameter {rv.name!r} is discrete, in whole or in part ({rv.owner.op}), and "
                f"jaxfit samples continuous ones.{imputed * rv.name.endswith('_unobserved')} "
                "Sum it out of the model, as pm.Mixture and pymc_extras.marginalize do."
            )
    for variable in [*model.observed_RVs, *model.potentials]:
        behind = ancestors([variable, model.rvs_to_values.get(variable, variable)])
        if any(name_of(x.owner) == "MinibatchOp" for x in behind):
            raise ValueError(
                f"The variable {variable.name!r} uses pm.Minibatch, and MCMC needs all the data."
            )


def _refuse_random(name: str, graph: Any) -> None:
    for x in ancestors([graph]):
        if x.owner and any(isinstance(operand.type, RandomType) for operand in x.owner.inputs):
            raise ValueError(
                f"The variable {name!r} draws random numbers with the operation {x.owner.op}, "
                "which is not a variable of the model. MCMC needs a fixed density."
            )


class Graphs:
    """What a model computes, as graphs on `values` and on its shared variables.

    Attributes:
        free, observed, deterministics: The model's own variables, by name.
        values: A new input in place of each random variable, which takes its natural value.
        observations: What each observed variable is observed to be.
        domains: Where each free variable lives.
        roots: All graphs of the model, as PyMC holds them.
    """

    def __init__(self, model: Any) -> None:
        _refuse_unsampleable(model)
        self.name = model.name or "model"
        self.free = {rv.name: rv for rv in model.free_RVs}
        self.observed = {rv.name: rv for rv in model.observed_RVs}
        self.deterministics = {x.name: x for x in model.deterministics}
        self.initvals = dict(model.rvs_to_initial_values)
        given = {name: model.rvs_to_values[rv] for name, rv in self.observed.items()}
        self.values = {name: rv.type(name) for name, rv in self.free.items()}
        for name, x in given.items():  # Predictions may have another length.
            shape = tuple(1 if size == 1 else None for size in x.type.shape)
            self.values[name] = x.type.clone(shape=shape)(name)
        self.observations = {name: plain(x) for name, x in given.items()}
        with interpreted():
            self.sites = self._sites(model)
            self.domains = {
                name: domain_of(rv, model, self.values[name], self.on_values)
                for name, rv in self.free.items()
            }
        self.roots = [*model.named_vars.values(), *given.values(), *model.dim_lengths.values()]
        self.roots += [x for group in self.sites for x in group.values()]
        self.roots += [x for domain in self.domains.values() for x in domain.graphs]

    def _replacements(self) -> dict[Any, Any]:
        return {rv: self.values[name] for name, rv in (self.free | self.observed).items()}

    def on_values(self, graphs: Sequence[Any]) -> list[Any]:
        """Copies of some graphs, with `values` in place of the random variables."""
        replaced = replace_rvs_by_values(graphs, rvs_to_values=self._replacements())
        return list(map(plain, replaced))

    def _sites(self, model: Any) -> Sites:
        rvs = self.free | self.observed
        logps = transformed_conditional_logp(
            list(rvs.values()), rvs_to_values=self._replacements(), rvs_to_transforms={}
        )
        for i, (rv, logp) in enumerate(zip(rvs.values(), logps, strict=True)):
            if hasattr(logp.type, "dims"):
                logps[i] = logp.transpose(*rv.type.dims, missing_dims="ignore").values
        others = [*model.potentials, *model.deterministics]
        names = [*rvs, *(x.name for x in others)]
        graphs = simplified([*logps, *self.on_values(others)], check_bounds=model.check_bounds)
        named = dict(zip(names, graphs, strict=True))
        for name, graph in named.items():
            _refuse_random(name, graph)
        groups = model.free_RVs, model.observed_RVs, model.potentials, model.deterministics
        return Sites(*({x.name: named[x.name] for x in group} for group in groups))


@dataclass(frozen=True)
class Inputs:
    """All of a model that `pm.set_data` can change.

    Attributes:
        values: Those of the shared variables.
        data: The variable of each `pm.Data`.
        lengths: The variable that holds the length of each axis.
    """

    values: Mapping[Any, Any]
    data: Mapping[str, Any]
    lengths: Mapping[str, Any]
    dims: Mapping[str, Sequence[str | None]]
    coords: Mapping[str, Any]

    @classmethod
    def of(cls, model: Any, graphs: Graphs) -> Self:
        shared = (x for x in ancestors(graphs.roots) if isinstance(x, SharedVariable))
        values = {x: copy.deepcopy(x.get_value(borrow=True)) for x in shared}
        holders = {x.name: [y for y in ancestors([x]) if y in values] for x in model.data_vars}
        data = {name: found[0] for name, found in holders.items() if found}
        dims = dict(model.named_vars_to_dims)
        return cls(values, data, dict(model.dim_lengths), dims, dict(model.coords))

    def arguments(self) -> dict[str, np.ndarray]:
        return {name: self.values[x] for name, x in self.data.items()}

    def with_data(self, data: Mapping[str, Any]) -> Self:
        """As after `pm.set_data`, which also resizes the axes that the data have."""
        values = dict(self.values)
        for name, value in data.items():
            if not self.data:
                raise ValueError(f"The model has no pm.Data, so {name!r} cannot be replaced.")
            inputs.choice("pm.Data", name, self.data)
            values[self.data[name]] = array = _like(name, value, self.values[self.data[name]])
            for dim, size in zip(self.dims.get(name, ()), array.shape, strict=False):
                if dim is not None and (length := self.lengths[dim]) in values:
                    values[length] = np.array(size, length.dtype)
        return replace(self, values=values)


def _like(name: str, value: Any, old: np.ndarray) -> np.ndarray:
    """New data, in the type that the graphs were built for."""
    array = inputs.array(name, value)
    if array.ndim != old.ndim:
        raise ValueError(f"{name} must have {old.ndim} axes, but has shape {array.shape}.")
    if old.dtype.kind != "f":
        rule = f"must fit the type of its pm.Data ({old.dtype}, unless you build it from floats)"
        with np.errstate(invalid="ignore"):
            inputs.require(name, array, array.astype(old.dtype) == array, rule)
    return array.astype(old.dtype)
