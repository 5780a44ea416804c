"""Kernels inside `sample`: ours, BlackJAX's and a user's own."""

import signal
from dataclasses import dataclass

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxfit
from jaxfit._engine import config
from jaxfit.chains import chains
from jaxfit.kernels import HMC, NUTS, Info, Kernel, from_blackjax
from jaxfit.warmup import Sequence, TuneKernel, Windows
from tests.helpers import assert_mean, assert_moments, draws, load, passing, quietly, two_modes

SCALES = np.array([0.01, 30.0])
BARKER = from_blackjax(blackjax.barker, step_size=1.2)
GHMC = from_blackjax(blackjax.ghmc, alpha=0.3, delta=0.2)


def log_gamma(p, data):
    """Each x / scale is Gamma(3), with mean 3."""
    return jnp.sum(2 * jnp.log(p["x"]) - p["x"] / SCALES)


GAMMA = jaxfit.Posterior(jaxfit.Model({"x": jaxfit.Positive(2)}, log_gamma), None, "centered")


def assert_gamma(fit):
    for x in np.moveaxis(draws(fit, "x") / SCALES, -1, 0):
        assert_moments(x, 3, 3**0.5)


@pytest.mark.parametrize("adaptation", ["standard", "tuned"])
@pytest.mark.parametrize(
    ("kernel", "name", "target_accept"),
    [
        ("nuts", "nuts", 0.8),
        ("hmc", "hmc", 0.8),
        ("chees", "chees", 0.8),
        ("mams", "mams", 0.9),
        (GHMC, "ghmc", 0.8),
        (BARKER, "barker", np.nan),
    ],
)
def test_any_kernel_goes_with_any_adaptation(kernel, name, target_accept, adaptation, tmp_path):
    fit = passing(GAMMA, draws=4000, kernel=kernel, adaptation=adaptation)
    assert_gamma(fit)
    assert (fit.attrs["kernel"], fit.attrs["adaptation"]) == (name, adaptation)
    np.testing.assert_equal(fit.attrs["target_accept"], target_accept)
    assert fit.attrs["draw_gradients"] == fit["sample_stats"]["n_steps"].sum()
    assert ("energy" in fit["sample_stats"]) == (name in {"nuts", "hmc", "chees"})
    fit.to_netcdf(tmp_path / "fit.nc")
    assert jaxfit.diagnose(xr.load_datatree(tmp_path / "fit.nc")).ok


@pytest.mark.parametrize("kernel", ["chees", GHMC])
def test_any_kernel_gives_several_modes_their_weights(kernel):
    fit = passing(two_modes(), draws=2000, kernel=kernel)
    assert fit.attrs["kernel"] == getattr(kernel, "name", kernel)
    assert_mean(draws(fit, "x") > 0, 0.7)


def test_true_nuts_is_never_capped_and_auto_says_what_it_became():
    nuts, auto = (passing(load("efron_morris"), kernel=kernel) for kernel in ("nuts", "auto"))
    keys = "kernel", "depth_cap", "stride", "integrator"
    assert [nuts.attrs[key] for key in keys] == ["nuts", 10, 1, "leapfrog"]
    assert nuts["sample_stats"]["tree_depth"].mean() > 2
    assert (auto.attrs["kernel"], auto["sample_stats"]["tree_depth"].max()) == ("hmc", 1)
    assert nuts.attrs["bijector"] == auto.attrs["bijector"]
    assert jaxfit.centering(nuts).equals(jaxfit.centering(auto))


def test_hmc_has_one_length_and_reports_being_cut_short():
    assert np.ptp(passing(GAMMA, kernel="hmc")["sample_stats"]["n_steps"].values) == 0
    assert (quietly(GAMMA, kernel=HMC(steps=5))["sample_stats"]["n_steps"] == 5).all()
    with pytest.warns(jaxfit.SamplingWarning, match="cut off"):
        jaxfit.sample(GAMMA, kernel=HMC(length=1e4))


def test_a_blackjax_kernel_keeps_the_parameters_that_it_is_given():
    assert (quietly(GAMMA, kernel=BARKER)["sample_stats"]["step_size"] == 1.2).all()
    fit = quietly(GAMMA, kernel=from_blackjax(blackjax.mala), target_accept=0.5)
    assert 0.35 < fit["sample_stats"]["acceptance_rate"].mean() < 0.7


@pytest.mark.parametrize(
    "kernel",
    [
        from_blackjax(blackjax.slice_sampling, width=3.0),  # No gradient, and no acceptance rate.
        from_blackjax(blackjax.dhmc),  # A key in its state.
    ],
)
def test_blackjax_kernels_of_other_kinds(kernel):
    assert_gamma(passing(GAMMA, draws=4000, kernel=kernel))


def test_blackjaxs_own_nuts_is_judged_by_its_tree_depth_too():
    kernel = from_blackjax(blackjax.nuts, step_size=0.01, max_num_doublings=2)
    with pytest.warns(jaxfit.SamplingWarning, match="cut off"):
        jaxfit.sample(GAMMA, kernel=kernel)


def test_a_kernels_memory_is_carried_across_blocks_and_arrangements(monkeypatch):
    def x(**options):
        return draws(quietly(GAMMA, kernel=GHMC, **options), "x")

    first = x()
    np.testing.assert_array_equal(first, x(chain_method="sequential"))
    monkeypatch.setattr(chains, "_BLOCK_SECONDS", 1e-3)
    np.testing.assert_array_equal(first, x())


def test_ctrl_c_returns_the_draws_of_a_blackjax_kernel(monkeypatch):
    block = chains.Chains._block

    def interrupted(self, done, length, *args):
        if done > 1000:
            signal.default_int_handler(signal.SIGINT, None)
        return block(self, done, length, *args)[0], length * chains._BLOCK_SECONDS / 500

    monkeypatch.setattr(chains.Chains, "_block", interrupted)
    with pytest.warns(jaxfit.SamplingWarning, match="interrupted"):
        fit = jaxfit.sample(GAMMA, draws=20_000, kernel=BARKER)
    assert 1000 < fit["posterior"].sizes["draw"] <= 1500


SHIFT = 1.0


@dataclass(frozen=True)
class Counting(Kernel):
    """No sampler: it walks by a global, and reports its memory."""

    target_accept = None

    def init(self, key, state, density):
        return {"count": jnp.int32(0), "odd": False}

    def step(self, key, state, density, step_size):
        count = state.memory["count"] + 1 + 0 * jax.random.poisson(key, 1.0)
        x = state.position + SHIFT
        state = state.at(x, *density.value_and_grad(x))
        return state._replace(memory={"count": count, "odd": count % 2 == 1}), Info(n_steps=count)


def counted(kernel, **options):
    post = load("funnel", "centered")
    return quietly(post, 2, 0, 3, init=np.zeros(post.dim), kernel=kernel, **options)


@pytest.mark.parametrize("chain_method", ["auto", "vectorized"])
def test_a_users_kernel_gets_jaxs_keys_and_its_own_memory(chain_method):
    fit = counted(Counting(), chain_method=chain_method)
    assert fit["sample_stats"]["n_steps"].values.tolist() == [[1, 2, 3]] * 2
    assert not {"acceptance_rate", "step_size", "energy"} & set(fit["sample_stats"].data_vars)


def test_an_edited_kernel_never_gets_old_code(tmp_path, monkeypatch):
    """From this process's memory or from the disk, which here serves a bundled model."""
    monkeypatch.setattr(config, "executables", str(tmp_path))
    kept = []
    for shift in (0.5, 0.25):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        np.testing.assert_allclose(draws(counted(Counting()), "v")[0], shift * np.arange(1, 4))
        kept.append(set(tmp_path.iterdir()))
    assert kept[0] == kept[1]  # The loop of a user's kernel is never written there.


def broken(step, target_accept=None):
    return type("Broken", (Kernel,), {"step": step, "target_accept": target_accept})()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"kernel": "gibbs"}, "Unknown kernel 'gibbs'"),
        (lambda: {"kernel": blackjax.barker}, "from_blackjax makes one"),
        (lambda: {"kernel": NUTS}, "an instance of"),
        (lambda: {"kernel": HMC(steps=0)}, "steps must be"),
        (lambda: {"kernel": "chees", "chains": 2}, "chains must be .* at least 4"),
        (lambda: {"kernel": "mams", "warmup": 20}, "warmup must be .* at least 80"),
        (
            lambda: {
                "kernel": "mams",
                "adaptation": Sequence(Windows(), TuneKernel(), shares=(1, 0)),
            },
            "needs 10 iterations",
        ),
        (lambda: {"kernel": BARKER, "target_accept": 0.6}, "does not apply to barker"),
        (lambda: {"kernel": from_blackjax(blackjax.barker, stepsize=1)}, "argument 'stepsize'"),
        (lambda: {"kernel": from_blackjax(blackjax.hmc)}, "num_integration_steps"),
        (lambda: {"kernel": from_blackjax(blackjax.mala(jnp.sum, 1.0))}, "Pass it uncalled"),
        (lambda: {"kernel": from_blackjax(blackjax.elliptical_slice)}, "takes a log likelihood"),
        (lambda: {"kernel": from_blackjax(blackjax.orbital_hmc, period=4)}, "must have a position"),
        (lambda: {"kernel": from_blackjax(blackjax.mclmc, L=1.0)}, "no acceptance_rate"),
        (lambda: {"kernel": broken(lambda _, key, state, *rest: state)}, "a State and an Info"),
        (
            lambda: {"kernel": broken(lambda _, k, s, *rest: (s._replace(position=0.0), Info()))},
            "must keep the state's shapes",
        ),
    ],
)
def test_a_bad_kernel_is_refused_with_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.sample(GAMMA, **options())


def test_a_kernel_can_warm_up_by_itself_in_the_posteriors_own_coordinates():
    fit = passing(GAMMA, draws=4000, kernel=GHMC, adaptation=TuneKernel())
    assert fit.attrs["warmup_gradients"] == 4 * 1000
    assert_gamma(fit)
