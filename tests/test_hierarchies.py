"""The bundled hierarchies on a user's data, and the calibration of every family."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfit
from benchmarks.calibration import FAMILIES, calibrate
from jaxfit import models
from jaxfit.core import priors
from jaxfit.posterior import discounted
from tests.helpers import assert_mean, assert_moments, draws, load, passing

SCHOOLS = load("eight_schools", "centered").data


@pytest.mark.parametrize("family", FAMILIES)
def test_simulation_based_calibration(family):
    p_values, _ = calibrate(family, 50, draws=250)
    assert min(p_values.values()) > 0.002 / len(p_values)


@pytest.mark.parametrize(
    ("written", "law"),
    [
        (("normal", 1, 2), stats.norm(1, 2)),
        (("student_t", 3, 1, 2), stats.t(3, 1, 2)),
        (("uniform", -1, 2), stats.uniform(-1, 3)),
        (("half_normal", 2), stats.halfnorm(0, 2)),
        (("half_cauchy", 2), stats.halfcauchy(0, 2)),
        (("exponential", 2), stats.expon(0, 2)),
        (("log_normal", 1, 2), stats.lognorm(2, 0, np.e)),
        (("gamma", 3, 2), stats.gamma(3, 0, 0.5)),
        (("inverse_gamma", 3, 2), stats.invgamma(3, 0, 2)),
        (("beta", 3, 2), stats.beta(3, 2)),
    ],
)
def test_each_family_of_priors_is_scipys(written, law):
    prior = priors.read({"x": written}, None, {})["x"]
    assert prior.logpdf(np.array(0.3)) == pytest.approx(law.logpdf(0.3))
    assert prior.support(priors.REAL).bounds == law.support()


@pytest.mark.parametrize("form", ["noncentered", "auto"])
def test_effects_in_extreme_units(form):
    exact = jaxfit.reference(models.hierarchical_normal(SCHOOLS["effect"], SCHOOLS["se"]))
    effect, se = 1e-3 + 1e-12 * SCHOOLS["effect"], 1e-12 * SCHOOLS["se"]
    post = models.hierarchical_normal(effect, se, parametrization=form)
    fit = passing(post, target_accept=0.95)
    assert_mean(1e12 * draws(fit, "sigma"), exact["sigma"].mean)
    assert_mean(1e12 * (draws(fit, "mu") - 1e-3), exact["mu"].mean)


def test_labels_and_a_new_group():
    names = ["$a$", "[b]", "_c", "d/é", "e", "f", "g", "h"]
    fit = passing(models.hierarchical_normal(pd.Series(SCHOOLS["effect"], names), SCHOOLS["se"]))
    assert list(fit["posterior"]["group"]) == names
    assert "alpha[[b]]" in jaxfit.summary(fit).index
    new = jaxfit.predict(fit, se=3.0)
    assert_moments((new["alpha"].values[..., 0] - draws(fit, "mu")) / draws(fit, "sigma"), 0, 1)
    assert_moments((new["effect"] - new["alpha"]).values[..., 0], 0, 3)
    figure = jaxfit.plots.shrinkage(fit)
    figure.canvas.draw()
    assert r"\$a\$" in [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_counts_are_predicted_for_old_and_new_groups():
    fit = passing(load("efron_morris"))
    again, new = jaxfit.predict(fit), jaxfit.predict(fit, trials=[1000])
    assert_mean((again["successes"] - 45 * again["rate"]).values[..., 0], 0)
    assert_mean(new["alpha"].values[..., 0], -1.02586)
    assert_mean((new["successes"] - 1000 * new["rate"]).values[..., 0], 0)


def test_a_regression_in_a_users_units():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"site": rng.choice(list("abcdefghijkl"), 300), "year": rng.uniform(2000, 2020, 300)}
    )
    level = dict(zip("abcdefghijkl", rng.normal(0, 2e4, 12), strict=True))
    y = table["site"].map(level) + 3e3 * table["year"] + rng.normal(0, 1e4, 300)
    fit = passing(models.varying_intercepts(y, table["site"], table[["year"]]))
    slope = draws(fit, "beta")[..., 0]
    assert abs(slope.mean() - 3e3) < 3.5 * slope.std()
    np.testing.assert_allclose(
        draws(fit, "intercept"), draws(fit, "mu") - slope * table["year"].mean()
    )
    new = jaxfit.predict(fit, group=["c", "z", "z"], covariate={"year": table["year"].mean()})
    np.testing.assert_allclose(new["mean"][..., 0], fit["posterior"]["alpha"].sel(group="c"))
    np.testing.assert_array_equal(new["mean"][..., 1], new["mean"][..., 2])
    assert_moments((new["mean"].values[..., 1] - draws(fit, "mu")) / draws(fit, "sigma"), 0, 1)
    with pytest.raises(ValueError, match=r"a column for each of .'year'."):
        jaxfit.predict(fit, group=["c"], covariate={"month": [1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.hierarchical_binomial([1, 2], 5, labels=["a", "a"]), "repeat.*row 1"),
        (lambda: models.hierarchical_binomial([1, 2], 5, labels=["a"]), "needs 2 labels"),
        (lambda: models.hierarchical_normal([1, 2], [1, 0]), "se must be positive.*row 1"),
        (
            lambda: models.varying_intercepts([1, 2], ["a", None]),
            "group must not be missing.*row 1",
        ),
        (lambda: models.varying_intercepts([1, 2], [0, 1], {"u": [1, np.nan]}), "'u'.*row 1"),
        (lambda: models.varying_intercepts([1, 2], [0, 1], {"u": [3, 3]}), "'u' must vary"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("covariates", [0, 2, 9])
def test_sufficient_statistics_give_the_pointwise_density(covariates):
    rng = np.random.default_rng(covariates)
    columns = dict(enumerate(rng.normal(50, 3, (covariates, 30))))
    y, group = rng.normal(1e3, 5, 30), [9, *rng.integers(5, size=29)]
    post = models.varying_intercepts(y, group, columns, parametrization="centered")
    for each in (post, discounted(post, 0, 0.0), discounted(post, 7, 0.3)):
        x = rng.normal(size=post.dim)
        expected = jax.value_and_grad(each.logdensity)(x)
        for found, wanted in zip(each.target.value_and_grad(x), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-8)
