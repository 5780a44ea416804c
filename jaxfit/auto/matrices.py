"""Batches of banded or of full square matrices, in the arithmetic that suits each on a CPU.

A vector has the axes (element, batch). Matrices may be multiplied by it on the host too, with
leading axes of draws on both. A diagonal matrix is a band, and combines with either kind.
"""

import functools
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxfit._engine.pytree import Pytree

SMALL = 8  # Up to this many rows, unrolled arithmetic is faster than LAPACK.


def shifted(v: Any, offset: int) -> Any:
    """Element t + offset of a vector in place t, and zero where there is none."""
    if not offset:
        return v
    ends = [(0, 0)] * (v.ndim - 2) + [(max(0, -offset), max(0, offset)), (0, 0)]
    padded = (np if isinstance(v, np.ndarray) else jnp).pad(v, ends)
    return padded[..., max(0, offset) :, :][..., : v.shape[-2], :]


def _total(terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


class Factors(NamedTuple):
    """P = U diag(1 / variance) U' with U unit lower triangular, and `reduced` = U^-1 h."""

    unit: Any
    variance: Array
    reduced: Array


@dataclass(frozen=True, eq=False)
class Band(Pytree):
    """M[t, t + offset] = diagonals[offset][t]."""

    diagonals: dict[int, Any]

    @property
    def diagonal(self) -> Any:
        return self.diagonals[0]

    @property
    def T(self) -> "Band":
        return Band({-offset: shifted(d, -offset) for offset, d in self.diagonals.items()})

    def __rmul__(self, factor: Any) -> "Band":
        return Band({offset: factor * d for offset, d in self.diagonals.items()})

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Blocks):
            return other + self
        both = self.diagonals, other.diagonals
        return Band({k: _total(x[k] for x in both if k in x) for k in both[0] | both[1]})

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Blocks):
            return Blocks(self.diagonal[:, None] * other.entries)
        if not isinstance(other, Band):
            return _total(d * shifted(other, offset) for offset, d in self.diagonals.items())
        return _total(
            Band({offset + k: d * shifted(e, offset) for k, e in other.diagonals.items()})
            for offset, d in self.diagonals.items()
        )

    def factor(self, h: Array) -> Factors:
        """Of a positive definite matrix, by Gaussian elimination."""
        width, ones = max(self.diagonals), jnp.ones_like(h)
        if not width:
            return Factors(Band({0: ones}), 1 / self.diagonal, h)

        def eliminate(taken: Any, row: Any) -> tuple[Any, Any]:
            """`taken` is what the rows so far take from the next rows: from P[i, j], and from h."""
            entries, information = row
            entries = [x - taken[0].get((0, j), 0.0) for j, x in enumerate(entries)]
            variance, reduced = 1 / entries[0], information - taken[1][0]
            ratios = [x * variance for x in entries[1:]]
            from_p = {
                (i, j): ratios[i] * entries[j + 1] + taken[0].get((i + 1, j + 1), 0.0)
                for i, j in taken[0]
            }
            from_h = [r * reduced + x for r, x in zip(ratios, [*taken[1][1:], 0.0], strict=True)]
            return (from_p, from_h), (ratios, variance, reduced)

        zero = jnp.zeros_like(h[0])
        nothing = {(i, j): zero for j in range(width) for i in range(j + 1)}, [zero] * width
        rows = [self.diagonals[offset] for offset in range(width + 1)], h
        ratios, variance, reduced = jax.lax.scan(eliminate, nothing, rows)[1]
        return Factors(Band(dict(enumerate([ones, *ratios]))).T, variance, reduced)

    def substitute(self, v: Array) -> Array:
        """M^-1 v, for a triangular matrix whose diagonal is taken to be 1."""
        if not (offsets := sorted(self.diagonals.keys() - {0}, key=abs)):
            return v

        def step(solved: list[Array], row: Any) -> tuple[list[Array], Array]:
            x = row[1] - _total(map(operator.mul, row[0], solved))
            return [x, *solved[:-1]], x

        rows, none = (
            ([self.diagonals[k] for k in offsets], v),
            [jnp.zeros_like(v[0])] * len(offsets),
        )
        return jax.lax.scan(step, none, rows, reverse=offsets[0] > 0)[1]


@dataclass(frozen=True, eq=False)
class Blocks(Pytree):
    """Full matrices. `entries` has the axes (row, column, batch)."""

    entries: Any

    @classmethod
    def of_stack(cls, stack: Array) -> Self:
        return cls(jnp.moveaxis(stack, 0, -1))

    @property
    def _stack(self) -> Array:
        """With the batch first, as LAPACK takes it."""
        return jnp.moveaxis(self.entries, -1, 0)

    @property
    def _size(self) -> int:
        return self.entries.shape[-2]

    @property
    def diagonal(self) -> Any:
        return (self.entries * np.eye(self._size)[..., None]).sum(-2)

    @property
    def T(self) -> "Blocks":
        return Blocks(self.entries.swapaxes(-3, -2))

    def __rmul__(self, factor: Any) -> "Blocks":
        return Blocks(factor * self.entries)

    def __add__(self, other: Any) -> "Blocks":
        if isinstance(other, Band):
            return Blocks(self.entries + np.eye(self._size)[..., None] * other.diagonal[None])
        return Blocks(self.entries + other.entries)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Band):
            return Blocks(self.entries * other.diagonal[None])
        if not isinstance(other, Blocks):
            return (self.entries * other[..., None, :, :]).sum(-2)
        if self._size > SMALL:
            return Blocks.of_stack(self._stack @ other._stack)
        return Blocks((self.entries[:, :, None] * other.entries[None]).sum(1))

    def factor(self, h: Array) -> Factors:
        """Of positive definite matrices, by Gaussian elimination."""
        if self._size > SMALL:
            root = jax.lax.linalg.cholesky(self._stack, symmetrize_input=False)
            pivots = Blocks.of_stack(root).diagonal
            reduced = solve_triangular(root, h.T[..., None], lower=True)[..., 0].T * pivots
            return Factors(Blocks.of_stack(root) @ Band({0: 1 / pivots}), pivots**-2, reduced)
        rest, columns, variances, reduced = self.entries, [], [], []
        for row in range(self._size):
            variances.append(1 / rest[0, :1])
            reduced.append(h[:1])
            ratios = rest[:, 0] * variances[-1]
            columns.append(jnp.pad(ratios, [(row, 0), (0, 0)]))
            rest, h = rest[1:, 1:] - ratios[1:, None] * rest[:1, 1:], h[1:] - ratios[1:] * h[:1]
        unit = Blocks(jnp.stack(columns, 1))
        return Factors(unit, jnp.concatenate(variances), jnp.concatenate(reduced))

    def substitute(self, v: Array) -> Array:
        """M^-1 v, for upper triangular matrices whose diagonals are taken to be 1."""
        if self._size > SMALL:
            return solve_triangular(self._stack, v.T[..., None], unit_diagonal=True)[..., 0].T
        solved = []
        for row in reversed(range(self._size)):
            solved.append(v[row:])
            v = v[:row] - self.entries[:row, row] * solved[-1]
        return jnp.concatenate(solved[::-1])


Matrix = Band | Blocks


def solve(matrix: Matrix, v: Array) -> Array:
    """M^-1 v, for a positive definite matrix."""
    unit, variance, reduced = matrix.factor(v)
    return unit.T.substitute(variance * reduced)
