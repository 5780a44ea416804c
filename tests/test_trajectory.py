import jax.numpy as jnp
import numpy as np
import pytest

import jaxfit
from jaxfit.warmup import Stage
from jaxfit.warmup.lengths import Lengths
from tests.helpers import assert_moments, draws, load, long_fit, passing


def test_an_easy_posterior_takes_a_fixed_length_and_its_draws_are_nearly_independent():
    fit = long_fit("efron_morris")
    assert fit.attrs["depth_cap"] == 1 < fit.attrs["stride"]
    assert (fit["sample_stats"]["n_steps"] == fit.attrs["stride"]).mean() > 0.99  # Or refined.
    assert jaxfit.diagnose(fit).ess > 0.75 * 40_000


def test_a_fixed_length_obeys_the_target_acceptance():
    fit = passing(load("efron_morris"), target_accept=0.995)
    assert fit["sample_stats"]["acceptance_rate"].mean() > 0.99


@pytest.mark.parametrize("max_depth", [1, 2, 3])
def test_a_fixed_length_is_no_longer_than_the_deepest_tree(max_depth):
    assert 1 <= max(Lengths().fixed_step_sizes(max_depth)) < 2**max_depth


def test_a_fixed_length_of_exactly_half_a_turn_still_explores():
    """Each of three steps turns this narrow normal by 60 degrees, which only flips the sign."""
    size = Lengths().fixed_step_sizes(10)[3]
    precision = 1 / (2 * np.tan(size / 2) * np.sin(size))
    model = jaxfit.Model({"x": jaxfit.Real()}, lambda p, _: -precision * jnp.square(p["x"]) / 2)
    post = jaxfit.Posterior(model, None, "centered")

    class ThreeLeapfrogs(Stage):
        def __call__(self, chains, iterations):
            return Lengths().fixed(chains, 3)

    x = draws(passing(post, draws=20_000, adaptation=ThreeLeapfrogs()), "x")
    assert_moments(x, 0, precision**-0.5)
    assert np.ptp(x.std(1)) < 0.2 * precision**-0.5
