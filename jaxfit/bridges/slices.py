"""Finds the stretches that a function cuts a vector into, and makes each a parameter of its own."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxfit._engine.jaxpr import bind, interpret
from jaxfit.core.bijectors import Bijector, Supports, Values
from jaxfit.core.supports import Real

_MOST_SLICES = 64  # More are a loop over the elements, and no structure.


@dataclass(frozen=True, eq=False)
class Slices(Bijector):
    """Joins parameters such as "x[0]", "x[1]" and "x[2:10]" into the vector `name`.

    Attributes:
        cuts: Where each starts, and where the last one ends.
    """

    name: str
    cuts: tuple[int, ...]

    def __repr__(self) -> str:
        return f"Slices({', '.join(self._shapes())})"

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(
            (f"{self.name}[{a}]", ()) if b == a + 1 else (f"{self.name}[{a}:{b}]", (b - a,))
            for a, b in itertools.pairwise(self.cuts)
        )

    def split(self, vector: Array) -> list[Array]:
        return jnp.split(vector, self.cuts[1:-1])

    def forward(self, values: Values, data: Any) -> tuple[Values, ArrayLike]:
        rest = dict(values)
        vector = jnp.concatenate([jnp.ravel(rest.pop(name)) for name in self._shapes()])
        return rest | {self.name: vector}, 0.0

    def inverse(self, values: Values, data: Any) -> Values:
        rest = dict(values)
        parts = zip(self._shapes().items(), self.split(rest.pop(self.name)), strict=True)
        return rest | {name: part.reshape(shape) for (name, shape), part in parts}

    def domain(self, supports: Supports) -> Supports:
        parts: Supports = {name: Real(shape) for name, shape in self._shapes().items()}
        each = (parts if name == self.name else {name: s} for name, s in supports.items())
        return {name: support for part in each for name, support in part.items()}


class _Stretch(NamedTuple):
    """Consecutive elements of a vector, in any shape."""

    name: str
    start: int
    shape: tuple[int, ...]

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


def _select(eqn: Any, places: np.ndarray) -> list[np.ndarray] | None:
    """The results of an equation that only picks or reshapes elements. None for any other."""
    params = eqn.params
    match eqn.primitive.name:
        case "slice":
            strides = params["strides"] or [1] * places.ndim
            return [places[*map(slice, params["start_indices"], params["limit_indices"], strides)]]
        case "split":
            return np.split(places, np.cumsum(params["sizes"])[:-1], params["axis"])
        case "unstack":
            return list(np.moveaxis(places, params["axis"], 0))
        case "squeeze" | "reshape" | "copy" | "convert_element_type":
            result = eqn.outvars[0].aval
            same = result.dtype == eqn.invars[0].aval.dtype and params.get("dimensions") is None
            squeezed = eqn.primitive.name == "squeeze"
            return [places.reshape(result.shape)] if same or squeezed else None
    return None


def _narrowed(eqn: Any, whole: _Stretch) -> list[_Stretch] | None:
    parts = _select(eqn, np.arange(whole.start, whole.stop).reshape(whole.shape))
    if parts and all(part.size and np.all(np.diff(part.ravel()) == 1) for part in parts):
        return [_Stretch(whole.name, int(part.flat[0]), part.shape) for part in parts]
    return None


def _through(fn: Callable[[Values], Any], params: Values, read: Callable[[_Stretch], Any]) -> Any:
    """`fn(params)`, where `read` gives each stretch of a vector that it computes with."""

    def value(arg: Any) -> Any:
        return read(arg) if isinstance(arg, _Stretch) else arg

    def rule(eqn: Any, args: list[Any]) -> list[Any]:
        narrowed = _narrowed(eqn, args[0]) if args and isinstance(args[0], _Stretch) else None
        return narrowed or bind(eqn, map(value, args))

    inputs = [_Stretch(n, 0, x.shape) if x.ndim == 1 else x for n, x in sorted(params.items())]
    return value(interpret(jax.make_jaxpr(fn)(params), inputs, rule)[0])


def find_slices(fn: Callable[[Values], Any], params: Any) -> list[Slices]:
    """Those of each vector that a scalar function cuts at constant places."""
    cuts = {name: {0, len(value)} for name, value in params.items() if value.ndim == 1}

    def note(stretch: _Stretch) -> Array:
        cuts[stretch.name] |= {stretch.start, stretch.stop}
        return jnp.zeros(stretch.shape)

    jax.eval_shape(lambda params: _through(fn, params, note), params)
    return [Slices(n, tuple(sorted(c))) for n, c in cuts.items() if 1 < len(c) - 1 <= _MOST_SLICES]


def on_slices(fn: Callable[[Values], Any], found: list[Slices], params: Values) -> Any:
    """`fn(params)`, with each vector split once, so that a use reads only the slices it needs."""
    parts = {s.name: dict(zip(s.cuts, s.split(params[s.name]), strict=False)) for s in found}

    def read(stretch: _Stretch) -> Array:
        name, start, shape = stretch
        if name not in parts:
            return params[name][start : stretch.stop].reshape(shape)
        inside = [part for at, part in parts[name].items() if start <= at < stretch.stop]
        return jnp.concatenate(inside).reshape(shape)

    return _through(fn, params, read)
