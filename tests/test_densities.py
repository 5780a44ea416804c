import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxfit
from jaxfit import densities
from tests.helpers import assert_mean, draws, load

RNG = np.random.default_rng(0)
X, POSITIVE = RNG.normal(0, 3, 50), np.exp(RNG.normal(0, 2, (3, 50)))
A, B, C = POSITIVE
TRIALS = RNG.integers(0, 100, 50)
HITS = RNG.binomial(TRIALS, 0.3)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("student_t", (X, A, 0.5, B), stats.t.logpdf(X, A, 0.5, B)),
        ("half_normal", (A, B), stats.halfnorm.logpdf(A, scale=B)),
        ("half_cauchy", (A, B), stats.halfcauchy.logpdf(A, scale=B)),
        ("inverse_gamma", (A, B, C), stats.invgamma.logpdf(A, B, scale=C)),
        ("binomial_logit", (HITS, TRIALS, X), stats.binom.logpmf(HITS, TRIALS, special.expit(X))),
        ("mixture", (0.3, X, -A), np.logaddexp(np.log(0.3) + X, np.log(0.7) - A)),
    ],
)
def test_densities_match_scipy(name, args, expected):
    np.testing.assert_allclose(getattr(densities, name)(*args), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    ("nu", "expected"),
    [(1e4, -2.9187636), (1e6, -2.9189368), (1e8, -2.9189385), (1e16, -2.9189385)],
)
def test_student_t_with_large_nu(nu, expected):
    value, gradient = jax.value_and_grad(densities.student_t, 1)(2.0, nu)
    assert value == pytest.approx(expected, abs=1e-7)
    assert gradient == pytest.approx(-1.75 / nu**2, rel=1e-2, abs=1e-20)


def test_student_t_gradient_in_nu_matches_digamma():
    gradient = jax.vmap(jax.grad(lambda nu: densities.student_t(0.0, nu)))(A)
    expected = (special.digamma((A + 1) / 2) - special.digamma(A / 2) - 1 / A) / 2
    np.testing.assert_allclose(gradient, expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("k", "n", "logit", "value", "gradient"),
    [
        (12, 50, 0.0, -9.135005, -13),
        (49, 50, 40.0, -36.087977, -1),
        (0, 50, -800.0, 0, 0),
        (9000, 30_000_000, -8.1, -6.061055, -103.4109),
    ],
)
def test_binomial_at_hard_points(k, n, logit, value, gradient):
    found = jax.value_and_grad(densities.binomial_logit, 2)(k, n, logit)
    assert found[0] == pytest.approx(value, abs=1e-6)
    assert found[1] == pytest.approx(gradient, abs=1e-4)


def test_binomial_curvature_at_zero():
    assert jax.hessian(densities.binomial_logit, 2)(12, 50, 0.0) == pytest.approx(-12.5)


@pytest.mark.parametrize(
    ("residual", "logit", "expected"),
    [(0.5, -800.0, -1.532644), (300.0, special.logit(0.1), -2817.1078)],
)
def test_mixture_at_hard_points(residual, logit, expected):
    post = load("line_mixture", "angle").with_data(x=[0.0], y=[residual], y_err=[0.25])
    x = jnp.array([0, 0, logit, 0, np.log(4**2 - 0.25**2) / 2])
    assert post.log_likelihood(x)[0] == pytest.approx(expected, rel=1e-6)
    assert np.isfinite(post.logdensity(x))
    assert np.isfinite(jax.grad(post.logdensity)(x)).all()


def test_a_flat_prior_on_sigma_gets_its_jacobian():
    model = jaxfit.Model(
        {"mean": jaxfit.Real(), "sigma": jaxfit.Positive()},
        lambda p, data: 0.0,
        lambda p, data: jax.scipy.stats.norm.logpdf(data["y"], p["mean"], p["sigma"]),
    )
    post = jaxfit.Posterior(model, {"y": [4.1, 5.3, 3.6, 6.0, 5.0, 4.4]})
    assert_mean(draws(jaxfit.sample(post, draws=5000), "sigma") < 1.0631, 0.5)


def _line(p, data):
    prior = stats.uniform.logpdf(p["theta"], -np.pi / 2, np.pi) + stats.uniform.logpdf(
        p["alpha_p"], -0.5
    )
    return prior, data["y"] - p["alpha_p"] / np.cos(p["theta"]) - np.tan(p["theta"]) * data["x"]


def line_normal(p, data):
    prior, residual = _line(p, data)
    return prior, stats.norm.logpdf(residual, 0, 0.2)


def line_student_t(p, data):
    prior, residual = _line(p, data)
    return prior + stats.invgamma.logpdf(p["nu"], 1), stats.t.logpdf(residual, p["nu"], 0, 0.2)


def line_mixture(p, data):
    prior, residual = _line(p, data)
    prior += stats.norm.logpdf(p["bg_mean"]) + stats.halfnorm.logpdf(p["bg_sigma"], scale=3)
    background = stats.norm.pdf(data["y"], p["bg_mean"], np.hypot(0.2, p["bg_sigma"]))
    return prior, np.log(p["q"] * background + (1 - p["q"]) * stats.norm.pdf(residual, 0, 0.2))


def efron_morris(p, data):
    prior = stats.norm.logpdf(p["mu"], 0, 3) + stats.halfnorm.logpdf(p["sigma"], scale=3)
    prior += stats.norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum()
    return prior, stats.binom.logpmf(data["successes"], 45, special.expit(p["alpha"]))


def eight_schools(p, data):
    prior = stats.norm.logpdf(p["mu"], 0, 5) + stats.halfcauchy.logpdf(p["sigma"], scale=5)
    prior += stats.norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum()
    return prior, stats.norm.logpdf(data["effect"], p["alpha"], data["se"])


def funnel(p, data):
    return stats.norm.logpdf(p["v"], 0, 3) + stats.norm.logpdf(
        p["x"], 0, np.exp(p["v"] / 2)
    ).sum(), []


@pytest.mark.parametrize(
    "reference", [line_normal, line_student_t, line_mixture, efron_morris, eight_schools, funnel]
)
def test_every_form_is_scipys_density_times_its_jacobian(reference):
    name = reference.__name__
    for form in [*load(name, "centered").model.parametrizations, "auto"]:
        post = load(name, form)
        jacobian = jax.jit(
            jax.jacfwd(lambda x, t=post.target: jax.flatten_util.ravel_pytree(t.params(x))[0])
        )
        for x in np.random.default_rng(1).uniform(-1, 1, (3, post.dim)):
            prior, terms = reference(jax.device_get(post.constrain(x)), post.data)
            expected = prior + np.sum(terms) + np.linalg.slogdet(jacobian(x))[1]
            assert post.logdensity(x) == pytest.approx(expected, rel=1e-9)
            np.testing.assert_allclose(post.log_likelihood(x), terms, rtol=1e-9)
            np.testing.assert_allclose(post.unconstrain(post.constrain(x)), x, atol=1e-9)
