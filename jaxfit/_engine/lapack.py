"""Keeps batched linear algebra off XLA's threads, where JAX 0.10 can deadlock.

Its CPU kernels hand a large batch to the thread pool and wait. They run on that pool themselves, so
as many of them at once as there are cores wait for ever. A small batch is done on the spot.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr

from jaxfit._engine.jaxpr import bind, bodies, call_with, equations, interpret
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


def _is_affected(program: Any) -> bool:
    return any(map(_batch, equations(program)))


def _rewrite(param: Any) -> Any:
    """An equation's parameter, with the batches split in any jaxprs that it holds."""
    if isinstance(param, tuple):
        return getattr(param, "_make", type(param))(map(_rewrite, param))
    if not (isinstance(param, ClosedJaxpr) and _is_affected(param)):
        return param
    return jax.make_jaxpr(lambda *args: interpret(param, args, _rule, _never))(*param.in_avals)


def _rule(eqn: Any, args: list[Any]) -> list[Any]:
    if found := _batch(eqn):
        shape, most = found
        rows = [x.reshape(-1, *x.shape[len(shape) :]) for x in args]
        out = jax.lax.map(lambda row: bind(eqn, row), rows, batch_size=most)
        return [x.reshape(*shape, *x.shape[1:]) for x in out]
    inner = {key: _rewrite(value) for key, value in eqn.params.items() if bodies(value)}
    return bind(eqn.replace(params=eqn.params | inner), args)


def _never(eqn: Any) -> bool:
    return False


def _is_at_risk() -> bool:
    return OLD_JAX and jax.default_backend() == "cpu"


def may_deadlock(program: Any) -> bool:
    return _is_at_risk() and _is_affected(program)


def in_small_batches(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with a loop over small batches in place of each large one."""
    return (lambda *args: call_with(_rule, fn, args, _never)) if _is_at_risk() else fn
