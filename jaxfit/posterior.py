"""A model, its data and a parametrization: a jitted log-density on a flat vector."""

import copy
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs, readonly
from jaxfit._engine.compiled import call
from jaxfit._engine.process import require_unforked
from jaxfit.assembly import Parametrization, build
from jaxfit.auto.build import Auto
from jaxfit.auto.layer import Learned
from jaxfit.core.bijectors import Bijector, Compose, Values
from jaxfit.core.model import Model
from jaxfit.core.target import Target

_unconstrain = jax.jit(Target.unconstrain)
_PRIORS: dict[int, Model] = {}  # By the `id` of the whole model, for as long as that lives.


def _outputs(target: Target, x: Array) -> Values:
    return {"obs": target.log_likelihood(x)} | target.constrain(x)


def _without_likelihood(model: Model) -> Model:
    """The same one each time, since compiled code is found by a model's identity."""
    if id(model) not in _PRIORS:
        _PRIORS[id(model)] = replace(model, log_likelihood=None, total=None, guess=None)
        weakref.finalize(model, _PRIORS.pop, id(model), None)
    return _PRIORS[id(model)]


def way_in(model: Any) -> str:
    """Names the call that makes a posterior of something else."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if isinstance(model, Model):
        return " Give it its data with jaxfit.Posterior(model, data)."
    if "pymc" in libraries:
        return " Call jaxfit.from_pymc(model)."
    if "bambi" in libraries:
        return " Call model.build(), and then jaxfit.from_pymc(model.backend.model)."
    if "numpyro" in libraries or callable(model):
        return (
            " Call jaxfit.from_numpyro(model, *args, **kwargs) for a NumPyro model, or "
            "jaxfit.from_logdensity(logdensity, example) for a log-density."
        )
    return ""


def require_posterior(post: Any) -> None:
    if not isinstance(post, Posterior):
        raise ValueError(f"Expected a jaxfit.Posterior, not {type(post).__name__}.{way_in(post)}")


class Posterior:
    """A posterior in particular coordinates. Changing them never changes the posterior.

    It holds the model's functions and the data as they are when it is built.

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
        supports: Each parameter's support, for this data.
        lost_labels: The axes whose labels `with_data` has dropped, as it changed their length.
        example: Parameters to start near if the density is not finite near the origin, or None.

    Raises:
        ValueError: Also for an index out of range, a column that broadcasts against a vector, and
            a `total` that is not the log likelihood's sum.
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
            raise ValueError(
                f"model must be a jaxfit.Model, not {type(model).__name__}.{way_in(model)}"
            )
        self.model = self._whole = model  # `prior` keeps the second.
        # `with_data` starts from these, since validating twice may not be the same as once.
        self._given: Any = copy.deepcopy(data) if model.validate else None
        self._data = self._read(data)
        self.coords = {
            name: inputs.distinct(f"A label on the axis {name!r}", labels)
            for name, labels in (coords or {}).items()
        }
        self.lost_labels: frozenset[str] = frozenset()
        self.example: Mapping[str, np.ndarray] | None = None
        self._parametrize(parametrization)
        if misfits := self._misfit_labels():
            dim, size = misfits.popitem()
            raise ValueError(f"{dim!r} needs {size} labels, one for each of its rows.")

    def _read(self, data: Any) -> Any:
        validate = self.model.validate
        return inputs.tree(validate(copy.deepcopy(data)) if validate else data)

    def _parametrize(self, parametrization: Parametrization) -> None:
        require_unforked()
        self.supports = self.model.supports(self._data)
        if not any(support.free_size for support in self.supports.values()):
            raise ValueError("Every parameter is fixed by its support, so nothing can be sampled.")
        self.learned: dict[str, Learned] | None = None
        self._requested = parametrization
        self.target = build(self.model, self._data, parametrization)

    def _misfit_labels(self) -> dict[str, int]:
        """The size of each axis that has another number of labels."""
        values = (self._data if isinstance(self._data, dict) else {}) | self.supports
        if self.coords.keys() - self._sizes(values).keys():
            values |= jax.eval_shape(_outputs, self.target, np.zeros(self.dim))
        sizes = self._sizes(values)
        return {
            d: sizes[d] for d, axis in self.coords.items() if sizes.get(d, len(axis)) != len(axis)
        }

    def _sizes(self, values: Mapping[str, Any]) -> dict[str, int]:
        """Those of the named axes of some arrays. The later arrays win."""
        return {
            dim: size
            for name, value in values.items()
            if len(dims := self.model.dims.get(name, ())) == len(getattr(value, "shape", ()))
            for dim, size in zip(dims, getattr(value, "shape", ()), strict=True)
        }

    def __repr__(self) -> str:
        name = "the prior of " * self.is_prior + self.model.name
        return f"Posterior({name}, dim={self.dim}, bijector={self.bijector!r})"

    @property
    def data(self) -> Any:
        """The data as the model's functions get it. It cannot be edited: see `with_data`."""
        return readonly.view(self._data)

    @data.setter
    def data(self, value: Any) -> None:
        readonly.refuse()

    @property
    def dim(self) -> int:
        """The length of the flat vector."""
        return self.target.dim

    @property
    def is_prior(self) -> bool:
        """Whether `prior` has taken its likelihood away."""
        return self.model is not self._whole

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
        """One term for each observation. Several variables' come end to end, by their names."""
        return call(Target.log_likelihood, self.target, x)

    def constrain(self, x: ArrayLike) -> Values:
        """The natural parameters and derived values at `x`."""
        return call(Target.constrain, self.target, x)

    def unconstrain(self, params: Mapping[str, Any]) -> Array:
        """The flat vector at the natural parameters `params`. Other keys are ignored."""
        values = {}
        for name, support in self.supports.items():
            if name not in params:
                raise ValueError(f"The parameter {name!r} is missing.")
            values[name] = support.admit(name, params[name])
        return _unconstrain(self.target, values)

    def with_data(self, **data: Any) -> "Posterior":
        """The same model and parametrization, with some of the data replaced.

        Fitted coordinates are not carried over. An axis keeps its labels if it keeps its length.
        """
        whole = copy.copy(self)
        whole.model = self._whole
        post = whole._with_data(data)
        return post.prior() if self.is_prior else post

    def _with_data(self, data: dict[str, Any]) -> "Posterior":
        given = known = self._data if isinstance(self._data, dict) else {}
        if inputs.is_table(self._given):
            given = dict(self._given.items())
        for name in data:
            inputs.choice("data key", name, given | known)
        post = Posterior(self.model, given | data, self._requested)
        post.coords = dict(self.coords)
        post.lost_labels = self.lost_labels.union(post._misfit_labels())
        post.coords = {dim: v for dim, v in self.coords.items() if dim not in post.lost_labels}
        return post

    def with_parametrization(self, parametrization: Parametrization) -> "Posterior":
        """The same model, data and labels in other coordinates, which are not yet fitted."""
        post = copy.copy(self)
        post._parametrize(parametrization)
        return post

    def prior(self) -> "Posterior":
        """The same posterior without its likelihood, in coordinates that are not yet fitted.

        `sample` then gives prior draws, and `predict` turns those into prior predictive ones.
        """
        if self._whole.log_likelihood is None:
            raise ValueError(
                f"The model {self.model.name!r} has no likelihood apart from its prior, so none "
                "can be left out. Write them apart: Model(params, log_prior, log_likelihood)."
            )
        post = copy.copy(self)
        post.model = _without_likelihood(self._whole)
        post._parametrize(self._requested)
        return post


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
