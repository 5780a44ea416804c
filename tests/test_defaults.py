"""The default priors and frames of `jaxfit.models` leave the answer to the data."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxfit
from jaxfit import models
from tests.helpers import assert_mean, draws, load, passing

RNG = np.random.default_rng(0)
X, NOISE, ROW = RNG.uniform(0, 10, 100), RNG.normal(size=100), np.arange(100)
Y, ALL = 1 + 2 * X + NOISE, ROW >= 0


def least_squares(design, y):
    """The first coefficient, its standard error, and the residuals' sd."""
    size = np.linalg.norm(design, axis=0)
    inverse = np.linalg.pinv(design / size, 1e-13) / size[:, None]
    beta = inverse @ y
    beta += inverse @ (y - design @ beta)
    sd = np.linalg.norm(y - design @ beta) / np.sqrt(len(y) - design.shape[1])
    return beta[0], sd * np.linalg.norm(inverse[0]), sd


def slope(x, y):
    return least_squares(np.column_stack([x - x.mean(), np.ones(len(x))]), y)


def spoiled(values, rows, fill):
    return np.where(np.isin(ROW, rows), fill, values)


DISCRETE = {
    "ratings": (X, np.clip(np.round(3 + 0.15 * X + 0.5 * NOISE), 1, 5)),
    "imputed ratings": (X, spoiled(np.round(3 + 0.15 * X + 0.5 * NOISE), [1, 2], 3.71)),
    "mostly one value": (X, np.round(3 + 0.04 * X + 0.3 * NOISE)),
    "yes or no": (X, 1.0 * (0.2 * X + NOISE > 1)),
    "both axes": (np.round(X / 2.5), np.round(0.7 * np.round(X / 2.5) + 0.4 * NOISE)),
    "tenths": (X, np.round(0.02 * X + 0.04 * NOISE, 1)),
    "no ties": (1.0 * ROW, np.round(2.003 * ROW + 0.3 * NOISE)),
    "a limit": (X, np.maximum(0, 0.5 * X - 1.5 + NOISE)),
}


@pytest.mark.parametrize("noise", ["mixture", "student_t"])
@pytest.mark.parametrize(("x", "y"), DISCRETE.values(), ids=DISCRETE)
def test_tied_or_rounded_y_gives_about_the_slope_of_least_squares(x, y, noise):
    """A robust line is another estimator, so its interval and theirs need only overlap well."""
    beta, (best, se, _) = draws(passing(models.line(x, y, noise=noise)), "beta"), slope(x, y)
    assert abs(beta.mean() - best) < 2 * se
    assert 0.7 * se < beta.std() < 2 * se


CLEAN = {
    "1e20": (X, spoiled(Y, [7], 1e20), ROW != 7),
    "1e300": (X, spoiled(Y, [7], -1e300), ROW != 7),
    "many": (X, spoiled(Y, range(40), 9.97e36), ROW >= 40),
    "and outliers": (X, spoiled(Y + 40 * (ROW < 8), [0], -9999), ROW >= 8),
    "in x": (spoiled(X, [7], 1e20), Y, ROW != 7),
    "in both": (spoiled(X, range(30), -999), spoiled(Y, range(30), -999), ROW >= 30),
    "zeros": (X, spoiled(Y + 20, range(30), 0), ROW >= 30),
    "far but on the line": (np.where(ROW < 30, X + 1e4, X), np.where(ROW < 30, Y + 2e4, Y), ALL),
    "clocks": (86400.0 * ROW, 86400 * ROW * (1 + 2e-9) + 1e-3 * NOISE, ALL),
    "evenly spaced": (1.0 * ROW, 50 * ROW + NOISE, ALL),
}


@pytest.mark.parametrize(("x", "y", "clean"), CLEAN.values(), ids=CLEAN)
def test_a_line_has_the_slope_width_and_scatter_of_its_clean_rows(x, y, clean):
    fit, (best, se, sd) = passing(models.line(x, y)), slope(x[clean], y[clean])
    assert abs(draws(fit, "beta").mean() - best) < 0.3 * se
    assert draws(fit, "beta").std() == pytest.approx(se, rel=0.2)
    floor = fit["constant_data"]["y_floor"].item()
    assert np.hypot(draws(fit, "sigma"), floor).mean() == pytest.approx(sd, rel=0.2)
    assert floor < 0.02 * sd or np.sum(y == 0) > 10
    assert np.array_equal(draws(fit, "p_outlier").mean((0, 1)) < 0.5, clean)


@pytest.mark.parametrize("noise", ["normal", "student_t"])
def test_tiny_noise_under_any_noise_model_or_prior(noise):
    y, priors = 1 + 2 * X + 1e-10 * NOISE, {"beta": ("normal", 0, 10)} if noise == "normal" else {}
    post = models.line(X, y, 1e-11, noise, priors=priors)
    beta, (best, se, _) = draws(passing(post), "beta"), slope(X, y)
    assert abs(beta.mean() - best) < 0.5 * se
    assert beta.std() == pytest.approx(se, rel=0.2)


def test_a_far_value_under_normal_noise_counts_by_its_error():
    post = models.line(X, spoiled(Y, [7], 1e20), spoiled(1.0, [7], 1e20), "normal", scatter=False)
    best, se, _ = slope(X[ROW != 7], Y[ROW != 7])
    assert abs(draws(passing(post), "beta").mean() - best) < 0.3 * se
    with pytest.raises(ValueError, match=r"y must be below 1e\+150.*row 7"):
        models.line(X, spoiled(Y, [7], 1e300), noise="normal")


def test_many_fill_values_in_x_do_not_flatten_a_weak_line():
    y = 0.2 * X + NOISE
    clean = draws(passing(models.line(X[30:], y[30:])), "beta")
    beta = draws(passing(models.line(spoiled(X, range(30), -999), y)), "beta")
    assert abs(beta.mean() - clean.mean()) < 0.3 * clean.std()


def test_zoomed_coordinates_are_exact():
    y = 1 + 2 * X + 1e-5 * NOISE
    post = models.line(X, y, noise="normal", parametrization="angle")
    plain = {key: value for key, value in post.data.items() if key != "rough_line"}
    other = jaxfit.Posterior(post.model, plain, "angle")
    assert jaxfit.check(post)
    gaps = []
    for z in np.random.default_rng(0).normal(size=(4, 3)):
        gaps.append(post.logdensity(z) - other.logdensity(other.unconstrain(post.constrain(z))))
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize("y", [DISCRETE["ratings"][1], DISCRETE["no ties"][1], CLEAN["1e20"][1]])
def test_the_floor_and_the_far_rows_follow_the_units(y):
    rng, x = np.random.default_rng(0), 1.0 * ROW
    tidy = models.line(x, y, parametrization="angle")
    for shift, factor in zip(rng.normal(0, 100, 5), 10 ** rng.uniform(-9, 9, 5), strict=True):
        other = tidy.with_data(x=x / factor, y=(y + shift) * factor)
        z = rng.normal(size=tidy.dim)
        np.testing.assert_allclose(
            other.log_likelihood(z) + np.log(factor), tidy.log_likelihood(z), rtol=1e-6
        )


GROUP, YEAR, (U, V) = ROW % 8, RNG.integers(2000, 2021, 100) * 1.0, RNG.normal(size=(2, 100))
LEVELS = RNG.normal(size=8)[GROUP]
REGRESSIONS = {
    "year and its square": ([YEAR**2, YEAR], 0.1 * (YEAR - 2010) ** 2 + LEVELS + NOISE),
    "a small difference": ([U, U + 1e-4 * V], 3 * V + LEVELS + NOISE),
    "cancelled by the groups": ([100 * GROUP + U, V], 5 * U + LEVELS + NOISE),
    "tiny noise": ([U, V], 2 * U + LEVELS + 1e-9 * NOISE),
    "a redundant column": ([V, 1.0 * (U > 0), 1.0 * (U <= 0)], V + (U > 0) + LEVELS + NOISE),
}


@pytest.mark.parametrize(("columns", "y"), REGRESSIONS.values(), ids=REGRESSIONS)
def test_a_regression_agrees_with_least_squares(columns, y):
    fit = passing(models.varying_intercepts(y, GROUP, dict(enumerate(columns))))
    centred = np.transpose(columns) - np.mean(columns, 1)
    best, se, sd = least_squares(np.column_stack([centred, np.eye(8)[GROUP]]), y)
    assert abs(draws(fit, "beta")[..., 0].mean() - best) < 0.5 * se
    assert draws(fit, "beta")[..., 0].std() == pytest.approx(se, rel=0.15)
    assert draws(fit, "sigma_y").mean() == pytest.approx(sd, rel=0.05)


def test_very_rare_events_are_not_pulled_towards_even_odds():
    k = np.array([400, 2500, 900, 1300, 700])
    mu = jaxfit.reference(models.hierarchical_binomial(k, 1e12))["mu"]
    assert abs(mu.mean - np.log(k / 1e12).mean()) < 0.25 * mu.sd < 0.15


def test_a_study_that_says_nothing_changes_nothing_and_precise_ones_are_sampled():
    effect = np.array([4.0, 5.5, 5.1, 6.0])
    few = models.hierarchical_normal(effect, 0.5)
    more = models.hierarchical_normal([*effect, 1e20], [0.5] * 4 + [1e20])
    assert jaxfit.reference(more)["sigma"].mean == pytest.approx(
        jaxfit.reference(few)["sigma"].mean, 1e-4
    )
    precise = few.with_data(se=1e-10)
    assert_mean(draws(passing(precise), "sigma"), jaxfit.reference(precise)["sigma"].mean)


def assert_same(post, other):
    assert jax.tree.structure(post.data) == jax.tree.structure(other.data)
    jax.tree.map(np.testing.assert_array_equal, post.data, other.data)
    assert {k: list(v) for k, v in post.coords.items()} == {
        k: list(v) for k, v in other.coords.items()
    }


@pytest.mark.parametrize(
    ("build", "old", "new"),
    [
        (models.line, {"x": X, "y": Y, "y_err": 0.5}, {"x": X[:9] + 50, "y": 1e3 * Y[:9]}),
        (models.line, {"x": X, "y": Y}, {"y": np.round(Y / 9)}),
        (
            models.hierarchical_normal,
            {"effect": U[:5], "se": 0.1, "labels": [*"abcde"]},
            {"effect": Y[:5]},
        ),
        (models.hierarchical_binomial, {"successes": [1, 2], "trials": 9}, {"trials": 1e9}),
        (
            models.varying_intercepts,
            {"y": Y, "group": GROUP + 1, "covariates": {"u": U}},
            {"y": 99 * Y},
        ),
        (models.varying_intercepts, {"y": Y, "group": GROUP}, {"group": ROW % 3 + 5}),
    ],
)
def test_with_data_gives_what_the_same_call_would_and_keeps_the_users_priors(build, old, new):
    options = {"priors": {"sigma": ("half_cauchy", 2)}, "parametrization": "centered"}
    post = build(**old, **options).with_data(**new).with_data()
    assert_same(post, build(**old | new, **options))
    assert (post.parametrization, post.data["priors"]["sigma"].written()) == (
        "centered",
        ["half_cauchy", 2],
    )


def test_with_data_takes_a_regressions_own_keys_by_the_old_labels():
    def build(y, group, u, v):
        return models.varying_intercepts(y, group, {"u": u, "v": v}, parametrization="centered")

    post, rows = build(Y, 10 * GROUP, U, V), GROUP > 2
    expected = build(Y[rows], 10 * GROUP[rows], U[rows], V[rows])
    for x in (np.column_stack([U, V])[rows], pd.DataFrame({"v": V, "u": U})[rows]):
        assert_same(post.with_data(y=Y[rows], group_index=GROUP[rows], x=x), expected)
    with pytest.raises(ValueError, match="must count the 8 groups from 0"):
        post.with_data(group_index=GROUP + 1)


@pytest.mark.parametrize(
    "name", ["line_hogg", "crossing_lines", "radon", "efron_morris", "mixed_groups"]
)
def test_the_catalogues_priors_stay(name):
    post = load(name, "centered")
    (key,) = post.model.observed
    changed = post.with_data(**{key: post.data[key] * 0})
    jax.tree.map(np.testing.assert_array_equal, changed.data["priors"], post.data["priors"])
