"""Few groups, narrow regions, and the divergences that those would cause."""

import jax.numpy as jnp
import numpy as np
import pytest
from arviz_base import from_dict
from jax.scipy.stats import norm

import jaxfit
from benchmarks.reliability.small import SMALL
from jaxfit import Interval, Model, Positive, Posterior, Real
from jaxfit.diagnostics import screen
from jaxfit.diagnostics.divergences import Site, site
from jaxfit.kernels import NUTS, Leapfrog
from jaxfit.warmup import Stage
from tests.helpers import RESEED, assert_mean, draws, quietly
from tests.test_invariance import CHANCE, p_value, transitions


@pytest.mark.parametrize("name", ["normal_5_unequal", "binomial_4_rare", "meta_regression_5"])
def test_a_small_hierarchy_passes_and_has_the_right_tails(name):
    post = SMALL[name]()
    fits = [quietly(post, seed=seed) for seed in range(20)]
    assert sum(not screen(fit).ok for fit in fits) <= 1
    assert sum(fit["sample_stats"]["diverging"].any().item() for fit in fits) <= 1
    sigma, exact = np.concatenate([draws(fit, "sigma") for fit in fits]), jaxfit.reference(post)
    for share in 0.01, 0.5, 0.99:
        assert_mean(sigma < exact["sigma"].quantile(share), share)


def test_a_bounded_coefficient_follows_the_scales_and_a_correlation_is_one_of_them():
    params = {"b": Interval(-9, 9), "rho": Interval(-1, 1), "s": Positive()}
    model = Model(params, lambda p, _: norm.logpdf(p["b"], p["rho"], p["s"]) - p["s"])
    assert "Rescale('b' | rho, s)" in repr(Posterior(model).bijector)


def test_a_bounded_parameter_is_taken_for_a_scale_where_there_is_no_other():
    params = {"b": Real(), "log_s": Interval(-9, 9)}
    model = Model(params, lambda p, _: -((p["b"] * jnp.exp(-p["log_s"])) ** 4))
    assert "Rescale('b' | log_s)" in repr(Posterior(model).bijector)


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.parametrize(("depth_cap", "leapfrogs"), [(3, 1), (1, 2)])
def test_refined_steps_leave_exact_draws_exact(depth_cap, leapfrogs, jumps):
    def run(halvings):
        integrator = Leapfrog(True, leapfrogs)
        kernel = NUTS(3, depth_cap=depth_cap, integrator=integrator, halvings=halvings)
        return transitions(kernel, jumps, step_size=1.4)[1]

    whole, refined = run(0), run(3)
    assert p_value(refined.draws) > CHANCE
    assert refined.stats["n_steps"].mean() > whole.stats["n_steps"].mean()
    assert refined.stats["acceptance_rate"].mean() > whole.stats["acceptance_rate"].mean()


@pytest.mark.parametrize(("width", "diverges"), [(0.05, False), (1e-4, True)])
def test_only_a_step_that_fails_after_all_its_halvings_diverges(width, diverges):
    """Below zero this normal is narrower, and a whole step is too long for it."""

    class WholeSteps(Stage):
        def __call__(self, chains, iterations):
            return chains.moved_to(np.ones((4, 1))).with_step_size(0.5)

    def log_prior(p, data):
        return -(jnp.where(p["x"] < 0, p["x"] / width, p["x"]) ** 2) / 2

    post = Posterior(Model({"x": Real()}, log_prior), None, "centered")
    kernel = NUTS(halvings=4)
    fit = quietly(post, draws=5000, kernel=kernel, adaptation=WholeSteps())
    assert fit["sample_stats"]["diverging"].any() == diverges
    assert_mean(draws(fit, "x") > 1, 2 * norm.sf(1.0) / (1 + width))


def test_thinning_does_not_depend_on_the_number_of_draws():
    short, long = (quietly(jaxfit.load("line_student_t"), draws=n) for n in (1000, 8000))
    assert short.attrs["thin"] == long.attrs["thin"] > 1
    np.testing.assert_array_equal(draws(short, "nu"), draws(long, "nu")[:, :1000])


def normal_fit(rng, choose):
    """Independent draws, of which `choose` picks the divergent ones by the order of x[b]."""
    x, diverging = rng.normal(size=(4, 1000, 3)), np.zeros((4, 1000), bool)
    diverging.flat[choose(np.argsort(x[..., 1], axis=None))] = True
    posterior = {"fixed": np.stack([x[..., 0] * 0, rng.normal(size=(4, 1000))], -1), "x": x}
    groups = {"posterior": posterior, "sample_stats": {"diverging": diverging}}
    return from_dict(groups, dims={"x": ["site"]}, coords={"site": ["a", "b", "c"]}), diverging


@pytest.mark.parametrize(("ranks", "end"), [([3, 40, 150], "small"), ([-2, -20], "large")])
def test_a_few_divergences_at_one_end_fail_the_verdict(ranks, end):
    fit, diverging = normal_fit(np.random.default_rng(RESEED), lambda order: order[ranks])
    assert site(fit, diverging) == Site("x", "x[b]", end)
    for judge in jaxfit.diagnose, screen:
        (problem,) = judge(fit).problems
        assert f"x[b] is {end}" in problem.reason


@pytest.mark.parametrize("count", [0, 1, 2, 4, 400, 4000])
def test_scattered_divergences_have_no_site_and_fail_only_by_their_share(count):
    rng = np.random.default_rng(RESEED)
    fits = [normal_fit(rng, lambda order: rng.permutation(order)[:count]) for _ in range(40)]
    scattered = [fit for fit, diverging in fits if site(fit, diverging) is None]
    assert len(scattered) >= 33  # Each has a chance of up to 3% to seem gathered.
    assert screen(scattered[0]).ok == (count <= 4)
