import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal

from jaxfit._engine import arithmetic
from jaxfit._engine.arithmetic import in_plain_arithmetic
from jaxfit._engine.jaxpr import equations
from tests.helpers import RESEED, load

LAPACK = {"cholesky", "triangular_solve"}
SOLVE_OPTIONS = "left_side", "lower", "transpose_a", "unit_diagonal"


@pytest.fixture
def rng():
    return np.random.default_rng(RESEED)


def plain(fn):
    return jax.jit(lambda *args: in_plain_arithmetic(fn, *args))


def primitives(fn, *args):
    return {eqn.primitive.name for eqn in equations(jax.make_jaxpr(fn)(*args))}


def assert_replaced(names, fn, *args, rtol=1e-10):
    assert names <= primitives(fn, *args)
    assert not names & primitives(plain(fn), *args)
    for ours, theirs in zip(
        *map(jax.tree.leaves, (plain(fn)(*args), jax.jit(fn)(*args))), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol, strict=True)


def covariances(rng, *shape):
    roots = rng.normal(size=(*shape, shape[-1]))
    return roots @ roots.mT + np.eye(shape[-1])


@pytest.mark.parametrize("shape", [(1,), (2,), (5, 3), (2, 3, 4), (12,)])
def test_cholesky_reads_the_lower_triangle_alone(rng, shape):
    matrices = np.where(np.tri(shape[-1]), covariances(rng, *shape), np.nan)
    assert_replaced(
        {"cholesky"}, lambda x: jax.lax.linalg.cholesky(x, symmetrize_input=False), matrices
    )


@pytest.mark.parametrize("size", [2, 6])
def test_a_matrix_that_is_not_positive_definite_spoils_only_its_own_factor(rng, size):
    matrices = covariances(rng, 5, size)
    matrices[0, 0, 0], matrices[1, -1, -1], matrices[2], matrices[3] = -1, -1, 0, 1
    gradient = jax.grad(lambda x: jnp.linalg.cholesky(x).sum())
    assert_replaced(LAPACK, lambda x: (jnp.linalg.cholesky(x), gradient(x)), matrices)
    spoiled = np.isnan(plain(jnp.linalg.cholesky)(matrices)[:, 0, 0])
    assert spoiled.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3, 5)])
def test_triangular_solve_with_every_option(rng, shape):
    def solve(a, b, options):
        read = np.tri(shape[-1], k=-options["unit_diagonal"], dtype=bool)
        a = jnp.where(np.broadcast_to(read if options["lower"] else read.T, a.shape), a, np.nan)
        b = b if options["left_side"] else b.mT
        return jax.lax.linalg.triangular_solve(a, b, conjugate_a=True, **options)

    choices = itertools.product([False, True], repeat=len(SOLVE_OPTIONS))
    options = [dict(zip(SOLVE_OPTIONS, each, strict=True)) for each in choices]
    a = rng.uniform(0.5, 2, (*shape, shape[-1]))
    b = rng.normal(size=(*shape, 4))
    assert_replaced({"triangular_solve"}, lambda a, b: [solve(a, b, o) for o in options], a, b)


def test_products_with_any_axes_summed_or_batched(rng):
    def draw():
        summed, batch = rng.integers(3, size=2)
        shared = list(rng.integers(1, 4, summed + batch))
        orders = [rng.permutation(len(shared) + rng.integers(1, 3)) for _ in range(2)]
        arrays = [rng.normal(size=[*shared, 2, 3][: len(o)]).transpose(o) for o in orders]
        places = [np.argsort(order).tolist() for order in orders]
        return arrays, ([p[:summed] for p in places], [p[summed : len(shared)] for p in places])

    pairs, axes = zip(*(draw() for _ in range(20)), strict=True)

    def products(pairs):
        return [jax.lax.dot_general(*pair, each) for pair, each in zip(pairs, axes, strict=True)]

    assert_replaced({"dot_general"}, products, pairs)


def test_running_sums_along_any_axis_in_both_directions(rng, monkeypatch):
    def sums(x):
        return [jax.lax.cumsum(x, axis, reverse) for axis in range(3) for reverse in (False, True)]

    monkeypatch.setattr(arithmetic, "OLD_JAX", False)
    assert_replaced({"cumsum"}, sums, rng.normal(size=(40, 1, 3)))


@pytest.mark.parametrize("size", [2, 5])
def test_three_derivatives_of_a_multivariate_normal_on_either_side_of_the_rewrite(rng, size):
    rows, direction = rng.normal(size=(7, size)), rng.normal(size=(size, size))

    def density(root):
        one = lambda x: multivariate_normal.logpdf(x, jnp.zeros(size), root @ root.T)  # noqa: E731
        return jax.vmap(one)(rows).sum()

    def third(gradient):
        return jax.grad(lambda x: jnp.sum(jax.jvp(gradient, (x,), (direction,))[1] ** 2))

    root, exact = covariances(rng, size), third(jax.grad(density))
    assert_replaced(LAPACK, exact, root, rtol=1e-8)
    ours = jax.jit(third(plain(jax.grad(density))))(root)
    np.testing.assert_allclose(ours, jax.jit(exact)(root), rtol=1e-8, atol=1e-8)


def test_loops_and_branches_are_rewritten_inside_and_32_bits_stay(rng):
    def solves(matrices):
        def step(x, matrix):
            root = jax.lax.cond(x[0] > 0, jnp.linalg.cholesky, jnp.tril, matrix)
            return jax.scipy.linalg.cho_solve((root, True), x), None

        return jax.lax.scan(step, jnp.ones(4, matrices.dtype), matrices)[0]

    assert_replaced(LAPACK, solves, covariances(rng, 3, 4).astype(np.float32), rtol=1e-4)


@pytest.mark.parametrize("matrix", [np.eye(30), np.eye(2, dtype=complex), np.eye(0)], ids=len)
def test_large_complex_and_empty_matrices_are_left_to_jax(matrix):
    assert "cholesky" in primitives(plain(jnp.linalg.cholesky), matrix)


def test_the_sampler_takes_no_library_call_for_a_small_matrix(rng):
    post = load("varying_slopes", "centered")
    x = rng.normal(size=post.dim)
    assert not LAPACK & primitives(post.target.value_and_grad, x)
    np.testing.assert_allclose(post.target.value_and_grad(x)[1], jax.grad(post.logdensity)(x))
