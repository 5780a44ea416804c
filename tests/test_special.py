import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from scipy import special, stats

import jaxfit
from jaxfit._engine.jaxpr import with_replacements
from jaxfit._engine.special import betaln, lgamma

RNG = np.random.default_rng(0)
POSITIVE = np.r_[10 ** RNG.uniform(-12, 15, 300), RNG.uniform(0, 20, 300), 1:10, 1e-150, 1e150]
NEGATIVE = -RNG.uniform(0, 30, 100)


@pytest.mark.parametrize("x", [POSITIVE, np.r_[POSITIVE, NEGATIVE]], ids=["positive", "mixed"])
def test_log_gamma_and_its_gradient_are_scipys(x):
    gradient = jax.grad(lambda x: lgamma(x).sum())(x)
    np.testing.assert_allclose(lgamma(x), special.gammaln(x), rtol=1e-13, atol=1e-13)
    np.testing.assert_allclose(gradient, special.digamma(x), rtol=1e-12, atol=1e-12)


def test_log_gamma_has_its_poles():
    values = lgamma(jnp.array([0, -1, -7, np.inf, np.nan]))
    np.testing.assert_array_equal(values, [np.inf] * 4 + [np.nan])


def test_log_beta_and_its_gradient_are_scipys():
    a, b = np.r_[RNG.uniform(-9, 20, (2, 500)).T, 10 ** RNG.uniform(-9, 2, (500, 2))].T
    gradient = jax.grad(lambda a: betaln(a, b).sum())(a)
    np.testing.assert_allclose(betaln(a, b), special.betaln(a, b), rtol=1e-12, atol=1e-12)
    exact = special.digamma(a) - special.digamma(a + b)
    np.testing.assert_allclose(gradient, exact, rtol=1e-9, atol=1e-12 * (1 + 1 / abs(a).min()))


def test_log_beta_does_not_cancel():
    a = POSITIVE[POSITIVE < 1e100]
    exact = -np.log(a) - np.log1p(a)  # B(a, 2) = 1 / (a (a + 1))
    np.testing.assert_allclose(betaln(a, jnp.array(2.0)), exact, rtol=1e-13, atol=1e-13)


def test_a_model_with_gamma_functions_keeps_its_density_and_loses_the_library_calls():
    y = np.array([0, 3, 11, 250])
    model = jaxfit.Model(
        {"k": jaxfit.Positive()},
        lambda p, data: jax_stats.gamma.logpdf(2.0, p["k"]),
        lambda p, data: jax_stats.nbinom.logpmf(data["y"], p["k"], 0.3),
    )
    post = jaxfit.Posterior(model, {"y": y}, "centered")
    for k in (0.01, 3.0, 1e4):
        exact = stats.gamma.logpdf(2, k) + stats.nbinom.logpmf(y, k, 0.3).sum() + np.log(k)
        assert post.logdensity(np.log([k])) == pytest.approx(exact, rel=1e-10)
    program = str(jax.make_jaxpr(post.logdensity)(np.zeros(1)))
    assert "lgamma" not in program
    assert "bitcast" not in program  # JAX's own betaln has it from version 0.12.


def test_a_namesake_of_betaln_is_left_alone():
    @jax.jit
    def _betaln(a, b):
        return jax.scipy.special.betaln(a, b) + 1

    value = with_replacements(_betaln, np.array(2.0), np.array(3.0))
    assert value == pytest.approx(1 - np.log(12))
