"""`reference` against published quadrature and closed forms, and the catalogue against it."""

import functools

import numpy as np
import pytest
from scipy import integrate, stats

import jaxfit
from jaxfit import models
from jaxfit.bench.scoring import MAX_Z, accuracy
from jaxfit.references import hierarchy, line
from jaxfit.results.read import parameters
from tests.helpers import LINES, P_OUTLIER, load, quietly

reference = functools.cache(lambda name: jaxfit.reference(load(name, "centered")))
EXACT = LINES | {
    "efron_morris": {"mu": (-1.02586, 0.09341), "sigma": (0.16845, 0.11352)},
    "eight_schools": {"mu": (4.39682, 3.31770), "sigma": (3.59771, 3.21996)},
}


@pytest.mark.parametrize("name", EXACT)
def test_moments_agree_to_their_errors_or_the_digits_given(name):
    for parameter, (mean, sd) in EXACT[name].items():
        found, rounding = reference(name)[parameter], 5e-4 if parameter == "bg_sigma" else 5e-6
        assert abs(found.mean - mean) < rounding + 5 * found.mean_error
        assert abs(found.sd - sd) < rounding + 5 * found.sd_error
        assert found.mean_error < 2e-3 * sd
        assert "quadrature" in found.method


def test_tails_groups_and_outlier_probabilities():
    batting = reference("efron_morris")
    np.testing.assert_allclose(batting["sigma"].cdf([0.05, 0.01]), [0.15852, 0.03149], atol=1e-5)
    np.testing.assert_allclose(batting["alpha"].mean[[0, -1]], [-0.88248, -1.14727], atol=1e-5)
    assert batting["sigma"].quantile(0.03149) == pytest.approx(0.01, abs=1e-5)
    assert reference("funnel")["v"].cdf(-4) == pytest.approx(0.091211, abs=1e-6)
    np.testing.assert_allclose(reference("line_mixture")["p_outlier"].mean, P_OUTLIER, atol=1e-3)
    assert reference("crossing_lines")["beta"].cdf(0) == pytest.approx(0.5, abs=1e-3)
    assert np.isnan(reference("line_mixture")["beta"].sd)  # It has Cauchy tails.


def test_eight_schools_against_one_dimensional_quadrature():
    data = load("eight_schools", "centered").data
    y, se = data["effect"], data["se"]

    def joint(sigma, below=np.inf):
        """The density of sigma, times the probability that the first school is below a value."""
        prior = 25 + sigma**2 * np.eye(8)
        covariance = prior + np.diag(se**2)
        gain = np.linalg.solve(covariance, prior[0])
        share = stats.norm.cdf(below, gain @ y, np.sqrt(prior[0, 0] - gain @ prior[0]))
        return stats.multivariate_normal.pdf(y, cov=covariance) / (25 + sigma**2) * share

    def total(top=np.inf, below=np.inf):
        return integrate.quad(joint, 0, top, (below,), epsabs=0)[0]

    found = reference("eight_schools")
    assert abs(found["sigma"].cdf(1) - total(top=1) / total()) < 2 * found["sigma"].cdf_error
    for value in (-5, 6, 20):
        assert abs(found["alpha"].cdf(value)[0] - total(below=value) / total()) < 2e-4


@pytest.mark.parametrize(("trials", "misses"), [(1e9, False), (1e13, False), (1e9, True)])
def test_rare_events_against_their_normal_limit(trials, misses):
    k = np.array([1000, 1010, 990, 1020, 980])
    y, grid = np.log(k / (trials - k)) * (-1) ** misses, np.geomspace(1e-6, 20, 2001)
    covariances = [9 + np.diag(1 / k + sigma**2) for sigma in grid]
    density = [stats.multivariate_normal.logpdf(y, cov=c) for c in covariances] - grid**2 / 18
    below = integrate.cumulative_trapezoid(np.exp(density - density.max()), grid, initial=0)
    post = models.hierarchical_binomial(
        trials - k if misses else k, trials, priors={"mu": ("normal", 0, 3)}
    )
    np.testing.assert_allclose(
        jaxfit.reference(post)["sigma"].cdf(grid), below / below[-1], atol=1e-3
    )


def test_nodes_that_miss_the_peak_are_an_error(monkeypatch):
    ridge = hierarchy._ridge

    def astray(target, u_sigma):
        centre, width, level = ridge(target, u_sigma)
        return np.array([centre + 30 * width * (u_sigma < -3), width, level])

    monkeypatch.setattr(hierarchy, "_ridge", astray)
    with pytest.raises(ValueError, match="not accurate enough"):
        jaxfit.reference(load("efron_morris", "centered"))


def test_a_line_with_normal_priors_against_its_closed_form():
    x, y = np.array([1.0, 2, 4, 7]), np.array([3.0, 5, 4, 12])
    priors = {"alpha": ("normal", 0, 2), "beta": ("normal", 0, 1)}
    found = jaxfit.reference(models.line(x, y, 1.0, "normal", scatter=False, priors=priors))["beta"]
    design = np.column_stack([np.ones(4), x])
    covariance = np.linalg.inv(design.T @ design + np.diag([0.25, 1]))
    law = stats.norm((covariance @ design.T @ y)[1], covariance[1, 1] ** 0.5)
    np.testing.assert_allclose([found.mean, found.sd], [law.mean(), law.std()], rtol=2e-4)
    assert abs(found.quantile(0.99) - law.ppf(0.99)) < found.quantile_error(0.99) < 0.01


def test_what_it_cannot_do_it_says(monkeypatch):
    with pytest.raises(ValueError, match="no reference for 'horseshoe' with this data"):
        jaxfit.reference(load("horseshoe", "centered").with_data(y=np.ones(100)))
    assert "long run" in reference("horseshoe")["tau"].method
    monkeypatch.setattr(line, "_PILOTS", 1)
    monkeypatch.setattr(line, "_MOST_NODES", 1)
    monkeypatch.setattr(line, "_BATCH", 2**8)
    with pytest.raises(ValueError, match="not accurate enough"):
        jaxfit.reference(load("line_mixture"))


@pytest.mark.parametrize("name", jaxfit.catalog())
def test_every_target_passes_and_matches_its_reference_by_default(name):
    def is_right(fit):
        diagnosis, errors = jaxfit.diagnose(fit), accuracy(parameters(fit), reference(name))
        close = errors["z"] < MAX_Z and errors["mean_error"] < 5 / np.sqrt(diagnosis.ess)
        return diagnosis.ok and close

    assert sum(is_right(quietly(load(name), seed=seed)) for seed in range(6)) >= 4


def test_the_maps_of_a_series_are_exact():
    assert jaxfit.check(*(load("random_walk", f) for f in ("noncentered", "auto")), points=2)
