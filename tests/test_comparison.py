import gc
import itertools

import numpy as np
import pytest
import xarray as xr
from jax.scipy.stats import norm
from scipy import stats

import jaxfit
from jaxfit.analysis.comparison import loo
from jaxfit.posterior import discounted
from jaxfit.results import draws as recording
from tests.helpers import load, long_fit, passing, quietly

LINES = "line_normal", "line_student_t", "line_mixture"
TRACES = []


def log_likelihood(p, data):
    TRACES.append(1)
    return norm.logpdf(data["y"], p["mu"])


MEAN = jaxfit.Model({"mu": jaxfit.Real()}, lambda p, data: 0.0, log_likelihood)


def exact_elpd(y):
    n = len(y)
    return stats.norm.logpdf(y, (y.sum() - y) / (n - 1), np.sqrt(n / (n - 1))).sum()


def test_the_lines_match_their_exact_leave_one_out_values_with_no_warning():
    table = jaxfit.compare({name: long_fit(name) for name in LINES}, method="bb-pseudo-bma")
    assert list(table.index) == ["line_mixture", "line_student_t", "line_normal"]
    assert 10 in table.loc["line_normal", "repaired"]
    np.testing.assert_array_less(abs(table["elpd"] - [-14.548, -18.273, -72.951]), [0.15, 0.1, 0.3])
    np.testing.assert_allclose(table["se"], [3.90, 5.18, 33.66], rtol=0.02)
    np.testing.assert_allclose(table["weight"], [0.88, 0.12, 0], atol=0.04)


@pytest.mark.parametrize("outlier", [12.0, 60.0])
def test_a_far_outlier_is_repaired_exactly_and_nothing_compiles(outlier):
    y = np.r_[np.linspace(-1, 1, 9), outlier]
    fit = passing(jaxfit.Posterior(MEAN, {"y": y}), chains=16, draws=4000)
    gc.collect()
    TRACES.clear()
    table = jaxfit.compare({"a": fit})
    assert not TRACES
    assert 9 in table.loc["a", "repaired"]
    assert table.loc["a", "elpd"] == pytest.approx(exact_elpd(y), abs=0.4)
    with pytest.warns(jaxfit.SamplingWarning, match=r"too high in rows .*9\]. Allow more refits"):
        jaxfit.compare({"a": fit}, refits=0)


def test_saved_fits_are_repaired(tmp_path):
    post, saved = jaxfit.Posterior(MEAN, {"y": [0, 1, -1, 0.5, 15]}), {}
    for name, each in {"own": post, "bundled": load("line_normal")}.items():
        passing(each).to_netcdf(tmp_path / name)
        saved[name] = xr.load_datatree(tmp_path / name)
        saved[name].attrs["posterior_id"] = "of another process"
    assert 10 in jaxfit.compare({"a": saved["bundled"]}).loc["a", "repaired"]
    with pytest.warns(jaxfit.SamplingWarning, match="Pass posteriors="):
        jaxfit.compare({"a": saved["own"]})
    assert 4 in jaxfit.compare({"a": saved["own"]}, posteriors={"a": post}).loc["a", "repaired"]
    with pytest.raises(ValueError, match="not of this posterior"):
        jaxfit.compare({"a": saved["own"]}, posteriors={"a": post.with_data(y=[0, 1, -1, 0.5, 16])})


def test_a_large_fit_computes_its_pointwise_values_when_asked(monkeypatch):
    whole = passing(load("line_mixture"))
    monkeypatch.setattr(recording, "_MOST_POINTWISE", 10_000)
    lean = passing(load("line_mixture"))
    assert "log_likelihood" not in lean.children
    assert set(whole["posterior"].data_vars) - set(lean["posterior"].data_vars) == {"p_outlier"}
    for name in ("log_likelihood", "p_outlier"):
        found, stored = (np.concatenate(list(jaxfit.pointwise(f, name))) for f in (lean, whole))
        np.testing.assert_allclose(found, stored, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(jaxfit.compare({"a": lean, "b": whole})["elpd_diff"], 0, atol=1e-6)


def test_mild_points_need_no_smoothing(monkeypatch):
    y = np.random.default_rng(0).normal(size=300)
    monkeypatch.setattr(loo, "_SMOOTHED", 5)
    table = jaxfit.compare({"a": passing(jaxfit.Posterior(MEAN, {"y": y}), draws=25_000)})
    assert table.loc["a", "elpd"] == pytest.approx(exact_elpd(y), abs=0.1)


@pytest.mark.parametrize("method", ["stacking", "pseudo-bma"])
def test_the_order_of_the_fits_does_not_matter(method):
    fits = {name: long_fit(name).isel(draw=slice(2000)) for name in LINES}
    tables = [jaxfit.compare(dict(order), method) for order in itertools.permutations(fits.items())]
    assert all(table.equals(tables[0]) for table in tables)
    assert tables[0]["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize("fault", ["frozen", "nan"])
def test_a_failed_run_wins_no_comparison(fault):
    spoiled = long_fit("line_mixture").isel(draw=slice(2000)).copy(deep=True)
    if fault == "frozen":
        spoiled["posterior"]["q"].values[0] = 0.3
    else:
        spoiled["log_likelihood"]["y"].values[0, 0, 0] = np.nan
    with pytest.warns(jaxfit.SamplingWarning, match="'best' fails its verdict"):
        table = jaxfit.compare({"best": spoiled, "worst": long_fit("line_normal")})
    assert list(table.index) == ["worst", "best"]
    assert list(table["weight"]) == [1, 0]


def test_fits_of_different_data_are_refused():
    post = load("line_normal")
    other = passing(post.with_data(y=post.data["y"] + 0.01))
    with pytest.raises(ValueError, match="different data: 'y' differs"):
        jaxfit.compare({"a": long_fit("line_normal"), "b": other})
    with pytest.raises(ValueError, match="different data"):
        jaxfit.compare({"a": other, "b": jaxfit.sample(jaxfit.Posterior(MEAN, {"y": [1.0, 2.0]}))})


def regression(predictor, outcome, density=norm.logpdf, **data):
    model = jaxfit.Model(
        {"a": jaxfit.Real(), "b": jaxfit.Real()},
        lambda p, d: norm.logpdf(p["a"]) + norm.logpdf(p["b"]),
        lambda p, d: density(d[outcome], p["a"] + p["b"] * d[predictor]),
    )
    return passing(jaxfit.Posterior(model, data))


def test_the_observations_are_compared_by_value_whatever_their_names():
    x, u, y = np.random.default_rng(0).normal(size=(3, 12))
    fits = {
        "line": passing(jaxfit.models.line(x, y, 1.0, "normal")),
        "pooled": passing(jaxfit.models.hierarchical_normal(y, 1.0)),
        "own": regression("x", "response", x=x, response=y),
        "another predictor": regression("x", "y", x=u, y=y),
    }
    assert jaxfit.compare(fits, refits=20)["elpd"].notna().all()
    scaled = regression("x", "z", x=x, y=y, z=y / 2.3)
    for fit in fits.values():
        with pytest.raises(ValueError, match=r"different data: '.*' is not 'z'"):
            jaxfit.compare({"a": fit, "b": scaled})


def test_binary_outcomes_are_told_from_their_predictors():
    def density(y, logit):
        return jaxfit.densities.binomial_logit(y, 1, logit)

    x, u, y, z = np.random.default_rng(0).integers(2, size=(4, 40))
    first = regression("x", "y", density, x=x, y=y)
    assert len(jaxfit.compare({"a": first, "b": regression("u", "y", density, u=u, y=y)})) == 2
    with pytest.raises(ValueError, match="different data"):
        jaxfit.compare({"a": first, "b": regression("x", "z", density, x=x, z=z)})


def test_a_summed_likelihood_is_refused():
    fit = regression("x", "y", lambda y, mean: norm.logpdf(y, mean).sum(), x=[0.0, 1], y=[1.0, 2])
    with pytest.raises(ValueError, match=r"single number.*not their sum"):
        jaxfit.compare({"a": fit})


def two_variables(pooled, names=("left", "right")):
    def log_likelihood(p, data):
        means = p["mu"][np.array([0, 0 if pooled else 1])]
        return {n: norm.logpdf(data[n], mean) for n, mean in zip(names, means, strict=True)}

    rng = np.random.default_rng(0)
    data = dict(zip(names, [rng.normal(size=7), 2 + rng.normal(size=(2, 3))], strict=True))
    model = jaxfit.Model(
        {"mu": jaxfit.Real(2)}, lambda p, data: norm.logpdf(p["mu"], 0, 3).sum(), log_likelihood
    )
    return jaxfit.Posterior(model, data | {"unused": np.arange(3.0)})


def test_a_likelihood_may_have_an_entry_for_each_observed_variable():
    posts = {"apart": two_variables(pooled=False), "pooled": two_variables(pooled=True)}
    fits = {name: passing(post) for name, post in posts.items()}
    fit, data = fits["apart"], posts["apart"].data
    assert list(fit["observed_data"].data_vars) == list(fit["log_likelihood"].data_vars)
    assert fit["log_likelihood"]["right"].shape == (4, 1000, 2, 3)

    def exact(y):
        variance = 1 / (1 / 9 + y.size - 1)
        return norm.logpdf(y, variance * (y.sum() - y), (1 + variance) ** 0.5).ravel()

    table, rows = jaxfit.compare(fits), np.hstack([exact(data["left"]), exact(data["right"])])
    assert list(table.index) == ["apart", "pooled"]
    assert table.loc["apart", "elpd"] == pytest.approx(rows.sum(), abs=0.25)

    # A refit leaves out the same row that the comparison means.
    x, row = np.array([0.3, 1.0]), 9
    left_out = posts["apart"].logdensity(x) - discounted(posts["apart"], row, 0).logdensity(x)
    assert left_out == pytest.approx(norm.logpdf(data["right"].flat[row - 7], 1.0))
    terms = next(jaxfit.pointwise(fit))[:, row]
    np.testing.assert_array_equal(terms, fit["log_likelihood"]["right"].values[..., 0, 2].ravel())

    renamed = quietly(two_variables(pooled=False, names=("b", "a")))
    with pytest.raises(ValueError, match="matched by their names"):
        jaxfit.compare({"apart": fit, "renamed": renamed})
