"""The log-density on a flat vector, as a pytree that compiled code takes as an argument."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.arithmetic import in_plain_arithmetic
from jaxfit._engine.jaxpr import with_replacements
from jaxfit._engine.pytree import Box, Pytree
from jaxfit.core.bijectors import Bijector, Compose, Constrain, Values
from jaxfit.core.model import Model


@jax.jit
def _density(call: Box, params: Values) -> Any:
    """One of a model's densities, traced once for all the programs that use it."""
    model, name, data = call.content
    return with_replacements(lambda params: getattr(model, name)(params, data), params)


@dataclass(frozen=True, eq=False)
class Target(Pytree):
    """A model, its data, and a bijector from real coordinates to its parameters.

    Attributes:
        layout: The name and shape of each stretch of the flat vector, in order.
        discount: One observation's row, and the weight of its likelihood. Leave-one-out refits
            change it, and so compile nothing.
    """

    model: Model
    data: Any
    bijector: Compose
    layout: tuple[tuple[str, tuple[int, ...]], ...]
    discount: np.ndarray = field(default_factory=lambda: np.array([0.0, 1.0]))

    @classmethod
    def build(cls, model: Model, data: Any, bijector: Bijector) -> Self:
        """The target that unconstrains whatever `bijector` takes."""
        bijector = Compose(bijector, model.base)
        supports = bijector.domain(model.supports(data))
        layout = tuple((name, support.free_shape) for name, support in supports.items())
        return cls(model, data, Compose(Constrain(supports), bijector), layout)

    @property
    def slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for name, shape in self.layout:
            slices[name] = slice(start, start := start + math.prod(shape))
        return slices

    @property
    def dim(self) -> int:
        return sum(math.prod(shape) for _, shape in self.layout)

    @property
    def cost(self) -> int:
        """About how many numbers one evaluation holds: the dimension plus the data's rows."""
        return self.dim + max((len(x) for x in jax.tree.leaves(self.data) if np.ndim(x)), default=0)

    def split(self, x: Any) -> dict[str, Any]:
        """Names the stretches of the last axis of a NumPy or JAX array."""
        if x.shape[-1:] != (self.dim,):
            raise ValueError(f"Expected a vector of length {self.dim}, but got shape {x.shape}.")
        # The gradient of a split is one concatenation, where each slice would pad and add.
        split: Any = jnp.split if isinstance(x, Array) else np.split
        parts = split(x, [part.start for part in self.slices.values()][1:], axis=-1)
        pairs = zip(self.layout, parts, strict=True)
        return {name: part.reshape(x.shape[:-1] + shape) for (name, shape), part in pairs}

    def join(self, values: Values) -> Array:
        return jnp.concatenate([jnp.ravel(values[name]) for name, _ in self.layout])

    def params(self, x: Array) -> Values:
        return self.bijector.forward(self.split(x), self.data)[0]

    def constrain(self, x: Array) -> Values:
        params = self.params(x)
        return params | (self.model.derived(params, self.data) if self.model.derived else {})

    def unconstrain(self, params: Values) -> Array:
        return self.join(self.bijector.inverse(params, self.data))

    def log_likelihood(self, x: Array) -> Array:
        return self.pointwise(self.params(x))

    def logdensity(self, x: Array, *, in_a_loop: bool = False) -> Array:
        params, log_det = self.bijector.forward(self.split(x), self.data)
        terms, (row, weight) = [x.ravel() for x in self.terms(params).values()], self.discount
        ends = np.cumsum([0, *map(len, terms)])
        weights = jnp.where(jnp.arange(ends[-1]) == row, weight, 1.0)
        if in_a_loop and self.model.total:
            likelihood = self.model.total(params, self.data, weights)
        else:
            parts = zip(terms, ends[:-1], ends[1:], strict=True)
            likelihood = sum(jnp.sum(weights[start:end] * x) for x, start, end in parts)
        return self.log_prior(params) + likelihood + log_det

    def log_prior(self, params: Values) -> Array:
        return _density(Box((self.model, "log_prior", self.data)), params)

    @jax.jit
    def value_and_grad(self, x: Array) -> tuple[Array, Array]:
        """For loops that hoist whatever does not depend on `x`."""
        gradient = jax.value_and_grad(lambda x: self.logdensity(x, in_a_loop=True))
        return in_plain_arithmetic(gradient, x)

    def terms(self, params: Values) -> Values:
        """The pointwise log likelihood of each observed variable, in the order of their names."""
        if self.model.log_likelihood is None:
            return {}
        terms = _density(Box((self.model, "log_likelihood", self.data)), params)
        named = terms if isinstance(terms, dict) else {(self.model.observed or ["obs"])[0]: terms}
        return {name: jnp.atleast_1d(named[name]) for name in sorted(named)}

    def pointwise(self, params: Values) -> Array:
        """The terms of one observed variable in their own shape, or those of several end to end."""
        terms = list(self.terms(params).values())
        if len(terms) == 1:
            return terms[0]
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, terms)])
