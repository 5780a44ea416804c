import json
import signal
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.scipy.stats import norm
from scipy import stats

import jaxfit
from jaxfit._engine import keys
from jaxfit.chains import chains
from tests.helpers import (
    assert_mean,
    assert_moments,
    draws,
    efficiency,
    load,
    passing,
    quietly,
    run_python,
)


def density(log_prior, form="centered", **params):
    return jaxfit.Posterior(jaxfit.Model(params, lambda p, data: log_prior(p)), None, form)


VECTOR = density(lambda p: norm.logpdf(p["x"]).sum(), x=jaxfit.Real(3))


def test_axes_are_chain_then_draw():
    with pytest.warns(jaxfit.SamplingWarning, match="too few"):
        fit = jaxfit.sample(VECTOR, chains=3, warmup=50, draws=7)
    assert dict(fit["posterior"]["x"].sizes) == {"chain": 3, "draw": 7, "x_dim_0": 3}
    assert {v.dims for v in fit["sample_stats"].data_vars.values()} == {("chain", "draw")}
    lp = norm.logpdf(draws(fit, "x")).sum(-1)
    np.testing.assert_allclose(fit["sample_stats"]["lp"], lp)


def test_the_result_holds_everything_and_survives_netcdf(tmp_path):
    post = load("efron_morris")
    fit = passing(post)
    assert set(fit.children) >= {"posterior", "sample_stats", "log_likelihood", "observed_data"}
    assert fit.attrs["draw_gradients"] == fit["sample_stats"]["n_steps"].sum()
    assert min(fit.attrs[f"{phase}_time"] for phase in ("compile", "warmup", "draw")) > 0
    assert (fit.attrs["format_version"], fit.attrs["parametrization"]) == (1, "auto")
    assert json.loads(fit.attrs["parameters"]) == ["mu", "sigma", "alpha"]
    rate = jax.nn.sigmoid(draws(fit, "alpha")[2, 5])
    expected = stats.binom.logpmf(fit["observed_data"]["successes"], 45, rate)
    np.testing.assert_allclose(fit["log_likelihood"]["successes"][2, 5], expected)

    fit.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as back:
        xr.testing.assert_identical(back, fit)
        assert jaxfit.diagnose(back).ok
        assert jaxfit.centering(back).equals(jaxfit.centering(fit))


def test_draws_depend_on_the_seed_and_on_nothing_else(capfd, monkeypatch):
    def sigma(**options):
        return draws(quietly(load("efron_morris"), **options), "sigma")

    first = sigma(seed=1)
    assert len({chain[0] for chain in first}) == 4
    assert not np.array_equal(first, sigma(seed=2))
    assert np.array_equal(sigma(seed=jax.random.key(1)), sigma(seed=jax.random.PRNGKey(1)))
    assert np.array_equal(first, sigma(seed=1, chain_method="sequential"))
    assert np.array_equal(first, sigma(seed=1, draws=1500)[:, :1000])
    assert capfd.readouterr() == ("", "")
    monkeypatch.setattr(chains, "_BLOCK_SECONDS", 1e-3)
    assert np.array_equal(first, sigma(seed=1, progress=True))
    out, err = capfd.readouterr()
    assert (out, " divergences" in err) == ("", True)


@pytest.mark.parametrize("form", ["noncentered", "auto"])
def test_a_second_call_traces_and_compiles_nothing(form, caplog):
    traces = []

    def log_prior(p, data):
        traces.append(1)
        return norm.logpdf(p["mu"]) + norm.logpdf(p["a"], p["mu"], 1.0).sum()

    model = jaxfit.Model(
        {"mu": jaxfit.Real(), "a": jaxfit.Real(3)},
        log_prior,
        lambda p, data: norm.logpdf(data["y"], p["a"]),
    )
    post = jaxfit.Posterior(model, {"y": [1.0, 2.0, 3.0]}, form)
    quietly(post)
    assert traces
    traces.clear()
    with jax.log_compiles():
        quietly(post, seed=1, warmup=700, draws=5000, target_accept=0.95)
        assert not traces
        assert not caplog.records
        fit = quietly(post.with_data(y=[-4.0, -5.0, -6.0]))
    assert "Compiling" not in caplog.text
    assert_mean(draws(fit, "mu"), -3)


def test_vectorized_chains():
    fit = passing(load("eight_schools"), chains=6, chain_method="vectorized")
    assert fit.attrs["chain_method"] == "vectorized"
    assert_moments(draws(fit, "mu"), 4.39682, 3.31770)


def test_five_chains_on_two_devices():
    out = run_python(
        """
        import jaxfit
        fit = jaxfit.sample(jaxfit.load("line_normal"), chains=5, chain_method="parallel")
        theta = fit["posterior"]["theta"].values
        print(len(theta), len(set(theta[:, -1])), jaxfit.diagnose(fit).ok, theta.mean().round(2))
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
    )
    assert out.split() == ["5", "5", "True", "0.65"]


def test_an_early_array_and_explicit_float32_still_use_every_core():
    out = run_python(
        """
        import jax.numpy as jnp
        jnp.ones(3)
        import jaxfit
        from jaxfit._engine.process import cores
        fit = jaxfit.sample(jaxfit.load("line_normal"))
        parallel = fit.attrs["chain_method"] == "parallel"
        print(parallel == (cores() > 1), fit["posterior"]["theta"].dtype, jaxfit.diagnose(fit).ok)
        """,
        JAX_ENABLE_X64="0",
    )
    assert out.split() == ["True", "float32", "True"]


def test_a_density_that_calls_lapack():
    covariance = np.array([[4.0, 1.0], [1.0, 1.0]])
    post = density(lambda p: -p["x"] @ jnp.linalg.solve(covariance, p["x"]) / 2, x=jaxfit.Real(2))
    assert_moments(draws(passing(post), "x")[..., 0], 0, 2)


@pytest.mark.parametrize(("metric", "dim"), [("dense", 40), ("low_rank", 40), ("low_rank", 150)])
def test_a_richer_metric_removes_a_strong_correlation(metric, dim):
    def log_prior(p):
        x = p["x"]
        return norm.logpdf(x - x.mean()).sum() + norm.logpdf(x.mean(), 0, 30)

    post = density(log_prior, x=jaxfit.Real(dim))
    fit = passing(post, metric=metric)
    assert efficiency(fit) > 4 * efficiency(quietly(post, metric="diag"))
    assert_moments(draws(fit, "x").mean(-1), 0, 30)


def test_tree_depth_and_target_acceptance_are_obeyed():
    post = load("efron_morris", "noncentered")
    with pytest.warns(jaxfit.SamplingWarning, match="maximum tree depth"):
        shallow = jaxfit.sample(post, max_depth=2)
    assert shallow["sample_stats"]["n_steps"].max() == 3
    careful = [quietly(post, target_accept=0.98, seed=seed) for seed in range(8)]
    assert np.mean([fit["sample_stats"]["acceptance_rate"] for fit in careful]) > 0.97


def test_chains_start_apart_or_where_asked():
    def first(init, chains=4):
        flat = density(lambda p: -(p["x"] ** 2) / 2e4, x=jaxfit.Real())
        return draws(quietly(flat, chains, warmup=0, draws=1, init=init, max_depth=1), "x")[:, 0]

    assert np.ptp(first(None, 32)) > 2
    for init in ({"x": [0, 10, 20, 30]}, [[0], [10], [20], [30]]):
        np.testing.assert_allclose(first(init), [0, 10, 20, 30], atol=0.5)


@pytest.mark.parametrize("form", ["noncentered", "auto"])
@pytest.mark.parametrize("rest", [{}, {"mu": 0.0, "alpha": np.linspace(-1, 1, 18)}])
def test_warm_up_recovers_from_a_tiny_sigma(form, rest):
    for seed in range(3):
        fit = passing(load("efron_morris", form), seed=seed, init={"sigma": 1e-18} | rest)
        assert_mean(draws(fit, "sigma"), 0.16845)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 0}, "chains must be"),
        ({"draws": 1.5}, "draws must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"seed": "one"}, "seed must be"),
        ({"target_accept": 1}, "target_accept must"),
        ({"max_depth": 0}, "max_depth must be"),
        ({"metric": "full"}, "Unknown metric 'full'"),
        ({"chain_method": "fast"}, "Unknown chain_method"),
        ({"init": {"sigma": -1}}, r"init\['sigma'\] must lie strictly between 0"),
        ({"init": {"alpha": [1, 2]}}, r"init\['alpha'\] must have shape"),
        ({"init": {"tau": 1}}, "Unknown parameter"),
        ({"init": np.zeros(3)}, "init must be"),
        ({"draws": 10**12}, "half of this machine's memory"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.sample(load("efron_morris"), **options)


@pytest.mark.parametrize(
    "term", [lambda x: jnp.log(-jnp.exp(x)), lambda x: jnp.where(x > 99, 0, -jnp.inf)]
)
def test_a_density_that_is_never_finite_names_the_parameter(term):
    post = density(lambda p: term(p["bad"]) - p["good"] ** 2, good=jaxfit.Real(), bad=jaxfit.Real())
    with pytest.raises(ValueError, match=r"not finite.*terms in bad,"):
        jaxfit.sample(post)


@pytest.mark.parametrize("in_warm_up", [False, True])
def test_ctrl_c_returns_the_draws_so_far(monkeypatch, in_warm_up):
    whole, block = quietly(VECTOR, draws=20_000), chains.Chains._block

    def interrupted(self, done, *args):
        if in_warm_up or done > 1000:
            signal.default_int_handler(signal.SIGINT, None)
        seconds = args[0] * chains._BLOCK_SECONDS / 500  # As if 500 iterations filled a block.
        return block(self, done, *args)[0], seconds

    monkeypatch.setattr(chains.Chains, "_block", interrupted)
    with pytest.warns(jaxfit.SamplingWarning, match="interrupted"):
        fit = jaxfit.sample(VECTOR, draws=20_000)
    length = fit["posterior"].sizes["draw"]
    assert fit.attrs["interrupted"]
    assert length == 0 if in_warm_up else 1000 < length <= 1500
    assert np.array_equal(draws(fit, "x"), draws(whole, "x")[:, :length])


def test_memory_does_not_grow_with_the_warm_up():
    post = density(lambda p: -p["x"] @ p["x"] / 2, x=jaxfit.Real(20_000))
    peaks = []
    for warmup in (20, 200, 2000):
        tracemalloc.start()
        quietly(post, 2, warmup, 10, max_depth=2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_splitmix_gives_its_published_sequence():
    bits = jax.random.bits(keys.key(jnp.array([0, 1234567], jnp.uint32)), (3,), jnp.uint64)
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_derived_keys_give_independent_normals():
    def pair(i):
        both = jax.random.split(jax.random.fold_in(keys.key(jnp.zeros(2, jnp.uint32)), i))
        return jax.vmap(lambda key: keys.normal(key, 2))(both).ravel()

    x = np.asarray(jax.vmap(pair)(jnp.arange(50_000)))
    assert stats.kstest(x.ravel(), "norm").pvalue > 1e-3
    assert_mean(np.abs(x.T) > 3, 2 * stats.norm.sf(3))
    for y in (x, x**2):
        correlation = np.corrcoef(np.hstack([y[1:], y[:-1]]).T)
        np.testing.assert_allclose(correlation, np.eye(8), atol=4.5 / len(x) ** 0.5)
