"""Small linear algebra and running sums in plain arithmetic, for gradients inside a CPU loop.

A loop that calls LAPACK, or on JAX 0.12 multiplies two matrices, is not one kernel. XLA's running
sum takes several passes where one will do. These stand in for them after differentiation, so the
derivatives are JAX's own, and whatever reads a model's jaxpr still finds the primitives.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.substitution import Substitution
from jaxfit._engine.xla import LIBRARY_SUM, OLD_JAX

_MOST_UNROLLED = 3  # Rows. With more, a loop compiles sooner and runs about as fast.
_MOST_ROWS, _MOST_PRODUCTS = 12, 10_000  # Beyond either, LAPACK makes up for its call.


def _sweep(step: Callable[..., Any], start: Array, *columns: Array, reverse: bool = False) -> Array:
    """The results of `step(rest, j, *column)` for each column j, along the first axis."""
    size = len(start)
    return jax.lax.scan(
        lambda rest, each: step(rest, *each),
        start,
        (np.arange(size), *columns),
        reverse=reverse,
        unroll=size <= _MOST_UNROLLED,
    )[1]


def _matrices_first(x: Array) -> Array:
    """With the batch last, where arithmetic on it is vectorised."""
    return jnp.moveaxis(x, (-2, -1), (0, 1))


def cholesky(matrix: Array) -> Array:
    """From the lower triangle. It is all NaN unless the matrix is positive definite."""

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        below = jax.lax.broadcasted_iota(j.dtype, rest.shape[1:], 0) >= j
        column = jnp.where(below, rest[:, j], 0) / jnp.sqrt(rest[j, j])[None]
        return rest - column[:, None] * column[None], column

    columns = _sweep(eliminate, _matrices_first(matrix))
    # A pivot that is not positive makes NaN of itself and of all the later ones.
    return jnp.moveaxis(columns + 0 * columns[-1:, -1:], (1, 0), (-2, -1))


def triangular_solve(
    a: Array,
    b: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    """By substitution. X A = B is solved as A' X' = B'."""
    if transpose_a == left_side:
        a, lower = a.mT, not lower

    def substitute(rest: Array, j: Array, column: Array) -> tuple[Array, Array]:
        row = rest[j] if unit_diagonal else rest[j] / column[j][None]
        # Rows that are solved already take the other triangle's numbers, and are never read again.
        return rest - column[:, None] * row[None], row

    rest = _matrices_first(b if left_side else b.mT)
    rows = _sweep(substitute, rest, _matrices_first(a.mT), reverse=not lower)
    return jnp.moveaxis(rows, (0, 1) if left_side else (1, 0), (-2, -1))


def dot_general(a: Array, b: Array, *, dimension_numbers: Any, **_: Any) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers

    def arranged(x: Array, summed: Any, batch: Any) -> Array:
        return jnp.moveaxis(x, (*summed, *batch), range(len(summed) + len(batch)))

    a, b = arranged(a, a_summed, a_batch), arranged(b, b_summed, b_batch)
    shared = len(a_summed) + len(a_batch)
    left = jnp.expand_dims(a, range(a.ndim, a.ndim + b.ndim - shared))
    return jnp.sum(left * jnp.expand_dims(b, range(shared, a.ndim)), tuple(range(len(a_summed))))


def cumsum(x: Array, *, axis: int, reverse: bool) -> Array:
    terms = jnp.moveaxis(x, axis, 0)
    zero = jnp.zeros(terms.shape[1:], x.dtype)
    _, sums = jax.lax.scan(lambda total, term: (total + term,) * 2, zero, terms, reverse=reverse)
    return jnp.moveaxis(sums, 0, axis)


_PLAIN: dict[str, Callable[..., Array]] = {
    each.__name__: each for each in (cholesky, triangular_solve, dot_general, cumsum)
}


def _pays(eqn: Any) -> bool:
    if (name := eqn.primitive.name) not in _PLAIN:
        return False
    first, result = eqn.invars[0].aval, eqn.outvars[0].aval
    real = result.dtype in (np.float32, np.float64)
    if not (real and all(x.aval.dtype == result.dtype and x.aval.size for x in eqn.invars)):
        return False
    if name == "cumsum":
        return not OLD_JAX  # There a loop is no faster.
    if name == "dot_general":
        terms = math.prod(first.shape[i] for i in eqn.params["dimension_numbers"][0][0])
        return min(x.aval.size for x in eqn.invars) > terms and terms * result.size < LIBRARY_SUM
    rows = first.shape[-1]
    return rows <= _MOST_UNROLLED or (rows <= _MOST_ROWS and rows * result.size <= _MOST_PRODUCTS)


def _plain(eqn: Any, args: list[Any]) -> list[Array]:
    return [_PLAIN[eqn.primitive.name](*map(jnp.asarray, args), **eqn.params)]


_SUBSTITUTION = Substitution(_pays, _plain)


def in_plain_arithmetic(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)`, with these functions in place of JAX's primitives wherever that is faster."""
    jitted = jax.jit(fn, inline=True)  # So that it is traced once.
    if jax.default_backend() == "cpu" and _SUBSTITUTION.affects(jitted.trace(*args).jaxpr):
        return _SUBSTITUTION(jitted, *args)
    return jitted(*args)
