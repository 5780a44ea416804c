import jax
import numpy as np
import pytest

import jaxfit
from benchmarks.latent.models import CASES
from benchmarks.latent.ways import correlation_root, lkj
from benchmarks.whitening import BY_HAND
from jaxfit.densities import lkj_cholesky
from tests.helpers import load


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.optional])
def test_the_two_ways_of_writing_a_model_are_one_distribution(name):
    recipe = CASES[name].build()
    with jax.numpy_rank_promotion("allow"):  # JAX's own multivariate normal needs it.
        assert jaxfit.check(recipe.centered("centered"), recipe.noncentered("centered"), points=3)


def test_the_prior_on_partial_correlations_is_lkj():
    @jax.jit
    def gap(partial):
        below = jax.jacfwd(lambda x: correlation_root(x, 4)[np.tril_indices(4, -1)])(partial)
        density = lkj_cholesky(correlation_root(partial, 4), 2.0)
        return density + jax.numpy.linalg.slogdet(below)[1] - lkj(partial, 4)

    gaps = [gap(x) for x in np.random.default_rng(0).uniform(-1, 1, (5, 6))]
    assert np.ptp(gaps) < 1e-10


@pytest.mark.parametrize("name", BY_HAND)
def test_the_coordinates_of_the_long_runs_are_exact_and_made_the_references(name):
    post = load(name, BY_HAND[name])
    assert jaxfit.check(post, points=2)
    assert all("by hand" in each.method for each in jaxfit.reference(post).values())
