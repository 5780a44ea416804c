"""Where a free variable lives, as PyMC's transform of it says."""

import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax import Array
from pymc.distributions.transforms import _default_transform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from jaxfit.bridges.pymc.evaluation import Evaluation
from jaxfit.bridges.pymc.rewrites import simplified
from jaxfit.bridges.transforms import Transform
from jaxfit.bridges.translation import between
from jaxfit.core.bijectors import Values
from jaxfit.core.supports import Real, Support
from jaxfit.core.tied import Ordered, Simplex, SumToZero

_BOUNDS = {
    "NoneType": (-math.inf, math.inf),
    "LogTransform": (0.0, math.inf),
    "LogExpM1": (0.0, math.inf),
    "LogOddsTransform": (0.0, 1.0),
}
Known = Callable[[Values], Evaluation]  # From the natural parameters.


class Domain(NamedTuple):
    """One kind of set.

    Attributes:
        kind: "between", "circle", "mapped", or the class of a support with tied elements.
        graphs: The two bounds. Or, if it is mapped: the real coordinates, the value and the
            log-determinant from those, and the real coordinates from the value.
    """

    kind: Any
    graphs: Sequence[Any] = ()


def _kind(transform: Any) -> str:
    """The name of its class, unless that is a user's, which may do anything."""
    own = transform is None or type(transform).__module__.startswith("pymc.")
    return type(transform).__name__ if own else ""


def _transform_of(rv: Any, model: Any) -> Any:
    transform = model.rvs_to_transforms[rv]
    if transform is None:  # The density is zero outside the default's range all the same.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That a mixture has none.
            return _default_transform(rv.owner.op, rv)
    if _kind(transform) == "ChainedTransform":
        # Wrapping another transform's real coordinates would cut off the ends of its range.
        first, *rest = transform.transform_list
        if all(_kind(part) == "CircularTransform" for part in rest):
            return first
    return transform


def _tied(transform: Any, ndim: int) -> type[Support] | None:
    match _kind(transform):
        case "SimplexTransform" if not hasattr(transform, "core_dim"):
            return Simplex
        case "Ordered" if transform.ascending and not transform.positive:
            return Ordered
        case "ZeroSumTransform" if getattr(transform, "zerosum_axes", ()) in {(-1,), (ndim - 1,)}:
            return SumToZero
    return None


def domain_of(rv: Any, model: Any, value: Any, on_values: Callable[..., list[Any]]) -> Domain:
    """`value` stands for the variable, and `on_values` puts such inputs in place of its parents."""
    transform, args = _transform_of(rv, model), rv.owner.inputs
    if tied := _tied(transform, rv.ndim):
        return Domain(tied)
    if (kind := _kind(transform)) == "CircularTransform":
        return Domain("circle")
    bounds = _BOUNDS.get(kind)
    if kind in {"Interval", "IntervalTransform"} and hasattr(transform, "args_fn"):
        bounds = transform.get_a_and_b(args)[:2]
    if bounds:
        ends = on_values([pt.as_tensor(end) for end in bounds])
        if all(isinstance(x, Constant | SharedVariable) for x in graph_inputs(ends)):
            return Domain("between", ends)
    free = (inverse := transform.forward(value, *args)).type()
    graphs = [transform.backward(free, *args), transform.log_jac_det(free, *args), inverse]
    return Domain("mapped", [free, *simplified(on_values(graphs))])


def _wrap(free: Array, params: Values) -> tuple[Array, Array]:
    """An angle that passes freely through pi, where an interval would cut its posterior in two.

    Each angle has a copy in every turn, weighted by sigmoid(x + pi) - sigmoid(x - pi). Those
    weights sum to one, so the angle's distribution is exact, and that of x is proper.
    """
    weight = jnp.log(-math.expm1(-math.tau)) - jax.nn.softplus(free - math.pi)
    angle = free - math.tau * jnp.round(free / math.tau)
    return angle, weight - jax.nn.softplus(-free - math.pi)


def _unwrap(value: Array, params: Values) -> Array:
    return value


def _forward(name: str, graphs: Sequence[Any], known: Known, free: Array, params: Values) -> Any:
    evaluation = known(params)
    evaluation.values[graphs[0]] = jnp.asarray(free)
    return evaluation.array(name, graphs[1]), evaluation.array(name, graphs[2])


def _inverse(name: str, graph: Any, known: Known, value: Array, params: Values) -> Array:
    return known(params | {name: value}).array(name, graph)


def support_of(name: str, domain: Domain, shape: tuple[int, ...], data: Evaluation) -> Support:
    """It is `Real` for a variable that has a transform."""
    if domain.kind != "between":
        return Real(shape) if isinstance(domain.kind, str) else domain.kind(shape)
    low, high = (np.asarray(data.compute(name, end)) for end in domain.graphs)
    if not np.all(low < high):
        raise ValueError(f"The bounds of {name!r} must have lower < upper, not {low} and {high}.")
    return between(low, high, shape)


def transforms_of(domains: Mapping[str, Domain], params: Any, known: Known) -> dict[str, Transform]:
    """Those of the variables that no support describes."""
    transforms = {}
    for name, (kind, graphs) in domains.items():
        if kind == "circle":
            transforms[name] = Transform(params[name].shape, _wrap, _unwrap)
        elif kind == "mapped":
            inverse = functools.partial(_inverse, name, graphs[3], known)
            shape = jax.eval_shape(inverse, params[name], params).shape
            forward = functools.partial(_forward, name, graphs, known)
            transforms[name] = Transform(shape, forward, inverse)
    return transforms
