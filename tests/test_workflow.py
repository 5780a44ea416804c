"""Prior draws, the groups that ArviZ's checks read, and the summary."""

import functools
import warnings
from dataclasses import replace

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.scipy.stats import expon, norm
from scipy import stats

import jaxfit
from jaxfit import Interval, Model, Positive, Posterior, Real
from jaxfit.bridges.program import Sites
from jaxfit.bridges.translation import Translated, Translation
from jaxfit.densities import half_normal, log_normal, student_t
from jaxfit.diagnostics.tails import refuse_improper
from tests.helpers import RESEED, assert_mean, assert_moments, draws, load, passing, quietly

RNG = np.random.default_rng(0)
X = np.linspace(-1, 1, 20)
DATA = {"x": X, "y": X + RNG.normal(size=20)}
SLOPE = Model(
    {"b": Real(), "s": Positive()},
    lambda p, data: norm.logpdf(p["b"], 1, 2) + half_normal(p["s"]),
    lambda p, data: norm.logpdf(data["y"], p["b"] * data["x"], p["s"]),
    predict=lambda p, data, key: {
        "mean": p["b"] * data["x"],
        "y": p["b"] * data["x"] + p["s"] * jax.random.normal(key, data["x"].shape),
    },
)


@functools.cache
def slope_fit():
    return passing(Posterior(SLOPE, DATA), seed=RESEED)


def saved(fit, folder):
    """As another process would read it."""
    fit.to_netcdf(folder / "fit.nc")
    fit = xr.load_datatree(folder / "fit.nc")
    del fit.attrs["posterior_id"]
    return fit


def test_a_prior_leaves_out_the_likelihood_and_nothing_else():
    post = Posterior(SLOPE, DATA, "centered")
    prior, x = post.prior(), np.array([0.3, -0.2])
    gap = post.logdensity(x) - prior.logdensity(x)
    np.testing.assert_allclose(gap, post.log_likelihood(x).sum())
    assert (post.is_prior, prior.is_prior, prior.parametrization) == (False, True, "centered")
    assert prior.target.model is post.prior().target.model  # So nothing compiles again.
    moved = prior.with_data(y=DATA["y"] + 9)
    for same in moved, prior.with_parametrization("auto"), prior.prior():
        assert same.is_prior
        np.testing.assert_allclose(same.logdensity(x), prior.logdensity(x))


def test_prior_and_prior_predictive_draws_of_a_family(tmp_path):
    post = jaxfit.models.hierarchical_normal(
        [3, 5, 4], 1, labels=list("abc"), priors={"mu": ("normal", 2, 3), "sigma": ("gamma", 4, 2)}
    )
    prior = jaxfit.adapt(post).prior()
    assert prior.learned is None
    fit = passing(prior, seed=RESEED)
    assert_moments(draws(fit, "mu"), 2, 3)
    assert_moments(draws(fit, "sigma"), 2, 1)
    assert "log_likelihood" not in fit.children
    effect = jaxfit.predict(reopened := saved(fit, tmp_path))["effect"].sel(group="b")
    assert_moments(effect.values, 2, np.sqrt(9 + 5 + 1))
    assert jaxfit.analysis.origin.posterior_of(reopened).is_prior
    longer = prior.with_data(effect=[1, 2, 3, 4])
    assert (longer.is_prior, longer.dim) == (True, 6)


def test_the_prior_of_a_robust_line_needs_no_search_and_has_no_reference():
    prior = load("line_mixture").prior()
    fit = passing(prior, seed=RESEED)
    assert_moments(draws(fit, "theta"), 0, np.pi / 12**0.5)
    assert_moments(draws(fit, "q"), 0.5, 12**-0.5)
    assert_mean(draws(fit, "bg_sigma") ** 2, 9)
    for post in prior, load("radon").prior():
        with pytest.raises(ValueError, match="no reference for the prior"):
            jaxfit.reference(post)
        with pytest.raises(ValueError, match="no reference"):
            jaxfit.reference(Posterior(post.model, post.data))


def test_a_translated_prior_survives_new_data():
    def translate(y):
        def run(p):
            return Sites({"m": norm.logpdf(p["m"])}, {"y": norm.logpdf(y, p["m"])}, {}, {})

        named = {"y": y}
        return Translation("m", {"m": Real()}, run, {}, named, named, remake=translate)

    prior = Translated(translate(np.arange(3.0))).prior()
    for each in prior, prior.with_data(y=np.arange(5.0)):
        np.testing.assert_allclose(each.logdensity(np.ones(1)), norm.logpdf(1.0))


def test_a_prior_needs_a_likelihood_apart_and_is_no_fits_posterior():
    with pytest.raises(ValueError, match="no likelihood apart"):
        load("funnel").prior()
    with pytest.raises(ValueError, match="a prior was given"):
        jaxfit.predict(slope_fit(), Posterior(SLOPE, DATA).prior())


def prior_of(support, density):
    model = Model(
        {"fine": Real(), "a": support},
        lambda p, data: norm.logpdf(p["fine"]) + jnp.sum(density(p["a"])),
        lambda p, data: norm.logpdf(data, p["a"].sum()),
    )
    return Posterior(model, [1.0], "centered").prior()


@pytest.mark.parametrize(
    ("support", "density"),
    [
        (Real(3), lambda a: norm.logpdf(a[:2])),
        (Real(), lambda a: -jnp.log1p(a**2) / 2),  # Its chains would agree.
        (Positive(), lambda a: -jnp.log(a)),
        (Interval(0, 1), lambda a: -jnp.log(a)),
        (jaxfit.Ordered(3), lambda a: 0.0),
    ],
)
def test_an_improper_prior_is_refused(support, density):
    with pytest.raises(ValueError, match="The prior of a is improper"):
        jaxfit.sample(prior_of(support, density))


@pytest.mark.parametrize(
    ("support", "density"),
    [
        (Real(), lambda a: student_t(a, 0.1, 1e9, 1e12)),
        (Real(), lambda a: -1e30 * (a - 5) ** 2),
        (Positive(), lambda a: jax.scipy.stats.gamma.logpdf(a, 0.001, scale=1000)),
        (Interval(-1e9, 1e9), lambda a: 0.0),
        (jaxfit.Simplex(3), lambda a: 0.0),
        (jaxfit.CorrelationCholesky(3), lambda a: 0.0),
    ],
)
def test_a_vague_prior_is_not(support, density):
    assert refuse_improper(prior_of(support, density).target) is None


def checks(fit):
    """The variables that are plotted, the LOO-PIT values and the sensitivities."""
    import arviz_plots
    from matplotlib import pyplot

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated")  # ArviZ's use of xarray.
        plotted = list(arviz_plots.plot_ppc_dist(fit, num_samples=3).viz["plot"].data_vars)
        pyplot.close("all")
        return plotted, arviz_stats.loo_pit(fit), arviz_stats.psense_summary(fit)


def log_prior_of(fit):
    return sum(term.values for term in fit["log_prior"].data_vars.values())


def test_arviz_checks_a_model_that_does_not_name_its_observations(tmp_path):
    fit = jaxfit.extend(
        jaxfit.extend(saved(slope_fit(), tmp_path), post := Posterior(SLOPE, DATA)), post
    )
    plotted, pit, sensitivity = checks(fit)
    assert plotted == list(fit["log_likelihood"]) == ["y"]
    assert list(fit["constant_data"].data_vars) == ["x"]
    b, s = draws(fit, "b"), draws(fit, "s")
    np.testing.assert_allclose(log_prior_of(fit), norm.logpdf(b, 1, 2) + half_normal(s))
    assert np.ptp(fit["log_prior"]["b"].values - norm.logpdf(b, 1, 2)) < 1e-9
    assert np.corrcoef(pit["y"], norm.cdf(DATA["y"], b.mean() * X, s.mean()))[0, 1] > 0.99
    assert (sensitivity["prior"] < sensitivity["likelihood"]).all()
    np.testing.assert_allclose(*jaxfit.compare({"a": fit, "b": slope_fit()}, refits=0)["elpd"])


def test_arviz_checks_several_observed_variables():
    model = replace(
        SLOPE,
        log_likelihood=lambda p, data: {
            "y": SLOPE.log_likelihood(p, data),
            "z": norm.logpdf(data["z"], p["b"]),
        },
        predict=lambda p, data, key: (
            SLOPE.predict(p, data, key) | {"z": p["b"] + jax.random.normal(key, (3, 4))}
        ),
    )
    fit = passing(Posterior(model, DATA | {"z": RNG.normal(size=(3, 4))}), seed=RESEED)
    plotted, pit, _ = checks(jaxfit.extend(fit))
    assert (plotted, pit["y"].shape, pit["z"].shape) == (["y", "z"], (20,), (3, 4))


@pytest.mark.parametrize(
    ("name", "observed", "priors"),
    [("eight_schools", "effect", ["mu", "sigma"]), ("line_normal", "y", ["theta", "alpha_p"])],
)
def test_arviz_checks_the_bundled_families(name, observed, priors):
    fit = quietly(load(name), seed=RESEED)
    fit["posterior_predictive"] = jaxfit.predict(fit)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*deprecated")
        plain = arviz_stats.loo_pit(fit)
    plotted, pit, sensitivity = checks(jaxfit.extend(fit))
    assert (plotted, list(fit["log_prior"].data_vars)) == ([observed], priors)
    np.testing.assert_allclose(pit[observed], plain[observed])
    assert (sensitivity["prior"].max() == 0) == (name == "line_normal")  # Its priors are uniform.


def test_predictions_go_by_their_shape_only_where_that_leaves_no_doubt():
    def renamed(p, data, key):
        return {"again": SLOPE.predict(p, data, key)["y"]}

    model = replace(SLOPE, predict=renamed)
    with pytest.raises(ValueError, match=r"predict returns \['again'\], but extend needs"):
        jaxfit.extend(slope_fit().copy(), Posterior(model, DATA))
    fit = slope_fit().copy()
    fit["observed_data"] = fit["observed_data"].to_dataset()[["y"]]
    assert list(jaxfit.extend(fit, Posterior(model, DATA))["posterior_predictive"]) == ["y"]


def as_fit(**values):
    arrays = {n: (("chain", "draw", n + "_dim")[: x.ndim], x) for n, x in values.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


def test_only_the_top_of_a_hierarchy_is_scaled():
    def top(p):
        joint = norm.logpdf(p["m"], 0, 3) + expon.logpdf((p["gap"] * p["m"]) ** 4)
        return joint + half_normal(p["tau"]) + expon.logpdf(p["nu"], 0, 9)

    def log_prior(p, data):
        middle = student_t(p["a"], p["nu"], p["m"], p["tau"]).sum()
        return top(p) + middle + log_normal(p["b"], p["a"][np.arange(8) % 5], p["tau"]).sum()

    params = {"m": Real(), "gap": Real(), "tau": Positive(), "nu": Positive(), "a": Real(5)}
    post = Posterior(Model(params | {"b": Positive(8)}, log_prior), None, "centered")
    rng = np.random.default_rng(RESEED)
    p = {n: rng.uniform(0.5, 2, (2, 20, *s.shape)) for n, s in post.supports.items()}
    fit = jaxfit.extend(as_fit(**(p := p | {"nu": 10 * p["nu"] ** 2})), post)
    assert list(fit.children) == ["posterior", "log_prior"]
    assert list(fit["log_prior"].data_vars) == ["tau", "nu", "m, gap"]
    np.testing.assert_allclose(log_prior_of(fit), top(p), atol=1e-3)


def test_the_summary_has_arvizs_diagnostics():
    rng = np.random.default_rng(RESEED)
    x = rng.normal(size=(4, 301, 3)).cumsum(1) / 20 + rng.standard_t(3, (4, 301, 3))
    table = jaxfit.summary(fit := as_fit(x=x, tiny=1e-30 * x[..., 0]))
    diagnostics = ["r_hat", "ess_bulk", "ess_tail", "mcse_mean"]
    assert list(table) == ["mean", "sd", "median", "low", "high", *diagnostics]
    theirs = {
        "r_hat": arviz_stats.rhat(fit),
        "ess_bulk": arviz_stats.ess(fit),
        "ess_tail": arviz_stats.ess(fit, method="tail", prob=0.05),
        "mcse_mean": arviz_stats.mcse(fit),
    }
    for column, values in theirs.items():
        np.testing.assert_allclose(table[column][:3], values["x"])
    np.testing.assert_allclose(table.loc["tiny", "mcse_mean"], 1e-30 * table["mcse_mean"].iloc[0])
    assert jaxfit.summary(fit["posterior"]).equals(table)
    assert jaxfit.summary(fit["posterior"].dataset).equals(table.iloc[:, :5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (4, 3), (1, 50), (4, 50)])
def test_the_summary_takes_odd_draws_in_silence(shape):
    x = np.random.default_rng(RESEED).normal(size=shape)
    rounded = np.where(x > 0, 1.0, np.nextafter(1, 0))
    odd = {"one": rounded, "flag": x > 0, "count": stats.rankdata(x, axis=1).astype(int)}
    table = jaxfit.summary(as_fit(x=x, broken=np.where(x == x.max(), np.inf, x), **odd))
    judged = ["x", "flag", "count"] if shape[1] >= 8 else []
    assert list(table.index[table["ess_bulk"].notna()]) == judged
    with pytest.raises(ValueError, match="Expected a fit"):
        jaxfit.summary(x)
