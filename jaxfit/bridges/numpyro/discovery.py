"""What a NumPyro model declares: its parameters' supports, its observations and its axes."""

import contextlib
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.errors import JAXIndexError, JAXTypeError
from numpyro.distributions import Delta, biject_to, constraints

from jaxfit._engine.jaxpr import constant_results
from jaxfit.bridges.numpyro.call import Call, Site, is_latent
from jaxfit.bridges.translation import between
from jaxfit.core.bijectors import Supports
from jaxfit.core.supports import Real, Support
from jaxfit.core.tied import CorrelationCholesky, Ordered, Simplex, SumToZero

Shape = tuple[int, ...]

_BOXES = (
    type(constraints.real),
    type(constraints.softplus_positive),
    constraints.greater_than,
    constraints.less_than,
    constraints.interval,
)


class Declared(NamedTuple):
    """A model's variables.

    Attributes:
        free_shapes: Of the parameters that take NumPyro's own transform. Their support is `Real`.
        observed: The values that follow no parameter.
    """

    supports: Supports
    free_shapes: dict[str, Shape]
    observed: dict[str, np.ndarray]
    dims: dict[str, list[str]]


def _placeholder(site: Site, number: Array) -> Array | None:
    """A latent site's value while the model is traced, or an error if it cannot be sampled."""
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in {None, site["args"][0]}:
        raise ValueError(f"The plate {name!r} is subsampled. Drop its subsample_size.")
    if not is_latent(site):
        return None
    if site["fn"].support.is_discrete:
        raise ValueError(
            f"The parameter {name!r} is discrete, and has no gradient. Sum it out, as "
            "MixtureSameFamily does. If it is an observed variable, pass its data."
        )
    if isinstance(site["fn"], Delta):
        raise ValueError(f"The parameter {name!r} is a Delta. Use numpyro.deterministic for it.")
    return jnp.broadcast_to(number, site["kwargs"]["sample_shape"] + site["fn"].shape())


def _constraint(site: Site) -> Any:
    constraint = site["fn"].support
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def _bounds(constraint: Any) -> tuple[Any, Any]:
    low = 0.0 if constraint is constraints.softplus_positive else -np.inf
    return getattr(constraint, "lower_bound", low), getattr(constraint, "upper_bound", np.inf)


def _tied(constraint: Any, shape: Shape) -> Support | None:
    """jaxfit's support for a constraint that ties elements together, if it has one."""
    if isinstance(constraint, type(constraints.simplex)):
        return Simplex(shape)
    if isinstance(constraint, type(constraints.ordered_vector)):
        return Ordered(shape)
    if isinstance(constraint, type(constraints.corr_cholesky)):
        return CorrelationCholesky(shape[:-1])
    if isinstance(constraint, constraints.zero_sum) and constraint.event_dim == 1:
        return SumToZero(shape)
    return None


def _free_shape(name: str, site: Site) -> Shape:
    with contextlib.suppress(NotImplementedError):
        return tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"])))
    raise ValueError(
        f"The parameter {name!r} has the support {_constraint(site)}, for which NumPyro has no "
        "bijector. Write it in other parameters, as numpyro.infer.reparam does."
    )


def _dims(name: str, site: Site) -> list[str]:
    """The plates' names for the axes that they span."""
    shape = jnp.shape(site["value"])
    dims = [f"{name}_dim_{i}" for i in range(len(shape))]
    event = site["fn"].event_dim if site["type"] == "sample" else 0
    for plate in site.get("cond_indep_stack", ()):
        axis = len(shape) - event + plate.dim
        if axis >= 0 and shape[axis] == plate.size and plate.name not in {"chain", "draw"}:
            dims[axis] = plate.name.replace("/", ".")
    return dims


def is_factor(site: Site) -> bool:
    return site["fn"].event_shape == (0,)


def discover(call: Call) -> Declared:
    """Traces the model with every parameter a copy of one number, to see what follows them."""
    supports: Supports = {}
    free_shapes, dims = {}, {}

    def bounds_and_observations(number: Array) -> dict[str, Any]:
        found = {}
        for name, site in call.trace(lambda site: _placeholder(site, number)).items():
            if site["type"] in {"sample", "deterministic"} and hasattr(site["value"], "shape"):
                dims[name] = _dims(name, site)
            if not is_latent(site):
                if site["type"] == "sample" and not is_factor(site):
                    found[name] = (
                        site["value"]
                        if hasattr(site["value"], "shape")
                        else np.array(site["value"])
                    )
                continue
            shape, constraint = site["value"].shape, _constraint(site)
            if tied := _tied(constraint, shape):
                supports[name] = tied
                continue
            supports[name], free_shapes[name] = Real(shape), _free_shape(name, site)
            if isinstance(constraint, _BOXES):
                found[name] = _bounds(constraint)
        return found

    try:
        constants = constant_results(bounds_and_observations, 0.0)
    except (JAXTypeError, JAXIndexError) as error:
        raise ValueError(f"The model cannot be traced by JAX: {error}") from error
    for name in constants.keys() & supports.keys():
        low, high = constants.pop(name)
        supports[name] = between(low, high, free_shapes.pop(name))
    return Declared(supports, free_shapes, constants, dims)
