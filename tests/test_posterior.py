import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxfit
from jaxfit._engine.config import with_single_kernel_loops
from jaxfit._engine.jaxpr import dependencies, drop_terms, hoist
from jaxfit.models import hierarchical_binomial
from tests.helpers import assert_moments, load, run_python


def with_row_7(value, fill):
    return [*[fill] * 7, value, *[fill] * 7]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("line_normal", {"y": with_row_7(np.nan, 1.0)}, "y must not be missing.*row 7"),
        ("line_normal", {"x": with_row_7(np.inf, 1.0)}, "x must be finite.*row 7"),
        ("line_normal", {"x": with_row_7("n/a", 1.0)}, "x must be a number.*row 7"),
        ("line_normal", {"x": with_row_7(None, 1.0)}, "x must be a number.*row 7"),
        ("line_normal", {"x": np.ma.masked_equal(with_row_7(9, 1), 9)}, "x must not be.*row 7"),
        ("line_normal", {"y_err": with_row_7(0, 0.2)}, "y_err must be positive.*row 7"),
        ("line_normal", {"y": [1.0, 2.0]}, "x has 15, y has 2"),
        ("line_normal", {"x": [], "y": [], "y_err": []}, "x has no rows"),
        ("line_normal", {"x": np.ones((15, 2))}, "x must be one-dimensional"),
        ("line_normal", {"z": [1.0]}, "Unknown data key 'z'"),
        ("efron_morris", {"successes": with_row_7(46, 1), "trials": 45}, "not exceed.*row 7"),
        ("efron_morris", {"successes": with_row_7(0.5, 1), "trials": 45}, "whole number.*row 7"),
        ("efron_morris", {"successes": 0, "trials": with_row_7(-1, 1)}, "trials must.*row 7"),
    ],
)
def test_bad_data_names_the_argument_and_the_row(name, data, message):
    with pytest.raises(ValueError, match=message):
        load(name, "centered").with_data(**data)


@pytest.mark.parametrize(
    ("params", "log_prior", "data", "message"),
    [
        ({"x": jaxfit.Real(3)}, lambda p, d: p["x"], None, "must return a scalar"),
        ({"x": jaxfit.Real()}, lambda p, d: p["y"], None, "reads 'y'"),
        ({"x": jaxfit.Real(3)}, lambda p, d: p["x"] @ d["y"], {"y": [1, 2]}, "cannot be traced"),
        ({"x": jaxfit.Real()}, lambda p, d: 0.0, {"y": [1, np.nan]}, "y must not.*row 1"),
        ({"x": jaxfit.Real}, lambda p, d: 0.0, None, "needs a support"),
        ({"chain": jaxfit.Real()}, lambda p, d: 0.0, None, "cannot name a parameter"),
        ({}, lambda p, d: 0.0, None, "at least one parameter"),
    ],
)
def test_a_bad_model_is_refused(params, log_prior, data, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.Posterior(jaxfit.Model(params, log_prior), data)


def test_lists_arrays_and_columns_give_one_posterior():
    x, values = np.linspace(-1, 1, 5), []
    for kind in (list, np.array, jnp.array, lambda v: pd.Series(v, index=[7, 8, 9], dtype="Int64")):
        post = hierarchical_binomial(kind([1, 0, 5]), kind([5, 0, 5]), parametrization="centered")
        values.append(float(post.logdensity(x)))
    assert np.isfinite(values[0])
    assert len(set(values)) == 1


def test_other_data_keeps_the_priors_and_may_change_the_size():
    post = load("eight_schools", "noncentered").with_data(effect=[1, 2, 3], se=[1, 1, 1])
    assert (post.dim, post.parametrization) == (5, "noncentered")
    assert post.data["priors"]["sigma"].written() == ["half_cauchy", 5]


def test_the_callers_arrays_are_copied():
    y = np.ones(15)
    post = load("line_normal", "angle").with_data(y=y)
    before = post.logdensity(np.zeros(2))
    y[:] = 2
    assert post.logdensity(np.zeros(2)) == before


def test_a_wrong_length_is_refused():
    with pytest.raises(ValueError, match="length 20"):
        load("efron_morris", "centered").logdensity(np.zeros(19))


def test_logdensity_works_under_every_transformation():
    post = load("efron_morris")
    xs = np.random.default_rng(0).normal(size=(3, post.dim))
    expected = [post.logdensity(x) for x in xs]
    np.testing.assert_allclose(jax.jit(jax.vmap(post.logdensity))(xs), expected)
    np.testing.assert_allclose(jax.pmap(post.logdensity)(xs[:1]), expected[:1])
    step = 1e-6 * xs[1]
    slope = (post.logdensity(xs[0] + step) - post.logdensity(xs[0] - step)) / 2
    np.testing.assert_allclose(jax.grad(post.logdensity)(xs[0]) @ step, slope, rtol=1e-6)


def assert_efron_morris(post, xs):
    assert_moments(np.asarray(jax.vmap(post.constrain)(xs)["sigma"])[None], 0.16845, 0.11352)


def test_an_adapted_posterior_runs_in_a_users_blackjax_loop():
    import blackjax

    post = jaxfit.adapt(load("efron_morris"))
    nuts = blackjax.nuts(post.logdensity, 0.5, jnp.ones(post.dim))
    _, xs = blackjax.util.run_inference_algorithm(
        jax.random.key(0), nuts, 4000, initial_position=jnp.zeros(post.dim),
        transform=lambda state, info: state.position,
    )  # fmt: skip
    assert_efron_morris(post, xs)


def test_logdensity_runs_in_numpyro():
    from numpyro.infer import MCMC, NUTS

    post = load("efron_morris", "noncentered")
    kernel = NUTS(potential_fn=lambda x: -post.logdensity(x))
    mcmc = MCMC(kernel, num_warmup=500, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=jnp.zeros(post.dim))
    assert_efron_morris(post, mcmc.get_samples())


def test_importing_is_light_and_starts_no_backend():
    out = run_python("""
        import sys, jaxfit, jax
        jax.config.update("jax_num_cpu_devices", 3)  # Refused once a backend has started.
        heavy = {"pandas", "matplotlib", "xarray", "arviz_stats", "optax", "scipy.special"}
        heavy &= set(sys.modules)
        print(jax.device_count(), jax.numpy.ones(1).dtype, heavy)
    """)
    assert out.split() == ["3", "float64", "set()"]


def test_the_users_xla_flags_win():
    own = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=5"
    assert with_single_kernel_loops(own) == own
    merged = with_single_kernel_loops("--a=1 --xla_backend_extra_options=b=2")
    assert merged == f"--a=1 {own[:-1]}1000000,b=2"


def test_hoisting_leaves_constant_work_outside():
    counts = np.arange(3.0)
    hoisted = hoist(lambda x: jnp.sum(x * jax.scipy.special.gammaln(counts + 2)), counts)
    assert "lgamma" not in str(jax.make_jaxpr(hoisted)(counts))
    assert hoisted(np.ones(3)) == pytest.approx(np.log(1 * 2 * 6))


def test_terms_are_dropped_and_dependencies_followed():
    def total(v):
        return jnp.sum(-((v["b"] - v["a"]) ** 2) / 2 - jnp.log(v["s"])) - v["a"] ** 2

    values = {"a": jnp.array(3.0), "b": jnp.ones(2), "s": jnp.array(np.e), "unused": jnp.ones(1)}
    assert drop_terms(total, values, ["b"]) == pytest.approx(-11)
    assert dependencies(total, values) == {"a", "b", "s"}
