"""A function of a target and one point, applied to many points."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from jaxfit._engine.compiled import numbers_per_call, per_signature, resident, submit
from jaxfit._engine.jaxpr import equations, hoist
from jaxfit._engine.lapack import FACTORISATIONS
from jaxfit._engine.process import cores, pool
from jaxfit._engine.pytree import Box

_COSTLY = 1000  # From this cost of a target on, rows are spread over the cores.
# Operations whose cost the size of their results does not show.
_OPAQUE = FACTORISATIONS | {
    "scan", "while", "fft", "conv_general_dilated", "tridiagonal_solve",
    "pure_callback", "ffi_call",
}  # fmt: skip
_FEWEST_LANES = 4  # With fewer, `vmap` is no faster than a loop.


@per_signature
def _footprint(fn: Box, target: Any) -> tuple[int, bool]:
    """The largest array that `fn` makes for one row, and whether its cost follows that size."""
    program = jax.make_jaxpr(fn.content)(target, np.zeros(target.dim)).jaxpr
    eqns = list(equations(dce_jaxpr(program, [True] * len(program.outvars))[0]))
    largest = max((getattr(var.aval, "size", 1) for eqn in eqns for var in eqn.outvars), default=1)
    return largest, _OPAQUE.isdisjoint(eqn.primitive.name for eqn in eqns)


@functools.lru_cache(maxsize=64)
def _over_rows(fn: Callable[..., Any], vectorize: bool) -> Callable[..., Any]:
    def run(target: Any, rows: Array, count: Array) -> Any:
        if vectorize:
            return jax.vmap(functools.partial(fn, target))(rows)
        one = jax.jit(hoist(functools.partial(fn, target), rows[0]))
        blank = jax.tree.map(
            lambda x: jnp.zeros((len(rows), *x.shape), x.dtype), one.eval_shape(rows[0])
        )

        def fill(i: Array, out: Any) -> Any:
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=i, axis=0)
            return jax.tree.map(put, out, one(rows[i]))

        return jax.lax.fori_loop(0, count, fill, blank)

    return run


def rows_per_call(target: Any) -> int:
    """A batch for gradients. It is larger where a call costs more than the unused rows do."""
    return int(np.clip(2**13 // target.dim, 128, 1024))


class Rows:
    """Applies `fn(target, row)` to any number of rows with one executable and bounded memory.

    Args:
        width: About how many numbers one row's result holds.
        most: The largest useful batch on a CPU.
        vectorize: Whether to use `vmap` on a CPU too, if rows are cheap. It runs faster than a
            loop, but always computes a whole batch, and holds all its intermediate values.
    """

    def __init__(
        self, fn: Callable[..., Any], target: Any, *, width: int, most: int, vectorize: bool = False
    ) -> None:
        on_cpu = jax.default_backend() == "cpu"
        if vectorize or not on_cpu:
            largest, plain = _footprint(Box(fn), target)
            vectorize = not on_cpu or (
                plain and _FEWEST_LANES * largest <= numbers_per_call(target)
            )
            width = max(width, largest) if vectorize else width
        if on_cpu:
            self.batch = max(1, min(most, numbers_per_call(target) // width))
        else:
            self.batch = max(1, min(16 * most, 2**24 // max(width, target.cost)))
        self.threads = cores() if on_cpu and not vectorize and target.cost > _COSTLY else 1
        rows = np.empty((self.batch, target.dim))
        self.compiled = submit(_over_rows(fn, vectorize), target, rows, 0)

    def __call__(self, target: Any, rows: np.ndarray) -> Any:
        """Maps over all axes of `rows` but the last, and returns NumPy arrays."""
        run, packed = self.compiled.result(), resident(target)
        axes, flat = rows.shape[:-1], rows.reshape(-1, target.dim)
        size = min(self.batch, math.ceil(len(flat) / self.threads)) or 1
        batches = [flat[start : start + size] for start in range(0, len(flat) or 1, size)]

        def compute(batch: np.ndarray) -> list[np.ndarray]:
            padded = np.zeros((self.batch, target.dim))
            padded[: len(batch)] = batch
            out = run(packed, [padded.ravel()], [np.array([len(batch)])])
            return [np.asarray(leaf)[: len(batch)] for leaf in jax.tree.leaves(out)]

        def assemble(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            whole = np.concatenate(parts) if len(parts) > 1 else parts[0]
            return whole.reshape(*axes, *whole.shape[1:])

        spread = pool(self.threads, "rows").map if self.threads > 1 else map
        return run.out_tree.unflatten(map(assemble, zip(*spread(compute, batches), strict=True)))
