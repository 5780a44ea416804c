"""Banded and blocked arithmetic against dense NumPy, and layouts against the matrices they hold."""

import jax
import numpy as np
import pytest
from scipy.linalg import block_diag

from jaxfit.auto.layout import Layout, find_layout
from jaxfit.auto.matrices import solve
from tests.helpers import RESEED

SIZE = 60
LAYOUTS = [
    Layout(),
    Layout.blocks(2),
    Layout.blocks(3, 20),
    Layout.blocks(5, 4),
    Layout.blocks(20),
    Layout.blocks(SIZE),
    Layout(SIZE, 1, 1),
    Layout(SIZE, 1, 3),
    Layout(20, 3, 2),
]


@pytest.fixture
def rng():
    return np.random.default_rng(RESEED)


def lower(layout, rng):
    """A random lower triangular matrix of this layout."""
    places = layout.arrange(np.arange(SIZE))
    dense = np.zeros((SIZE, SIZE))
    for sequence in places.T:
        full = np.tril(rng.normal(size=(layout.length,) * 2), -1) / (1 + layout.bands)
        dense[np.ix_(sequence, sequence)] = np.triu(full, -layout.bands)
    return dense + np.diag(rng.uniform(1, 2, SIZE))


def read(layout, dense):
    return layout.matrix(layout.probes(SIZE) @ dense.T)


def sparse(dense):
    """A product in which a NaN spreads only along entries that are not zero."""
    return lambda v: np.where(dense != 0, dense * v, 0).sum(1)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_arithmetic_agrees_with_dense_matrices(layout, rng):
    root, v, d = lower(layout, rng), rng.normal(size=SIZE), rng.uniform(1, 2, SIZE)
    diagonal = layout.matrix(d[None])

    @jax.jit
    def results(matrix, diagonal, v):
        total = matrix @ (diagonal @ matrix.T) + 2 * diagonal
        return total @ v, solve(total, v), total.diagonal, total.factor(v).variance

    *found, variance = map(layout.flatten, results(read(layout, root), diagonal, layout.arrange(v)))
    total = root * d @ root.T + 2 * np.diag(d)
    np.testing.assert_allclose(found, [total @ v, np.linalg.solve(total, v), np.diag(total)])
    assert -np.log(variance).sum() == pytest.approx(np.linalg.slogdet(total)[1])


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_layout_is_found_from_products(layout, rng):
    root = lower(layout, rng)
    assert find_layout([sparse(root @ root.T)], SIZE) == layout


def test_a_coupling_outside_the_band_or_too_small_to_see_is_not_missed(rng):
    walk = 2 * np.eye(SIZE) - np.eye(SIZE, k=1) - np.eye(SIZE, k=-1)
    walk[17, 40] = walk[40, 17] = -0.5
    assert find_layout([sparse(walk)], SIZE) == Layout.blocks(SIZE)
    assert find_layout([lambda v: np.eye(SIZE) @ v], SIZE) == Layout.blocks(SIZE)
    assert find_layout([lambda v: v + v.sum()], 401) is None
    assert find_layout([sparse(block_diag(*[np.ones((3, 3))] * 200))], 600) == Layout.blocks(3)


@pytest.mark.parametrize("layout", [Layout(SIZE, 1, 1), Layout(SIZE, 1, 2), Layout(20, 3, 2)])
def test_a_recurrence_is_read_from_its_solutions(layout, rng):
    root, v = lower(layout, rng), rng.normal(size=SIZE)
    products = np.linalg.solve(root, layout.probes(SIZE, layout.bands + 1).T).T
    found = layout.recurrence(products) @ layout.arrange(v)
    np.testing.assert_allclose(layout.flatten(found), root @ v, atol=1e-8)
