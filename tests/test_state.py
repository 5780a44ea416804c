"""Nothing that an earlier fit or an earlier edit left behind changes an answer."""

import copy
import os
import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from jax.scipy.stats import norm

import jaxfit
from jaxfit import Model, Posterior, Real
from jaxfit._engine.config import with_single_kernel_loops
from jaxfit._engine.process import serial_blas
from tests.helpers import assert_mean, draws, load, quietly, run_python

SETTINGS = {"centre": 0.0}
CENTRES = np.zeros(2)


@pytest.fixture(autouse=True)
def restore():
    yield
    SETTINGS["centre"] = CENTRES[:] = 0.0


def plain(x):
    return norm.logpdf(x, SETTINGS["centre"])


def step(total, x):
    return total + plain(x), None


jitted = jax.jit(lambda x: norm.logpdf(x, jnp.mean(CENTRES)))
custom = jax.custom_jvp(plain)
custom.defjvp(lambda x, dx: (plain(*x), (SETTINGS["centre"] - x[0]) * dx[0]))

READERS = {
    "a global": plain,
    "an array": lambda x: norm.logpdf(x, jnp.mean(CENTRES)),
    "inside jit": jitted,
    "inside scan": lambda x: jax.lax.scan(step, 0.0, x[None])[0],
    "inside checkpoint": jax.checkpoint(plain),
    "a custom derivative": custom,
}


def log_prior(p, data):
    return plain(p["mu"])


def log_likelihood(p, data):
    return norm.logpdf(data["y"], p["mu"])


MODEL = Model({"mu": Real()}, log_prior, log_likelihood)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_each_posterior_keeps_the_functions_of_the_moment_it_was_built(read):
    model, posts = Model({"mu": Real()}, lambda p, data: read(p["mu"])), {}
    for centre in (0.0, 20.0, 20.0 + 1e-9):
        SETTINGS["centre"] = CENTRES[:] = centre
        posts[centre] = Posterior(model)
    SETTINGS["centre"] = CENTRES[:] = -5.0
    for centre, post in posts.items():
        value, gradient = jax.value_and_grad(post.logdensity)(np.zeros(1))
        np.testing.assert_allclose([value, *gradient], [norm.logpdf(centre), centre], rtol=1e-13)


def test_a_changed_model_is_sampled_anew_and_an_unchanged_one_compiles_nothing(caplog):
    model = Model(
        {"mu": Real()},
        log_prior,
        log_likelihood,
        derived=lambda p, data: {"offset": p["mu"] - SETTINGS["centre"]},
    )

    def check(centre):
        SETTINGS["centre"] = centre
        fit = quietly(Posterior(model, {"y": np.zeros(3)}))
        assert_mean(draws(fit, "mu"), centre / 4)
        np.testing.assert_allclose(draws(fit, "offset"), draws(fit, "mu") - centre)

    check(0.0)
    check(20.0)
    with jax.log_compiles():
        check(0.0)
        check(20.0)
    assert "Compiling" not in caplog.text


def test_a_bijector_is_read_afresh_too():
    shifted = jaxfit.NonCentered("mu", loc=lambda p, data: SETTINGS["centre"])
    for SETTINGS["centre"] in (0.0, 3.0):
        post = load("eight_schools", "centered").with_parametrization(shifted)
        assert post.constrain(np.zeros(10))["mu"] == SETTINGS["centre"]


EDITS = {
    "an element": lambda post: post.data["y"].__setitem__(0, 4),
    "a view": lambda post: post.data["y"][1:].__setitem__(0, 4),
    "in place": lambda post: post.data["y"].__iadd__(1),
    "a key": lambda post: post.data.__setitem__("y", np.ones(3)),
    "update": lambda post: post.data.update(y=np.ones(3)),
    "nested": lambda post: post.data["more"]["z"].__setitem__(0, 4),
    "all": lambda post: setattr(post, "data", {}),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_the_data_cannot_be_edited(edit):
    post = Posterior(MODEL, {"y": np.zeros(3), "more": {"z": np.zeros(2)}})
    with pytest.raises(ValueError, match="with_data"):
        edit(post)
    assert not any(leaf.any() for leaf in jax.tree.leaves(post.data))


def test_the_data_is_otherwise_an_ordinary_dict_of_arrays():
    post = Posterior(MODEL, {"y": np.arange(3.0)})
    for own in (post.data["y"].copy(), post.data["y"] + 0, copy.deepcopy(post.data)["y"]):
        own[0] = 5
        own += 1
        assert own.tolist() == [6, 2, 3]
    assert jax.jit(lambda data: data["y"].sum())(post.data) == 3
    assert pd.DataFrame(post.data)["y"].sum() == 3
    assert pickle.loads(pickle.dumps(post)).logdensity([1.0]) == post.logdensity([1.0])


def test_data_is_validated_once():
    def validate(data):
        data["y"] = np.asarray(data["y"]) - 1
        return data

    given = {"y": [1.0, 2.0], "z": [0.0]}
    post = Posterior(Model({"mu": Real()}, log_prior, log_likelihood, validate=validate), given)
    for other in (post, post.with_data(z=[1.0]), post.with_parametrization("centered")):
        assert other.data["y"].tolist() == [0, 1]
    assert given["y"] == [1, 2]


def test_users_functions_get_jaxs_own_keys():
    model = Model(
        {"mu": Real()},
        log_prior,
        predict=lambda p, data, key: {"count": jax.random.poisson(key, 3.0)},
        guess=lambda key, data: {"mu": jax.random.poisson(key, 1.0) - 1.0},
    )
    assert_mean(jaxfit.predict(quietly(Posterior(model)))["count"], 3)


def test_precision_may_change_between_fits():
    old = Posterior(MODEL, {"y": [2.0]})
    assert draws(quietly(old), "mu").dtype == np.float64
    with jax.enable_x64(False):
        for post in (old, Posterior(MODEL, {"y": [2.0]})):
            mu = draws(quietly(post), "mu")
            assert mu.dtype == post.logdensity([0.0]).dtype == np.float32
            assert_mean(mu, 1)
    assert draws(quietly(old), "mu").dtype == np.float64


def blas_threads():
    """Without the libraries' order, which threadpoolctl takes from a set."""
    libraries = threadpoolctl.threadpool_info()
    return {each["num_threads"] for each in libraries if each["user_api"] == "blas"}


def test_overlapping_fits_restore_blas():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), serial_blas(), serial_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_blas_is_restored_by_another_thread_than_the_one_that_limited_it():
    before, first = blas_threads(), serial_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with serial_blas():
            other.submit(first.__exit__, None, None, None).result()
        assert blas_threads() == before


def test_fits_on_threads_are_those_of_one_thread():
    post, fits = load("line_normal"), {}
    alone = [draws(quietly(post, seed=seed), "theta") for seed in range(4)]

    def fit(seed):
        fits[seed] = draws(jaxfit.sample(post, seed=seed), "theta")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxfit.SamplingWarning)
        before = blas_threads(), list(warnings.filters)
        threads = [threading.Thread(target=fit, args=(seed,)) for seed in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (blas_threads(), warnings.filters) == before
    np.testing.assert_array_equal([fits[seed] for seed in range(4)], alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_child_forked_after_a_fit_gets_an_error_and_one_before_it_works():
    out = run_python("""
        import os, jaxfit

        def in_a_child(job):
            if not (pid := os.fork()):
                try:
                    print(job(), flush=True)
                except RuntimeError as error:
                    print("spawn" in str(error), flush=True)
                os._exit(0)
            os.waitpid(pid, 0)

        in_a_child(lambda: jaxfit.load("funnel").dim)
        fit = jaxfit.sample(post := jaxfit.load("line_normal", "angle"))
        jaxfit.diagnose(fit)
        for job in (lambda: jaxfit.sample(post), lambda: jaxfit.predict(fit), post.with_data):
            in_a_child(job)
        in_a_child(lambda: len(jaxfit.diagnose(fit).table))
    """)
    assert out.split() == ["10", "True", "True", "True", "2"]


def test_xla_flags_may_name_a_file_or_quote_a_value(tmp_path):
    (tmp_path / "flags").write_text("--xla_force_host_platform_device_count=3")
    code = "import jaxfit, jax; print(jax.device_count())"
    assert run_python(code, XLA_FLAGS=str(tmp_path / "flags")).strip() == "3"
    merged = with_single_kernel_loops('--xla_backend_extra_options="b=2"')
    assert merged.endswith('="xla_cpu_small_while_loop_byte_threshold=1000000,b=2"')
