"""A library's own map onto a support: for one that follows a parameter, or that jaxfit lacks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit.core.bijectors import Bijector, Supports, Values
from jaxfit.core.snapshot import Trace
from jaxfit.core.supports import Real


class Transform(NamedTuple):
    """Both functions also take all natural parameters, and may read those before their own.

    Attributes:
        forward: `(free, params) -> (value, log_det)`.
        inverse: `(value, params) -> free`.
    """

    free_shape: tuple[int, ...]
    forward: Callable[[Array, Values], tuple[Array, Array]]
    inverse: Callable[[Array, Values], Array]


@dataclass(frozen=True, eq=False)
class Transforms(Bijector):
    """Maps real numbers to some parameters, in the order in which the model declares them."""

    names: tuple[str, ...]
    transforms: tuple[Transform, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def traced(cls, transforms: Mapping[str, Transform], params: Any) -> Self:
        """The functions as they are now, for parameters like `params`."""
        traced = (
            Transform(
                shape, Trace(forward, np.zeros(shape), params), Trace(inverse, params[name], params)
            )
            for name, (shape, forward, inverse) in transforms.items()
        )
        return cls(tuple(transforms), tuple(traced), tuple(params[n].shape for n in transforms))

    def __repr__(self) -> str:
        return f"Transforms({', '.join(map(repr, self.names))})"

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        params = values | dict(zip(self.names, map(jnp.zeros, self.shapes), strict=True))
        total: ArrayLike = 0.0
        for name, transform in zip(self.names, self.transforms, strict=True):
            params[name], log_det = transform.forward(values[name], params)
            total = total + jnp.sum(log_det)
        return params, total

    def inverse(self, values: Values, data: Any) -> Values:
        pairs = zip(self.names, self.transforms, strict=True)
        return values | {name: each.inverse(values[name], values) for name, each in pairs}

    def domain(self, supports: Supports) -> Supports:
        pairs = zip(self.names, self.transforms, strict=True)
        return supports | {name: Real(transform.free_shape) for name, transform in pairs}
