"""From a PyMC model's graphs and its data to a `Translation`."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit._engine import inputs
from jaxfit.bridges.program import Sites
from jaxfit.bridges.pymc.evaluation import Evaluation
from jaxfit.bridges.pymc.graphs import Graphs, Inputs, shape_of
from jaxfit.bridges.pymc.impossible import impossible
from jaxfit.bridges.pymc.labels import labelled
from jaxfit.bridges.pymc.predict import predict
from jaxfit.bridges.pymc.ranges import Range
from jaxfit.bridges.pymc.start import InitialPoint
from jaxfit.bridges.pymc.supports import Known, support_of, transforms_of
from jaxfit.bridges.translation import Translation
from jaxfit.core.bijectors import Values


def _known(
    graphs: Graphs, data: Mapping[Any, Any], ranges: Mapping[Any, Range], params: Values
) -> Evaluation:
    values = {graphs.values[name]: jnp.asarray(value) for name, value in params.items()}
    return Evaluation({**data, **values}, ranges)


def _refuse_impossible(name: str, mask: np.ndarray, observed: np.ndarray | None) -> None:
    rule = "must be possible under its distribution, whose covariates must be finite"
    if observed is not None and mask.shape == observed.shape[: mask.ndim]:
        inputs.require(f"The observed {name!r}", observed, ~mask, rule)
    if mask.any():
        raise ValueError(
            f"The log-density of {name!r} is not finite for any value of the parameters. Check "
            "its constant arguments."
        )


def _run(graphs: Graphs, known: Known, params: Values) -> Sites:
    evaluation = known(params)
    sites = Sites(*({n: evaluation.array(n, x) for n, x in part.items()} for part in graphs.sites))
    for name, terms in (
        graphs.sites.prior | graphs.sites.likelihood | graphs.sites.factors
    ).items():
        observed = evaluation[graphs.values[name]] if name in graphs.observed else None
        _refuse_impossible(name, impossible(terms, evaluation), observed)
    return sites


def _remake(graphs: Graphs, given: Inputs, /, **data: Any) -> Translation:
    return translate(graphs, given.with_data(data))


def translate(graphs: Graphs, given: Inputs) -> Translation:
    data = Evaluation(given.values)
    observed = {name: np.array(data.compute(name, x)) for name, x in graphs.observations.items()}
    for name, values in observed.items():
        inputs.require(f"The observed {name!r}", values, np.isfinite(values), "must be finite")
    supports = {
        name: support_of(name, graphs.domains[name], shape_of(rv, data), data)
        for name, rv in graphs.free.items()
    }
    ranges = {graphs.values[name]: Range.inside(*s.bounds) for name, s in supports.items()}
    constants = {**given.values, **{graphs.values[name]: x for name, x in observed.items()}}
    known = functools.partial(_known, graphs, constants, ranges)
    run = functools.partial(_run, graphs, known)
    params = {name: np.zeros(support.shape) for name, support in supports.items()}
    arrays = params | observed | given.arguments() | jax.eval_shape(run, params).derived
    dims, coords = labelled(given.dims, given.coords, {n: x.shape for n, x in arrays.items()})
    return Translation(
        graphs.name,
        supports,
        run,
        transforms=transforms_of(graphs.domains, params, known),
        observed=observed,
        arguments=given.arguments(),
        remake=functools.partial(_remake, graphs, given),
        predict=functools.partial(predict, graphs, given) if observed else None,
        dims=dims,
        coords=coords,
        example=InitialPoint(graphs, given, supports),
    )
