"""The figures find a model's groups whatever their names, and show the right numbers."""

import functools
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from arviz_base import from_dict
from jax.scipy.stats import norm, poisson, t

import jaxfit
from jaxfit import Model, Positive, Posterior, Real, plots
from jaxfit.analysis.hierarchy import in_words
from jaxfit.analysis.unpooled import unpooled
from jaxfit.densities import half_cauchy, half_normal, lkj_cholesky, log_normal
from tests.helpers import RESEED, draws, quietly

EFFECT = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SE = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
SCHOOLS = ["Choate", "Deerfield", "$Andover$", "_Exeter", "Hotchkiss", "L", "St. Paul's", "Hermon"]


@functools.cache
def schools(form="auto"):
    model = Model(
        {"level": Real(), "tau": Positive(), "theta": Real(8)},
        lambda p, data: (
            norm.logpdf(p["level"], 0, 5)
            + half_cauchy(p["tau"], 5)
            + norm.logpdf(p["theta"], p["level"], p["tau"]).sum()
        ),
        # The data's keys are those of a bundled model, which this must not be taken for.
        lambda p, data: norm.logpdf(data["effect"] / 2, p["theta"], data["se"]),
        dims={"theta": ["school"]},
    )
    post = Posterior(model, {"effect": 2 * EFFECT, "se": SE}, form, coords={"school": SCHOOLS})
    return post, quietly(post)


def reopened(fit, folder):
    fit.to_netcdf(folder / "fit.nc")
    saved = xr.load_datatree(folder / "fit.nc")
    saved.attrs["posterior_id"] = "of another process"
    return saved


def plane(figure):
    return figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()


def own_estimates(figure):
    """By the label of their row."""
    figure.canvas.draw()
    (axes,) = figure.axes
    rows = {tick.get_position()[1]: tick.get_text() for tick in axes.get_yticklabels()}
    crosses = [each for each in axes.collections if each.get_label() == "own data alone"]
    return {rows[y]: x for each in crosses for x, y in each.get_offsets().data}


def made_up(post, **scattered):
    """A fit whose draws lie around some values, for what does not depend on a sampler."""
    rng = np.random.default_rng(RESEED)
    shapes = {name: (2, 200, *support.shape) for name, support in post.supports.items()}
    values = {n: scattered.get(n, 1.0) * rng.lognormal(0, 0.2, s) for n, s in shapes.items()}
    return from_dict({"posterior": values, "sample_stats": {"diverging": np.zeros((2, 200), bool)}})


@pytest.mark.parametrize("form", ["auto", "centered"])
def test_eight_schools_own_estimates_are_their_effects(form):
    found = own_estimates(plots.shrinkage(schools(form)[1]))
    labels = [name.replace("$", r"\$").replace("_", " _") for name in SCHOOLS]
    assert found == pytest.approx(dict(zip(labels, EFFECT, strict=True)), abs=1e-4)


def test_the_funnel_is_an_elements_distance_from_its_location_against_its_log_scale():
    fit = schools()[1]
    across, up = plane(figure := plots.funnel(fit))
    assert (across[:6], across[-9:], up) == ("theta[", "] - level", "log tau")
    x, y = figure.axes[0].collections[0].get_offsets().data.T
    np.testing.assert_allclose(y, np.log(draws(fit, "tau")).ravel())
    assert np.corrcoef(np.log(np.abs(x)), y)[0, 1] > 0.5
    assert plane(plots.funnel(fit, "level", "tau")) == ("level", "log tau")
    assert plane(plots.funnel(fit, "theta", log=False)) == ("theta[Choate]", "tau")
    assert plane(plots.funnel(fit, "tau", "level")) == ("tau", "level")
    with pytest.raises(ValueError, match="level has negative draws"):
        plots.funnel(fit, "tau", "level", log=True)
    with pytest.raises(ValueError, match=r"Unknown group 'tau'\. Choose from: theta"):
        plots.funnel(fit, group="tau")


def test_groups_come_from_the_record_from_a_neighbour_or_from_the_posterior(tmp_path):
    post, auto = schools()
    auto, centered = (reopened(fit, tmp_path) for fit in (auto, schools("centered")[1]))
    (group,) = json.loads(auto.attrs["groups"])
    assert (group["name"], group["locations"], group["scales"]) == ("theta", ["level"], ["tau"])
    assert "groups" not in centered.attrs
    assert plane(plots.funnel({"a": centered, "b": auto}))[1] == "log tau"
    assert plane(plots.funnel(centered, post=post))[1] == "log tau"
    assert own_estimates(plots.shrinkage(centered, post))["Choate"] == pytest.approx(28)
    assert "pass the Posterior" in plane(plots.shrinkage(auto))[0]
    for plot in (plots.funnel, plots.shrinkage):
        with pytest.raises(ValueError, match="needs a group"):
            plot(centered)


def test_slices_of_one_vector_are_named_by_their_index(tmp_path):
    def logdensity(x):
        """The log scale is always positive, and still must not be logged again."""
        prior = norm.logpdf(x[0], 0, 5) + norm.logpdf(x[1], 3, 0.5)
        prior += norm.logpdf(x[2:], x[0], jnp.exp(x[1] - 2)).sum()
        return prior + norm.logpdf(EFFECT, x[2:], SE).sum()

    fit = quietly(post := jaxfit.from_logdensity(logdensity, np.zeros(10)))
    assert in_words(post) == [
        "Found the group x[2:10]: 8 elements, whose location follows x[0] and whose scale follows "
        "x[1].",
        "Left as written: x[0] and x[1].",
    ]
    assert plane(plots.funnel(reopened(fit, tmp_path)))[1] == "x[1]"
    assert list(jaxfit.centering(reopened(fit, tmp_path))["group"]) == list(range(2, 10))
    expected = {str(i + 2): effect for i, effect in enumerate(EFFECT)}
    assert own_estimates(plots.shrinkage(fit)) == pytest.approx(expected, abs=1e-4)
    assert {text.get_text() for text in plots.diagram(post).axes[0].texts} > {"x[1]", "x[2:10]"}


def test_thousands_of_rates_some_with_no_data_and_some_with_no_count():
    rng = np.random.default_rng(RESEED)
    exposure = rng.uniform(0.1, 20, 3000) * (rng.random(3000) > 0.05)
    counts, seen = rng.poisson(exposure * rng.lognormal(0, 1.5, 3000)), np.flatnonzero(exposure)
    model = Model(
        {"s": Positive(), "rate": Positive(3000)},
        lambda p, data: half_normal(p["s"]) + log_normal(p["rate"], 0, p["s"]).sum(),
        lambda p, data: poisson.logpmf(counts[seen], exposure[seen] * p["rate"][seen]),
    )
    fit = made_up(post := Posterior(model, None, "centered"), rate=(counts + 1) / (exposure + 1))
    own = unpooled(fit, post, "rate").estimate
    np.testing.assert_array_equal(np.isnan(own), exposure == 0)
    np.testing.assert_array_equal(np.isneginf(own), (exposure > 0) & (counts == 0))
    np.testing.assert_allclose(own[counts > 0], counts[counts > 0] / exposure[counts > 0], 1e-3)
    assert f"{(exposure == 0).sum()} of 3,000" in plane(plots.shrinkage(fit, post))[0]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_matrix_of_coefficients_gets_least_squares_where_that_is_unique(unit):
    rng = np.random.default_rng(RESEED)
    x = rng.normal(size=(30, 5)) + rng.normal(size=(30, 1))
    x[:, 4] = x[:, 3]
    y = unit * rng.normal(size=(30, 2))
    model = Model(
        {"s": Positive(scale=unit), "b": Real((5, 2), scale=unit)},
        lambda p, data: half_normal(p["s"], unit) + t.logpdf(p["b"], 3, 0, p["s"]).sum(),
        lambda p, data: norm.logpdf(y, x @ p["b"], unit),
    )
    fit = made_up(post := Posterior(model, None, "centered"), s=unit, b=unit / 4)
    own = unpooled(fit, post, "b").estimate.reshape(5, 2)
    np.testing.assert_allclose(own[:3], np.linalg.lstsq(x, y)[0][:3], atol=1e-4 * unit)
    assert np.isnan(own[3:]).all()


def test_tied_supports_several_groups_and_several_observed_variables():
    def log_prior(p, data):
        scales = half_normal(p["s"]) + half_normal(p["lam"]).sum() + lkj_cholesky(p["root"], 2.0)
        zero_sum = -jnp.sum(p["z"] ** 2) / (2 * p["s"] ** 2) - 3 * jnp.log(p["s"])
        return scales + zero_sum + norm.logpdf(p["b"], 0, p["lam"]).sum()

    supports = {"s": Positive(), "lam": Positive(3), "b": Real(3), "z": jaxfit.SumToZero(4)}
    data = {"u": np.array([3.0, 1, 0, -2]), "v": np.array([9.0, 0, 9])}
    model = Model(
        supports | {"root": jaxfit.CorrelationCholesky(2)},
        log_prior,
        lambda p, data: {"u": norm.logpdf(data["u"], p["z"]), "v": norm.logpdf(data["v"], p["b"])},
        dims={"z": ["side"], "u": ["side"]},
    )
    post = Posterior(model, data, coords={"side": list("NESW")})
    fit = quietly(post, max_modes=0)
    expected = dict(zip("NESW", data["u"] - data["u"].mean(), strict=True))
    assert own_estimates(plots.shrinkage(fit)) == pytest.approx(expected, abs=1e-4)
    assert plane(plots.funnel(fit, group="b")) == ("b[1]", "log lam[1]")
    assert jaxfit.centering(fit)["parameter"].value_counts().to_dict() == {"z": 3, "b": 3}
    titles = {axes.get_title() for axes in plots.trace(fit, ["root"]).axes}
    assert titles == {"root[1, 0]", "root[1, 1]"}
    assert {text.get_text() for text in plots.diagram(post).axes[0].texts} > {
        "u[4]",
        "v[3]",
        "z[4]",
    }

    def noise(logdensity, start, key, warmup, draws):
        return np.random.default_rng(RESEED).normal(size=(len(start), draws, start.shape[1]))

    own = {"own": jaxfit.bench.Own(noise, "centered")}
    assert jaxfit.bench.run({"tied": post}, own, seeds=1, draws=500).runs[0]["ess"] > 1000


@pytest.mark.parametrize("name", ["fit", "regression"])
def test_saved_fits_of_bundled_models_still_plot(name):
    fit = xr.load_datatree(Path(__file__).with_name("saved") / f"{name}-1.nc")
    assert plane(plots.funnel(fit)) == ("mu", "log sigma")
    assert len(own_estimates(plots.shrinkage(fit))) == fit["posterior"].sizes["group"]
    assert "mu" in [axes.get_title() for axes in plots.trace(fit).axes]


@pytest.mark.parametrize(("chains", "length"), [(1, 100_000), (4, 1000), (64, 300), (2, 2)])
def test_a_trace_shows_every_chain_apart_and_the_element_that_is_stuck(chains, length):
    theta = np.random.default_rng(RESEED).normal(size=(chains, length, 8))
    theta[..., 0] = 1.0
    theta[..., 2] += np.linspace(0, 9, length)
    theta[0, length // 3, 2] = 50
    diverging = np.arange(chains * length).reshape(chains, length) == chains * length - 1
    groups = {"posterior": {"theta": theta}, "sample_stats": {"diverging": diverging}}
    fit = from_dict(groups, dims={"theta": ["school"]}, coords={"school": SCHOOLS})
    figure = plots.trace(fit)
    figure.canvas.draw()
    panels = {axes.get_title(): axes for axes in figure.axes}
    assert "theta[Choate]" not in panels
    axes = panels[r"theta[\$Andover\$]"]
    assert axes.get_title("right") == "6 of 8 elements shown"
    ends = [x for line in axes.lines for x in line.get_xdata()[[0, -1]]]
    assert (len(ends), ends) == (2 * chains, sorted(ends))
    assert sum(len(line.get_xdata()) for line in axes.lines) < 5000
    assert axes.get_ylim()[1] > 50
    (tick,) = axes.collections[-1].get_segments()
    assert tick[0, 0] >= ends[-1]
