"""The catalogue's posteriors against quadrature, within Monte Carlo error."""

import numpy as np
import pytest

import jaxfit
from tests.helpers import LINES, P_OUTLIER, assert_mean, assert_moments, draws, load, long_fit

# Over 4% of these variances lies in tails that a run seldom visits, so their Monte Carlo error
# cannot be estimated. These are the mean squared deviations, clipped at 3 sd, by quadrature.
CLIPPED = {("line_mixture", "theta"): 7.9451e-4, ("line_mixture", "alpha_p"): 3.00737e-3}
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
