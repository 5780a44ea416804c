"""`models.line`: units, priors, errors in x, modes and predictions."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import jaxfit
from jaxfit.models import line
from tests.helpers import assert_mean, assert_moments, draws, load, passing, quietly

CORE = {key: load("line_normal", "angle").data[key] for key in ("x", "y", "y_err")}
X = np.array([-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2])


@pytest.mark.parametrize("noise", ["normal", "mixture"])
@pytest.mark.parametrize(("x0", "sx", "y0", "sy"), [(0, 1, 3, 1), (2_460_000.1, 0.05, 0, 1e-15)])
def test_shifting_and_rescaling_changes_only_the_units(noise, x0, sx, y0, sy):
    tidy = line(**CORE, noise=noise)
    post = line(x0 + sx * CORE["x"], y0 + sy * CORE["y"], sy * CORE["y_err"], noise)
    for z in np.random.default_rng(0).normal(size=(4, post.dim)):
        assert abs(post.logdensity(z) + 15 * np.log(sy) - tidy.logdensity(z)) < 1e-4
        a, b = jax.device_get((tidy.constrain(z), post.constrain(z)))
        assert b["beta"] * sx / sy == pytest.approx(a["beta"])
        assert (b["alpha"] + b["beta"] * x0 - y0) / sy == pytest.approx(a["alpha"], abs=1e-5)
        assert b["sigma"] / sy == pytest.approx(a["sigma"])
    fit, other = passing(post), passing(tidy, draws=4000, seed=1)
    assert_mean(draws(fit, "beta") * sx / sy < np.median(draws(other, "beta")), 0.5, 0.007)


def test_the_catalogues_fixed_prior_is_said_to_decide_a_shifted_line():
    with pytest.warns(jaxfit.SamplingNote, match="alpha_p piles up against the upper bound"):
        fit = jaxfit.sample(load("line_normal").with_data(y=CORE["y"] + 3))
    assert [note.kind for note in jaxfit.diagnose(fit).notes] == ["bound"]


def test_normal_priors_on_alpha_and_beta_give_the_conjugate_answer():
    priors = {"alpha": ("normal", 1, 0.1), "beta": ("normal", 0, 0.05)}
    fit = passing(line(**CORE, noise="normal", scatter=False, priors=priors))
    design = np.column_stack([np.ones(15), CORE["x"]]) / 0.2
    covariance = np.linalg.inv(design.T @ design + np.diag([100, 400]))
    mean = covariance @ (design.T @ CORE["y"] / 0.2 + [100, 0])
    for i, name in enumerate(priors):
        assert_moments(draws(fit, name), mean[i], covariance[i, i] ** 0.5)
    assert json.loads(fit.attrs["priors"]) == {name: list(p) for name, p in priors.items()}


def test_errors_in_x_give_the_joint_normal_density():
    rng = np.random.default_rng(0)
    x_err, rho = rng.uniform(0, 1, 15), rng.uniform(-0.9, 0.9, 15)
    post = line(**CORE, noise="normal", x_err=x_err, rho=rho, parametrization="angle")
    p = post.constrain(rng.normal(size=post.dim))
    true, terms = p["x_sigma"] ** 2 * np.outer([1, p["beta"]], [1, p["beta"]]), []
    for x, y, e, r in zip(CORE["x"], CORE["y"], x_err, rho, strict=True):
        covariance = true + np.array([[e**2, r * e * 0.2], [r * e * 0.2, 0.04 + p["sigma"] ** 2]])
        law = stats.multivariate_normal(
            [p["x_mean"], p["alpha"] + p["beta"] * p["x_mean"]], covariance
        )
        terms.append(
            law.logpdf([x, y]) - stats.norm.logpdf(x, p["x_mean"], covariance[0, 0] ** 0.5)
        )
    np.testing.assert_allclose(post.log_likelihood(post.unconstrain(p)), terms, rtol=1e-8)


def test_errors_in_x_do_not_bias_the_slope():
    rng = np.random.default_rng(1)
    true, across, up = rng.uniform(-2, 2, 2000), *rng.normal(size=(2, 2000))
    x, y = (
        true + 0.8 * across,
        2 * true + 0.5 * (-0.6 * across + 0.8 * up) + rng.normal(0, 0.3, 2000),
    )
    slope = draws(passing(line(x, y, 0.5, "normal", x_err=0.8, rho=-0.6)), "beta")
    assert abs(slope.mean() - 2) < 3.5 * slope.std()
    assert np.polyfit(x, y, 1)[0] < 2 - 10 * slope.std()


@pytest.mark.parametrize("form", ["angle", "auto"])
def test_crossing_lines_get_half_each_and_are_said_to(form):
    post = load("line_student_t", form).with_data(x=np.r_[X, X], y=np.r_[X, -X], y_err=0.1)
    with pytest.warns(jaxfit.SamplingNote, match="2 modes"):
        fit = jaxfit.sample(post, init={"theta": 0.78})
    assert_mean(draws(fit, "beta") > 0, 0.5)
    assert jaxfit.diagnose(fit).ok
    plain = quietly(post, init={"theta": 0.78, "alpha_p": 0.0, "nu": 0.5}, max_modes=0)
    assert "mode" not in plain["sample_stats"]


def test_unequal_modes_of_different_widths_match_a_grid():
    x, error = np.r_[X, X], np.repeat([0.1, 0.13], 8)
    y = np.r_[X, -0.6 * X + 0.1]
    theta, offset, log_nu = np.ix_(
        np.linspace(-1.4, 1.4, 561), np.linspace(-0.495, 0.495, 100), np.linspace(-2.5, 3, 23)
    )
    nu = np.exp(log_nu)
    level = -log_nu - 1 / nu + 16 * stats.t.logpdf(0, nu)
    for xi, yi, e in zip(x, y, error, strict=True):
        z = (yi - offset / np.cos(theta) - np.tan(theta) * xi) / e
        level = level - (nu + 1) / 2 * np.log1p(z**2 / nu)
    mass = np.exp(level).sum((1, 2))
    exact = mass[theta.ravel() > 0.2].sum() / mass.sum()
    assert 0.55 < exact < 0.95
    post = load("line_student_t").with_data(x=x, y=y, y_err=error)
    assert_mean(draws(quietly(post, draws=10_000), "theta") > 0.2, exact)
    assert 1 - jaxfit.reference(post)["theta"].cdf(0.2) == pytest.approx(exact, abs=1e-3)


def test_chains_leave_a_mode_of_no_weight_and_one_mode_costs_no_jumps():
    x = np.r_[X, X, X]
    post = load("line_student_t").with_data(x=x, y=np.r_[X, X, -X], y_err=0.01)
    fit = passing(post, init={"theta": -np.pi / 4, "alpha_p": 0.0, "nu": 0.3})
    assert draws(fit, "beta").min() > 0
    assert "mode" not in fit["sample_stats"]


def test_a_cluster_of_leverage_points_is_flagged():
    rng = np.random.default_rng(3)
    x = np.r_[rng.normal(4.4, 0.1, 43), rng.normal(3.5, 0.01, 4)]
    y = np.r_[rng.normal(5 + 3 * (x[:43] - 4.4), 0.25), rng.normal(6.1, 0.25, 4)].round(2)
    fit = quietly(line(x, y))
    assert jaxfit.diagnose(fit).ok
    assert np.polyfit(x, y, 1)[0] < 0 < np.quantile(draws(fit, "beta"), 0.1)
    assert draws(fit, "p_outlier").mean((0, 1))[-4:].min() > 0.9


def test_points_exactly_on_a_line_give_that_line():
    fit = quietly(line(range(10), [*range(1, 19, 2), 40]))
    np.testing.assert_allclose(draws(fit, "beta"), 2, atol=1e-4)


def test_predictions_from_a_saved_fit(tmp_path):
    passing(line(pd.Series(CORE["x"]), list(CORE["y"]), 0.2, "normal")).to_netcdf(tmp_path / "f")
    fit = xr.load_datatree(tmp_path / "f")
    del fit.attrs["posterior_id"]
    new = jaxfit.predict(fit, x=[0, 10], y_err=0.5)
    alpha, beta, sigma = (draws(fit, name)[..., None] for name in ("alpha", "beta", "sigma"))
    np.testing.assert_allclose(new["line"], alpha + beta * [0, 10], atol=1e-12)
    assert_moments(((new["y"] - new["line"]).values / np.hypot(sigma, 0.5))[..., 1], 0, 1)
    table = jaxfit.summary(new, "y", prob=0.8)
    np.testing.assert_allclose(table["high"], new["y"].quantile(0.9, ["chain", "draw"]))
    assert jaxfit.predict(fit)["y"].shape == (4, 1000, 15)
    with pytest.raises(ValueError, match=r"cannot predict from .'z'."):
        jaxfit.predict(fit, z=[1])


def test_a_mixture_predicts_its_share_of_outliers():
    fit = passing(load("line_mixture"))
    far = jaxfit.predict(fit, x=[100.0])
    assert_mean(np.abs(far["y"] - far["line"]).values[..., 0] > 2, 0.33207)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "cauchy"}, "Unknown noise"),
        ({"x": [2] * 15}, "two different values of x"),
        ({"y": [2] * 15, "y_err": None}, "Every y is 2"),
        ({"y_err": None, "scatter": False}, "needs y_err"),
        ({"rho": 0.5}, "give x_err"),
        ({"x_err": -1}, "x_err must not be negative.*row 0"),
        ({"x_err": 1, "rho": 1}, "rho must lie strictly"),
        ({"priors": {"nu": ("gamma", 2, 1)}}, "Unknown parameter in priors: 'nu'"),
        ({"priors": {"sigma": 2}}, "family and its numbers"),
        ({"priors": {"sigma": ("normal", 1)}}, r"normal\(loc, scale\)"),
        ({"priors": {"sigma": ("half_normal", -1)}}, "scale must be positive"),
        ({"priors": {"sigma": ("half_normal", [1, 2])}}, "single numbers"),
        ({"priors": {"q": ("uniform", 2, 3)}}, "no mass"),
        ({"priors": {"beta": ("normal", 0, 1)}, "parametrization": "slope"}, "every theta"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        line(**CORE | options)
