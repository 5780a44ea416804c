from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import norm

import jaxfit
from jaxfit import Angle, Compose, Interval, NonCentered, Positive, Real
from jaxfit.auto.warp import Warp
from jaxfit.core.target import Target
from jaxfit.densities import half_cauchy
from tests.helpers import load

MODEL = jaxfit.Model(
    {
        "alpha": Real(),
        "beta": Real(),
        "sigma": Positive(),
        "q": Interval([0, -3], [1, 5], 2),
        "a": Real((2, 3)),
    },
    lambda p, data: sum(norm.logpdf(value).sum() for value in p.values()),
)


@dataclass(frozen=True)
class Sinh(jaxfit.Bijector):
    name: str
    sign: float = 1.0
    undo: object = jnp.arcsinh

    def forward(self, values, data):
        z = values[self.name]
        return values | {self.name: jnp.sinh(z)}, self.sign * jnp.sum(jnp.log(jnp.cosh(z)))

    def inverse(self, values, data):
        return values | {self.name: self.undo(values[self.name])}


WEIGHTS = np.linspace(0, 1, 6).reshape(2, 3)
BIJECTORS = {
    "supports": Compose(),
    "angle": Angle(),
    "noncentered": NonCentered("a", loc="alpha", scale="sigma"),
    "weights": NonCentered("a", loc="alpha", scale="sigma", centering=WEIGHTS),
    "one weight": NonCentered("a", loc=2, scale=lambda p, data: p["sigma"] ** 2, centering=0.3),
    "composed": Compose(Angle(), NonCentered("a", loc="beta", scale="sigma"), Sinh("a")),
    "warp": Warp(("beta", "a"), np.arange(7.0), np.random.default_rng(0).exponential(size=(3, 7))),
}


@pytest.mark.parametrize("bijector", BIJECTORS.values(), ids=BIJECTORS)
def test_log_determinant_and_inverse_match_autodiff(bijector):
    target = Target.build(MODEL, None, bijector)

    @jax.jit
    def evaluate(x):
        params, log_det = target.bijector.forward(target.split(x), None)
        jacobian = jax.jacobian(lambda x: ravel_pytree(target.params(x))[0])(x)
        return log_det, jnp.linalg.slogdet(jacobian)[1], target.unconstrain(params)

    for x in np.random.default_rng(0).normal(0, 1.5, (20, target.dim)):
        claimed, true, back = evaluate(x)
        np.testing.assert_allclose(claimed, true, atol=1e-7)
        np.testing.assert_allclose(back, x, atol=1e-7)


def test_a_weight_of_one_is_centered_and_of_zero_is_not():
    post = jaxfit.Posterior(MODEL, None, BIJECTORS["weights"])
    x = np.linspace(-1, 1, post.dim)
    p, z = post.constrain(x), post.target.split(x)["a"]
    np.testing.assert_allclose(p["a"][1, 2], z[1, 2])
    np.testing.assert_allclose(p["a"][0, 0], p["alpha"] + p["sigma"] * z[0, 0])


def test_an_interval_keeps_its_precision_at_both_ends():
    np.testing.assert_allclose(Interval(0, 1).constrain(jnp.array(-100.0))[0], np.exp(-100))
    np.testing.assert_allclose(Interval(-1, 0).constrain(jnp.array(100.0))[0], -np.exp(-100))


def test_a_parametrization_reads_well():
    assert repr(load("efron_morris", "noncentered").bijector) == (
        "Compose(Constrain(sigma: Positive), NonCentered('alpha', loc='mu', scale='sigma'))"
    )


@pytest.mark.parametrize(
    ("bijector", "message"),
    [
        (NonCentered("sigma", loc="alpha"), "'sigma' is Positive"),
        (NonCentered("b"), "Unknown parameter"),
        (NonCentered("a", scale="tau"), "Unknown loc or scale 'tau'"),
        (NonCentered("a", centering=1.5), "centering must be 0 to 1"),
        (NonCentered("a", centering=[0.5] * 4), r"shape \(2, 3\)"),
        (NonCentered("beta", loc="a"), "must return the shapes"),
        (Angle(intercept="a"), "one shape"),
        (Angle(angle="sigma"), "already has"),
        (Sinh("missing"), "cannot be applied"),
        ("sideways", "Unknown parametrization"),
        ("noncentered", "No location-scale group"),
    ],
)
def test_a_bijector_that_does_not_fit_is_refused(bijector, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.Posterior(MODEL, None, bijector)


def test_check_passes_a_right_bijector():
    assert jaxfit.check(jaxfit.Posterior(MODEL, None, Compose(Angle(), Sinh("a"))))


@pytest.mark.parametrize(
    ("bijector", "message"),
    [
        (Sinh("a", sign=0.0), "Sinh.*log-determinant is missing"),
        (Sinh("a", sign=-1.0), "Sinh.*sign flipped"),
        (Sinh("a", sign=2.0), "Sinh.*log-determinant is wrong"),
        (Sinh("a", undo=jnp.tanh), "inverse does not undo forward.*changes a"),
    ],
)
def test_check_names_a_bijectors_fault(bijector, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.check(jaxfit.Posterior(MODEL, None, Compose(Angle(), bijector)))


def test_check_names_a_gradient_that_is_not_finite():
    model = jaxfit.Model(
        {"good": Real(), "bad": Real()},
        lambda p, data: -(p["good"] ** 2) - jnp.where(p["bad"] > 0, jnp.sqrt(p["bad"]), 0.0),
    )
    with pytest.raises(ValueError, match=r"gradient is not finite.*terms in bad,"):
        jaxfit.check(jaxfit.Posterior(model, None, "centered"))


def schools_by_hand(mu_sd):
    def effects(p, data):
        return {"alpha": p["mu"] + p["sigma"] * p["z"]}

    model = jaxfit.Model(
        {"z": Real(8), "mu": Real(), "sigma": Positive()},
        lambda p, data: (
            -0.5 * (p["mu"] / mu_sd) ** 2 + half_cauchy(p["sigma"], 5) - 0.5 * p["z"] @ p["z"]
        ),
        lambda p, data: norm.logpdf(data["effect"], effects(p, data)["alpha"], data["se"]),
        derived=effects,
    )
    return jaxfit.Posterior(model, load("eight_schools").data, "centered")


def test_check_confirms_two_forms_of_one_posterior():
    assert jaxfit.check(load("eight_schools", "centered"), schools_by_hand(5))
    assert jaxfit.check(load("line_mixture", "angle"), load("line_mixture", "slope"))


def test_check_tells_two_posteriors_apart():
    with pytest.raises(ValueError, match="two posteriors differ"):
        jaxfit.check(load("eight_schools", "centered"), schools_by_hand(5.1))
    with pytest.raises(ValueError, match="cannot be compared"):
        jaxfit.check(load("eight_schools", "centered"), load("line_normal", "angle"))
