"""What the fitted bijectors share."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.core.bijectors import Bijector, Values


class Layer(Bijector):
    """A bijector on some real parameters, which can be fitted to draws and their gradients.

    Fitting is least squares in NumPy. It takes a millisecond and compiles nothing.
    """

    @property
    @abc.abstractmethod
    def moved(self) -> tuple[str, ...]:
        """The parameters that it changes."""

    @abc.abstractmethod
    def survey(self, values: Values, data: Any) -> Any:
        """What `fit` needs to know of one draw, given on the model's side of this layer."""

    @abc.abstractmethod
    def fit(self, survey: Any, scores: np.ndarray) -> Self:
        """The layer that makes its inputs most nearly standard normal.

        Args:
            survey: The results of `survey`, with a leading axis of draws.
            scores: The log-density's gradients with respect to this layer's inputs, flattened.
        """


def gather(values: Values, names: Sequence[str]) -> Array:
    """The named values as one vector."""
    return jnp.concatenate([jnp.ravel(values[name]) for name in names] or [jnp.zeros(0)])


def scatter(values: Values, names: Sequence[str], flat: Array) -> Values:
    """`values`, with the named ones taken from a vector."""
    parts = jnp.split(flat, np.cumsum([values[name].size for name in names])[:-1])
    return values | {n: p.reshape(values[n].shape) for n, p in zip(names, parts, strict=True)}


def projector(design: np.ndarray, ridge: float = 1e-8) -> np.ndarray:
    """The matrix from targets to their coefficients. The ridge follows each predictor's size."""
    gram = design.T @ design
    gram[np.diag_indices_from(gram)] += ridge * np.diag(gram) + (np.diag(gram) == 0)
    return np.linalg.solve(gram, design.T)
