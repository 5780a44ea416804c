"""A model, its data and a parametrization: a jitted log-density on a flat vector."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit import _inputs
from jaxfit._compiled import call, per_signature
from jaxfit.auto.build import Auto, automatic, partially_centered
from jaxfit.bijectors import Bijector, Compose, Values
from jaxfit.model import Model
from jaxfit.target import Target

Parametrization = str | Bijector | Auto

_unconstrain = jax.jit(Target.unconstrain)


class Learned(NamedTuple):
    """What warm-up learned about each element of a group."""

    centering: np.ndarray
    data_precision: np.ndarray


class Posterior:
    """A posterior in particular coordinates. Changing them never changes the posterior.

    Args:
        model: The model.
        data: Usually a dict of arrays. Python integers and strings in it stay static.
        parametrization: A bijector, a name from `model.parametrizations`, or one of:
            "auto": fitted during warm-up. Until then every group is non-centered.
            "centered": as written, with only the supports unconstrained.
            "noncentered": every group that can be found in the log prior.
            "partial": a centering weight for each element, learned by variational inference.
        coords: Labels along the axes that `model.dims` names.

    Attributes:
        target: The same log-density as a pytree, to pass as an argument to compiled code.
        learned: None until `adapt` has fitted and frozen the coordinates.
    """

    def __init__(
        self,
        model: Model,
        data: Any = None,
        parametrization: Parametrization = "auto",
        *,
        coords: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ValueError(f"model must be a jaxfit.Model, not {type(model).__name__}.")
        self.model = model
        self.data = _inputs.tree(model.validate(data) if model.validate else data)
        self.coords = {
            name: _inputs.distinct(f"A label on the axis {name!r}", labels)
            for name, labels in (coords or {}).items()
        }
        self.learned: dict[str, Learned] | None = None
        self._requested = parametrization
        _check_outputs(Target.build(model, self.data, Compose()))
        self.target = _parametrize(model, self.data, parametrization)
        self._check_labels()

    def _check_labels(self) -> None:
        shapes = {name: support.shape for name, support in self.model.supports(self.data).items()}
        for name, shape in shapes.items():
            for dim, size in zip(self.model.dims.get(name, ()), shape, strict=False):
                if self.coords.get(dim, np.empty(size)).shape != (size,):
                    raise ValueError(f"{dim!r} needs {size} labels, one for each row of {name}.")

    def __repr__(self) -> str:
        return f"Posterior({self.model.name}, dim={self.dim}, bijector={self.bijector!r})"

    @property
    def dim(self) -> int:
        """The length of the flat vector."""
        return self.target.dim

    @property
    def bijector(self) -> Bijector:
        """The whole map from the sampler's coordinates to the model's parameters."""
        return self.target.bijector

    @property
    def parametrization(self) -> str:
        """The parametrization's name, or its bijector's `repr`."""
        requested = self._requested
        if isinstance(requested, Auto):
            return "auto"
        return requested if isinstance(requested, str) else repr(requested)

    def logdensity(self, x: ArrayLike) -> Array:
        """The log prior plus the log likelihood plus the bijector's log-determinant."""
        return call(Target.logdensity, self.target, x)

    def log_likelihood(self, x: ArrayLike) -> Array:
        """One term for each observation."""
        return call(Target.log_likelihood, self.target, x)

    def constrain(self, x: ArrayLike) -> Values:
        """The natural parameters and derived values at `x`."""
        return call(Target.constrain, self.target, x)

    def unconstrain(self, params: Mapping[str, Any]) -> Array:
        """The flat vector at the natural parameters `params`. Other keys are ignored."""
        values = {}
        for name, support in self.model.supports(self.data).items():
            if name not in params:
                raise ValueError(f"The parameter {name!r} is missing.")
            values[name] = support.admit(name, params[name])
        return _unconstrain(self.target, values)

    def with_data(self, **data: Any) -> "Posterior":
        """The same model, priors and parametrization with some of the data replaced.

        Fitted coordinates and labels belong to the old data, and are not carried over.
        """
        current = self.data if isinstance(self.data, dict) else {}
        for name in data:
            _inputs.choice("data key", name, current)
        return Posterior(self.model, current | data, self._requested)


def freeze(post: Posterior, bijector: Compose, learned: dict[str, Learned]) -> Posterior:
    """`post` in fitted coordinates, which no later warm-up changes."""
    frozen = copy.copy(post)
    frozen.target, frozen.learned = replace(post.target, bijector=bijector), learned
    return frozen


def discounted(post: Posterior, row: int, weight: float) -> Posterior:
    """`post`, with one observation's log likelihood multiplied by `weight`."""
    changed = copy.copy(post)
    changed.target = replace(post.target, discount=np.array([row, weight], float))
    return changed


def _parametrize(model: Model, data: Any, requested: Parametrization) -> Target:
    if isinstance(requested, str):
        general = ["auto", "centered", "noncentered", "partial"]
        _inputs.choice(
            "parametrization", requested, dict.fromkeys([*model.parametrizations, *general])
        )
        requested = model.parametrizations.get(
            requested, Auto() if requested == "auto" else requested
        )
    match requested:
        case Bijector():
            return _check_bijector(Target.build(model, data, requested))
        case Auto():
            return automatic(_check_bijector(Target.build(model, data, requested.base)), requested)
        case "centered":
            return Target.build(model, data, Compose())
        case "noncentered" | "partial":
            weight = 0.5 if requested == "partial" else None
            return partially_centered(Target.build(model, data, Compose()), weight)
    raise ValueError(f"parametrization must be a name, a Bijector or Auto(...), not {requested!r}.")


@per_signature
def _check_outputs(target: Target) -> None:
    """Traces the model's functions, without compiling them, to catch wrong shapes early."""

    def run(target: Target, x: Array) -> None:
        params = target.params(x)
        if shape := jnp.shape(target.model.log_prior(params, target.data)):
            raise ValueError(f"log_prior must return a scalar, not shape {shape}. Sum its terms.")
        target.pointwise(params)

    try:
        jax.eval_shape(run, target, np.zeros(target.dim))
    except KeyError as error:
        raise ValueError(f"The model reads {error}, which is not in its params or data.") from error
    except (TypeError, IndexError) as error:
        raise ValueError(f"The model cannot be traced with this data: {error}") from error


def _check_bijector(target: Target) -> Target:
    found = _parameter_shapes(target)
    wanted = {name: support.shape for name, support in target.model.supports(target.data).items()}
    if found != wanted:
        raise ValueError(f"The bijector must return the shapes {wanted}, but returns {found}.")
    return target


@per_signature
def _parameter_shapes(target: Target) -> dict[str, tuple[int, ...]]:
    try:
        params = jax.eval_shape(Target.params, target, np.zeros(target.dim))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The bijector cannot be applied to this model: {error!r}") from error
    return {name: value.shape for name, value in params.items()}
