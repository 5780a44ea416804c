"""What all bridges share: from a model's sites to a `Posterior`."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine import inputs
from jaxfit.bridges.program import Program, Sites
from jaxfit.bridges.transforms import Transform, Transforms
from jaxfit.core.bijectors import Bijector, Compose, Supports, Values
from jaxfit.core.model import Model, require_name
from jaxfit.core.snapshot import Trace
from jaxfit.core.supports import Interval, Positive, Real, Support
from jaxfit.posterior import Posterior


def require_extra(name: str) -> None:
    """Imports the optional library that an extra of the same name installs."""
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"jaxfit.from_{name} needs {name}. Install it with `pip install {name}`, or install "
            f"jaxfit with its extra: `pip install 'jaxfit-mcmc[{name}]'`."
        ) from error


def between(low: ArrayLike, high: ArrayLike, shape: tuple[int, ...]) -> Support:
    """The support of elements that each lie within constant bounds, which may be infinite."""
    ends = (np.broadcast_to(np.asarray(end, float), shape) for end in (low, high))
    low, high = (end.flat[0] if np.all(end == end.flat[0]) else end for end in ends)
    if np.all(np.isposinf(high)):
        if np.all(np.isneginf(low)):
            return Real(shape)
        if np.all(low == 0):
            return Positive(shape)
    return Interval(low, high, shape)


def flattened(tree: Any) -> dict[str, Any]:
    """A pytree's leaves, each named by its path, such as "layer.weights"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").replace("/", "."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


@dataclass(frozen=True)
class Translation:
    """Another library's model, in jaxfit's terms.

    Attributes:
        supports: In the model's order. A parameter in `transforms` is `Real` here.
        run: From the natural parameters to the sites. It closes over its data.
        observed: The value of each observed variable.
        arguments: The model's other inputs by name, as they were given.
        remake: Takes some arguments by name, and translates the model with those in their place.
        base: A bijector that every parametrization ends in, before the `transforms`.
        example: Parameters at which the density should be finite.
    """

    name: str
    supports: Supports
    run: Callable[[Values], Sites]
    transforms: Mapping[str, Transform] = field(default_factory=dict)
    observed: Mapping[str, Any] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)
    remake: Callable[..., "Translation"] | None = None
    predict: Callable[..., Values] | None = None
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)
    base: Bijector = field(default_factory=Compose)
    example: Mapping[str, np.ndarray] | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        """The observed values, and each argument that is an array of numbers and not among them."""
        named = {name: inputs.widened(value) for name, value in self.observed.items()}
        for name, value in self.arguments.items():
            array = np.asarray(value if hasattr(value, "shape") else None)
            if array.dtype.kind in "biuf" and name not in named:
                copies = (np.array_equal(array, x, equal_nan=True) for x in self.observed.values())
                named |= {} if any(copies) else {name: inputs.widened(array)}
        return named


class _Model(Model):
    """Every call of a bridge makes a new one. Those that compute the same share compiled code."""

    def _identity(self) -> tuple[Any, ...]:
        return self.log_prior, self.log_likelihood, self.derived, tuple(self.supports(None))

    def __hash__(self) -> int:
        return hash(self._identity())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Model) and self._identity() == other._identity()


def _log_prior(program: Program, wanted: Sites, params: Values, data: Any) -> Array:
    sites = program.evaluate(wanted, params, data)
    return sum(map(jnp.sum, [*sites.prior.values(), *sites.factors.values()]), jnp.zeros(()))


def _named(program: Program, wanted: Sites, params: Values, data: Any) -> Values:
    return {n: x for sites in program.evaluate(wanted, params, data) for n, x in sites.items()}


def _functions(program: Program, params: Any) -> dict[str, Any]:
    """A model's functions. A factor is a likelihood if it reads data and is not called a prior."""
    sites, reads_data = program.sites, program.reads_data().factors
    for name in [*sites.likelihood, *sites.factors, *sites.derived]:
        require_name(name, "a variable")
    lower = {n: x for n, x in sites.factors.items() if reads_data[n] and not n.endswith("prior")}
    upper = {n: x for n, x in sites.factors.items() if n not in lower}
    parts = {
        "log_prior": (_log_prior, Sites(sites.prior, {}, upper, {})),
        "log_likelihood": (_named, Sites({}, sites.likelihood, lower, {})),
        "derived": (_named, Sites({}, {}, {}, sites.derived)),
    }
    return {
        name: Trace(functools.partial(fn, program, wanted), params, program.data)
        for name, (fn, wanted) in parts.items()
        if any(wanted) or name == "log_prior"
    }


def _require_own(own: dict[str, Any], data: Any) -> Any:
    """The model has already computed with its data, so a part of it cannot be swapped."""
    for name in (name for name in own if isinstance(own[name], np.ndarray)):
        if not np.array_equal(own[name], (data or {}).get(name, []), equal_nan=True):
            raise ValueError(
                f"This model was translated for its own {name!r}. For other data, call "
                "post.with_data(...) or the bridge again."
            )
    return data


class Translated(Posterior):
    """The posterior that a bridge returns. For other data, the model is translated again."""

    def __init__(self, source: Translation) -> None:
        if not source.supports:
            raise ValueError("The model has no parameter to sample.")
        params = {name: np.zeros(support.shape) for name, support in source.supports.items()}
        program = Program(source.run, params, source.arrays())
        transforms = [Transforms.traced(source.transforms, params)] if source.transforms else []
        model = _Model(
            source.supports,
            **_functions(program, params),
            predict=source.predict,
            validate=functools.partial(_require_own, program.data),
            base=Compose(source.base, *transforms),
            observed=tuple(source.observed),
            dims=source.dims,
            name=source.name,
        )
        self._source = source
        super().__init__(model, program.data, coords=source.coords)
        self.example = source.example

    def _read(self, data: Any) -> Any:
        """As it is: a masked observation may be missing."""
        return data

    def _with_data(self, data: dict[str, Any]) -> Posterior:
        if self._source.remake is None:
            raise ValueError("This model holds its own data. Call its bridge again for other data.")
        for name in data:
            inputs.choice("data key", name, self._source.arguments)
        post = Translated(self._source.remake(**data))
        post.lost_labels = self.lost_labels.union(self.coords.keys() - post.coords.keys())
        return post if self._requested == "auto" else post.with_parametrization(self._requested)
