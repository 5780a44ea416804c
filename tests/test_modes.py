"""Modes that a `guess` reaches: their weights, and the verdict on them."""

import functools
import json

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import jaxfit
from benchmarks.reliability import guessed
from benchmarks.reliability.guessed import GUESSED, Mode, mixture
from jaxfit._engine.rows import Rows
from jaxfit.core.target import Target
from jaxfit.modes.mixture import Mixture, freedom
from jaxfit.modes.search import Search
from tests.helpers import RESEED, assert_mean, passing, quietly, run_python, two_modes


def search(post):
    target = post.target
    find = Search(target, Rows(Target.value_and_grad, target, width=target.dim, most=128))
    with np.errstate(all="ignore"):
        return find(np.random.default_rng(RESEED), np.empty((0, target.dim)))


@functools.cache
def good_fit():
    return passing(two_modes())


def problems(fit):
    return {problem.kind: problem.reason for problem in jaxfit.diagnose(fit).problems}


@pytest.mark.parametrize(
    "name", ["normal_64", "cusp_24", "flat_top_6", "funnel_30", "one_apart_20"]
)
def test_the_search_keeps_a_heavy_mode_however_low_and_whatever_its_shape(name):
    post, event, _ = GUESSED[name]()
    found = search(post)
    assert set(event({"x": found.places[found.mass > 1e-3]})) == {False, True}


def test_the_search_drops_a_light_mode_however_high():
    post, event, _ = mixture(20, [Mode(1, 2, 0.5), Mode(1e-8, -2, 0.01)])
    assert event({"x": search(post).places}).tolist() == [True]


def test_evenly_spaced_modes_do_not_hide_the_dips_between_them():
    post, *_ = mixture(2, [Mode(1, 6 * k, 0.1) for k in range(12)])
    assert len(search(post).places) == 12


def test_a_funnel_is_one_mode_and_is_found_outside_its_neck():
    found = search(mixture(30, [Mode(1, 0, 1, guessed.funnel)])[0])
    log_mass = found.peaks.log_mass[0] + 15 * np.log(2 * np.pi)
    assert -5 < log_mass < 1  # It is 0. At the peak it looks like -67, and -10 would be dropped.
    assert len(found.mode) == 1


def test_unlike_modes_keep_their_weights_in_many_dimensions_and_any_units():
    modes = [Mode(0.6, 8, 0.5, guessed.logistic), Mode(0.1, 0, 0.02), Mode(0.3, -8, 0.1)]
    post, event, exact = mixture(32, modes, unit=np.geomspace(1e-6, 1e6, 32))
    fit = passing(post)
    assert_mean(event(fit["posterior"]), exact)
    assert_mean(fit["posterior"]["x"].values[..., 0] < -4e-6, 0.3)


def test_modes_keep_their_weights_in_float32():
    code = f"""
        import jaxfit
        from benchmarks.reliability.guessed import GUESSED
        post, event, _ = GUESSED["light_48"]()
        print(event(jaxfit.sample(post, seed={RESEED})["posterior"]).astype(int).tolist())
    """
    assert_mean(json.loads(run_python(code, JAX_ENABLE_X64="0")), 0.05)


def test_a_mixtures_density_survives_where_float32_underflows():
    dim, widths = 64, np.array([1e-4, 1e3])
    mean, scale = np.outer([0, 1e4], np.ones(dim)), np.multiply.outer(widths**2, np.eye(dim))
    single = Mixture(
        *(jnp.asarray(v, "float32") for v in Mixture.build([1, 1], mean, scale, [0, 1]))
    )
    x = np.outer([1e-4, 1e-2, 9e3, 1e6], np.ones(dim))
    laws = map(functools.partial(stats.multivariate_t, df=freedom(dim)), mean, scale)
    exact = np.array([law.logpdf(x) for law in laws]).T
    share, log = np.array([single.density(row) for row in x.astype("float32")], object).T
    np.testing.assert_allclose(np.stack(share)[:, :2], special.softmax(exact, 1), atol=1e-5)
    np.testing.assert_allclose(
        np.diff(log.astype(float)), np.diff(special.logsumexp(exact, 1)), 1e-5
    )


def test_a_mode_that_the_chains_neglect_fails_the_verdict_even_after_saving(tmp_path):
    fit = good_fit().copy(deep=True)
    x = fit["posterior"]["x"].values
    x[:] = np.random.default_rng(RESEED).normal(5, 1, x.shape)
    del fit["sample_stats"]["mode"]  # As when every draw is in the first mode.
    fit.to_netcdf(tmp_path / "fit")
    assert "x near -5 holds about" in problems(xr.load_datatree(tmp_path / "fit"))["mode_missed"]
    del fit.attrs["modes"]
    assert "mode_missed" not in problems(fit)


def test_a_weight_that_rests_on_a_few_visits_fails_the_verdict():
    fit = good_fit().copy(deep=True)
    x, mode = fit["posterior"]["x"].values, fit["sample_stats"]["mode"].values
    order = np.argsort(mode, kind="stable")
    x[:], mode[:] = np.take_along_axis(x, order, 1), np.take_along_axis(mode, order, 1)
    del fit.attrs["modes"]
    assert "too rare" in problems(fit)["mode_jumps"]


def test_modes_beyond_max_modes_fail_the_verdict():
    assert "x near -5" in problems(quietly(two_modes(), max_modes=1))["modes_left_out"]
