"""The catalogue's posteriors against quadrature, within Monte Carlo error."""

import itertools

import numpy as np
import pytest

import jaxfit
from tests.helpers import assert_mean, assert_moments, draws, load, long_fit

LINES = {
    "line_normal": {"theta": (0.64778, 0.02253), "alpha_p": (0.09786, 0.04118)},
    "line_student_t": {
        "theta": (0.77503, 0.03811),
        "alpha_p": (0.03745, 0.08015),
        "nu": (1.13868, 0.44932),
    },
    "line_mixture": {
        "theta": (0.78792, 0.02885),
        "alpha_p": (0.03818, 0.05609),
        "q": (0.33207, 0.12792),
        "bg_mean": (-0.40516, 0.41337),
        "bg_sigma": (0.780, 0.541),
    },
}
# Over 4% of these variances lies in tails that a run seldom visits, so their Monte Carlo error
# cannot be estimated. These are the mean squared deviations, clipped at 3 sd, by quadrature.
CLIPPED = {("line_mixture", "theta"): 7.9451e-4, ("line_mixture", "alpha_p"): 3.00737e-3}
P_OUTLIER = [
    0.775,
    0.084,
    1,
    0.06,
    1,
    0.124,
    0.122,
    0.161,
    0.165,
    0.069,
    1,
    0.013,
    0.012,
    0.012,
    0.047,
]
THREE_DIGITS = 0.0005 / 3**0.5


@pytest.mark.parametrize("form", ["angle", "slope", "auto"])
@pytest.mark.parametrize("name", LINES)
def test_lines(name, form):
    fit = long_fit(name, form)
    assert jaxfit.diagnose(fit).ok
    for parameter, (mean, sd) in LINES[name].items():
        values = draws(fit, parameter)
        if clipped := CLIPPED.get((name, parameter)):
            assert_mean(values, mean)
            assert_mean(np.minimum((values - mean) ** 2, (3 * sd) ** 2), clipped)
        else:
            assert_moments(values, mean, sd, THREE_DIGITS * (parameter == "bg_sigma"))
    theta = draws(fit, "theta")
    np.testing.assert_allclose(draws(fit, "beta"), np.tan(theta))
    np.testing.assert_allclose(draws(fit, "alpha") * np.cos(theta), draws(fit, "alpha_p"))
    for i, exact in enumerate(P_OUTLIER if name == "line_mixture" else []):
        assert_mean(draws(fit, "p_outlier")[..., i], exact, THREE_DIGITS)


@pytest.mark.parametrize("form", ["noncentered", "auto"])
def test_efron_morris(form):
    fit = long_fit("efron_morris", form)
    assert jaxfit.diagnose(fit).ok
    assert_moments(draws(fit, "mu"), -1.02586, 0.09341)
    assert_moments(draws(fit, "sigma"), 0.16845, 0.11352)
    assert_mean(draws(fit, "alpha")[..., 0], -0.88248)
    assert_mean(draws(fit, "alpha")[..., -1], -1.14727)
    assert_mean(draws(fit, "sigma") < 0.05, 0.15852)
    assert_mean(draws(fit, "sigma") < 0.01, 0.03149)


@pytest.mark.parametrize("form", ["noncentered", "partial", "auto"])
def test_eight_schools(form):
    fit = long_fit("eight_schools", form)
    assert_moments(draws(fit, "mu"), 4.39682, 3.31770)
    assert_moments(draws(fit, "sigma"), 3.59771, 3.21996)
    assert_mean(draws(fit, "sigma") < 1, 0.19993)


@pytest.mark.parametrize("form", ["noncentered", "auto"])
def test_funnel(form):
    fit = long_fit("funnel", form)
    assert jaxfit.diagnose(fit).ok
    assert_moments(draws(fit, "v"), 0, 3)
    assert_mean(draws(fit, "v") < -4, 0.091211)
    assert_moments(draws(fit, "x")[..., 0] * np.exp(-draws(fit, "v") / 2), 0, 1)


def test_centered_efron_morris_diverges_and_is_told_so():
    with pytest.warns(jaxfit.SamplingWarning, match='divergent.*sigma is small.*"noncentered"'):
        fit = jaxfit.sample(load("efron_morris", "centered"), warmup=2000, draws=10_000)
    assert "divergences" in {problem.kind for problem in jaxfit.diagnose(fit).problems}


@pytest.mark.parametrize("name", [*LINES, "efron_morris", "eight_schools", "funnel"])
def test_auto_diverges_at_most_once_in_ten_thousand_draws(name):
    assert long_fit(name)["sample_stats"]["diverging"].sum() <= 4


def compare(fits, **options):
    with pytest.warns(jaxfit.SamplingWarning) as caught:
        table = jaxfit.compare(fits, **options)
    return table, " ".join(str(warning.message) for warning in caught)


def test_loo_ranks_the_mixture_then_student_t_then_normal():
    table, warned = compare({name: long_fit(name) for name in LINES}, method="bb-pseudo-bma")
    assert list(table.index) == ["line_mixture", "line_student_t", "line_normal"]
    assert "'line_normal' is unreliable" in warned
    # The tolerances are those of importance sampling, which fails on the normal line's outlier.
    np.testing.assert_allclose(table["elpd"][:2], [-14.548, -18.273], atol=0.15)
    np.testing.assert_allclose(table["se"][:2], [3.90, 5.18], atol=0.1)
    assert table["elpd"].iloc[2] == pytest.approx(-72.951, abs=1)
    np.testing.assert_allclose(table["weight"], [0.88, 0.12, 0], atol=0.04)


@pytest.mark.parametrize("method", ["stacking", "pseudo-bma"])
def test_the_order_of_the_fits_does_not_matter(method):
    fits = {name: long_fit(name).isel(draw=slice(2000)) for name in LINES}
    tables = [
        compare(dict(order), method=method)[0] for order in itertools.permutations(fits.items())
    ]
    assert all(table.equals(tables[0]) for table in tables)
    assert tables[0]["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize("fault", ["frozen", "nan"])
def test_a_failed_run_wins_no_comparison(fault):
    spoiled = long_fit("line_mixture").isel(draw=slice(2000)).copy(deep=True)
    if fault == "frozen":
        spoiled["posterior"]["q"].values[0] = 0.3
    else:
        spoiled["log_likelihood"]["y"].values[0, 0, 0] = np.nan
    table, warned = compare({"best": spoiled, "worst": long_fit("line_normal")})
    assert list(table.index) == ["worst", "best"]
    assert list(table["weight"]) == [1, 0]
    assert "'best' fails its verdict" in warned


def test_fits_of_different_data_are_refused():
    post = load("line_normal")
    other = jaxfit.sample(post.with_data(y=post.data["y"] + 0.01))
    with pytest.raises(ValueError, match="different data: 'y' differs"):
        jaxfit.compare({"a": long_fit("line_normal"), "b": other})
