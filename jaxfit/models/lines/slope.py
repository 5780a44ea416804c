"""The `slope` parametrization."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxfit.core.bijectors import Angle, Bijector, Supports, Values, renamed
from jaxfit.core.supports import Real
from jaxfit.models.lines.frame import EVERY_ANGLE


@dataclass(frozen=True)
class Slope(Bijector):
    """Samples a line by its slope and intercept in the frame, under the same prior.

    That prior bounds the intercept by a multiple of sqrt(1 + slope^2). A tanh keeps it inside, and
    is close to the identity away from the bounds.
    """

    def _bounds(self, data: Any) -> tuple[Array, Array]:
        low, high = data["priors"]["alpha_p"].args
        return (high + low) / 2, (high - low) / 2

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        values, (middle, reach) = Angle().inverse(values, data), self._bounds(data)
        free = (values["alpha_p"] - middle) / reach
        log_det = 3 * jnp.log(jnp.cos(values["theta"])) - 2 * jnp.log(jnp.cosh(free))
        return values | {"alpha_p": middle + reach * jnp.tanh(free)}, log_det

    def inverse(self, values: Values, data: Any) -> Values:
        middle, reach = self._bounds(data)
        free = middle + reach * jnp.arctanh((values["alpha_p"] - middle) / reach)
        return Angle().forward(values | {"alpha_p": free}, data)[0]

    def domain(self, supports: Supports) -> Supports:
        every_angle = "theta" in supports and supports["theta"].bounds == EVERY_ANGLE
        if not (every_angle and "alpha_p" in supports and supports["alpha_p"].is_bounded):
            raise ValueError('"slope" needs a prior that allows every theta and bounds alpha_p.')
        return renamed(supports, theta=("beta", Real()), alpha_p=("alpha", Real()))
