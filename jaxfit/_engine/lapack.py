"""Keeps batched linear algebra off XLA's threads, where JAX 0.10 can deadlock.

Its CPU kernels hand a large batch to the thread pool and wait. They run on that pool themselves, so
as many of them at once as there are cores wait for ever. A small batch is done on the spot.
"""

import math
from collections.abc import Callable
from typing import Any

import jax

from jaxfit._engine.jaxpr import bind
from jaxfit._engine.substitution import Substitution
from jaxfit._engine.xla import OLD_JAX

FACTORISATIONS = {
    "cholesky", "lu", "triangular_solve", "eigh", "eig", "svd", "qr", "geqrf", "geqp3",
    "householder_product", "schur", "hessenberg", "tridiagonal",
}  # fmt: skip

# Matrices times their size cubed. JAX's limit is 200,000 operations, of which this is a safe share.
_SMALL_BATCH = 10_000


def _batch(eqn: Any) -> tuple[tuple[int, ...], int] | None:
    """The shape of a batch that is too large, and how many of its matrices may go at once."""
    if eqn.primitive.name not in FACTORISATIONS:
        return None
    *batch, rows, columns = eqn.invars[0].aval.shape
    if (count := math.prod(batch)) <= 1:
        return None
    work = max(rows, columns) * max(x.aval.size for x in eqn.invars) // count
    return (tuple(batch), max(1, _SMALL_BATCH // work)) if count * work > _SMALL_BATCH else None


def _split(eqn: Any, args: list[Any]) -> list[Any]:
    shape, most = _batch(eqn) or ((), 1)
    rows = [x.reshape(-1, *x.shape[len(shape) :]) for x in args]
    out = jax.lax.map(lambda row: bind(eqn, row), rows, batch_size=most)
    return [x.reshape(*shape, *x.shape[1:]) for x in out]


_SPLIT = Substitution(_batch, _split)


def _is_at_risk() -> bool:
    return OLD_JAX and jax.default_backend() == "cpu"


def may_deadlock(program: Any) -> bool:
    return _is_at_risk() and _SPLIT.affects(program)


def in_small_batches(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with a loop over small batches in place of each large one."""
    return (lambda *args: _SPLIT(fn, *args)) if _is_at_risk() else fn
