"""Bijectors that warm-up can fit."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit.core.bijectors import Bijector, Values


class Learned(NamedTuple):
    """What warm-up learned about each element of a group."""

    centering: np.ndarray
    data_precision: np.ndarray


class Evidence(Protocol):
    """What a warm-up window says about one layer. Each part is computed only if it is read."""

    @property
    def settled(self) -> bool:
        """Whether the chains have found the posterior's bulk, and the window is long."""

    @property
    def statistics(self) -> Any:
        """The results of `Layer.statistics`, with a leading axis of draws."""

    @property
    def gradients(self) -> np.ndarray:
        """Of the log-density at those draws, in the layer's present inputs, as (draw, element)."""

    @property
    def draws(self) -> np.ndarray:
        """More draws of the layer's outputs, as (draw, element). They cost no gradients."""

    def near(self, steps: np.ndarray) -> "Evidence":
        """The same at other points: each of a few draws, plus each row of `steps` in turn."""


class Layer(Bijector):
    """A bijector on some unconstrained parameters, which warm-up fits to draws and gradients.

    Pass yours to `Auto(layers=...)`. Fitting runs in NumPy, and compiles nothing.
    """

    @property
    @abc.abstractmethod
    def moved(self) -> tuple[str, ...]:
        """The parameters that it changes."""

    @abc.abstractmethod
    def fit(self, evidence: Evidence) -> Self:
        """A layer of the same shapes that makes its inputs more nearly standard normal."""

    def statistics(self, values: Values, data: Any) -> Any:
        """What `fit` needs of one draw, given on the model's side. By default, those values."""
        return values

    def alternatives(self) -> dict[str, Self]:
        """Simpler forms of a fitted layer, to be tried if the whole fit is poor.

        Forms of one name are tried together, and layers that have none are then as they started.
        """
        return {}

    def cheaper(self) -> Self:
        """A form that costs far less for each gradient, to be kept if it does nearly as well."""
        return self

    def learned(self, statistics: Any) -> dict[str, Learned]:
        """What `centering` reports of a fitted layer, given the statistics of the form in use."""
        return {}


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
