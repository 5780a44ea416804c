import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import laplace, norm, poisson

import jaxfit
from benchmarks.targets import HIERARCHIES
from jaxfit import Auto, Model, NonCentered, Positive, Posterior, Real
from jaxfit.auto.conditional import Conditional
from jaxfit.auto.search import find_groups
from jaxfit.densities import half_normal
from tests.helpers import Z, assert_mean, assert_moments, draws, efficiency, load, passing, quietly


@functools.cache
def problem(name):
    post = HIERARCHIES[name]("centered")
    return post.model, post.data


def structure(model, data):
    return {g.name: set(g.parents) for g in find_groups(Posterior(model, data, "centered").target)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("regression", {"a": {"gamma", "tau"}}),
        ("nested", {"a": {"mu", "tau"}, "b": {"a", "sigma"}}),
        ("crossed", {"a": {"tau"}, "b": {"sigma"}}),
        ("horseshoe", {"beta": {"tau", "lam"}}),
        ("heavy_tailed", {"alpha": {"mu", "sigma"}}),
    ],
)
def test_groups_are_found_and_sampled_well_without_hints(name, expected):
    assert structure(*problem(name)) == expected
    post = jaxfit.adapt(Posterior(*problem(name)))
    fits = [quietly(Posterior(*problem(name)), draws=2500, seed=seed) for seed in range(3)]
    assert np.median([efficiency(fit) for fit in fits]) > 40  # Fixed forms reach 22 at most.
    assert np.median([fit["sample_stats"]["diverging"].sum() for fit in fits]) <= 1
    assert set(jaxfit.centering(post)["parameter"]) == set(expected)
    if name in {"regression", "nested"}:
        assert jaxfit.check(post, points=4)


def test_a_prior_written_by_hand_is_read_exactly():
    def log_prior(p, data):
        residual = p["a"] - p["mu"] * data["u"]
        return 1.5 * jnp.log(p["precision"]) - p["precision"] * (1 + residual @ residual / 2)

    model = Model({"a": Real(3), "precision": Positive(), "mu": Real()}, log_prior)
    data = {"u": np.array([1.0, 2.0, 3.0])}
    (group,) = find_groups(Posterior(model, data, "centered").target)
    values = {"mu": jnp.array(2.0), "precision": jnp.log(4.0)}
    np.testing.assert_allclose(group.loc(values, data), [2, 4, 6])
    np.testing.assert_allclose(group.scale(values, data), 0.5)


def test_a_prior_without_second_derivatives_has_no_groups():
    def on_host(fn, x):
        return jax.pure_callback(fn, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    opaque = jax.custom_vjp(lambda x: on_host(np.square, x))
    opaque.defvjp(
        lambda x: (opaque(x), x), lambda x, cotangent: (on_host(lambda x: 2 * x, x) * cotangent,)
    )
    model = Model({"m": Real(), "x": Real(2)}, lambda p, d: -opaque(p["x"] - p["m"]).sum())
    assert structure(model, None) == {}


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("weak", 0, 0.4),
        ("strong", 0.99, 1),
        ("mixed", [0] * 15 + [0.95] * 15, [0.3] * 15 + [1] * 15),
    ],
)
def test_auto_beats_both_fixed_forms_and_shows_its_choice(name, low, high):
    model, data = problem(name)
    fits = {form: quietly(Posterior(model, data, form)) for form in ("centered", "noncentered")}
    fit = passing(Posterior(model, data))
    others = [quietly(Posterior(model, data), seed=seed) for seed in range(1, 5)]
    assert np.median([*map(efficiency, [fit, *others])]) > 3.5 * max(map(efficiency, fits.values()))
    exact = jaxfit.reference(Posterior(model, data))["sigma"]
    assert_moments(draws(fit, "sigma"), exact.mean, exact.sd)
    table = jaxfit.centering(fit)
    assert np.all((table["centering"] >= low) & (table["centering"] <= high))
    np.testing.assert_allclose(table["data_precision"], data["se"] ** -2, rtol=1e-6)
    if name != "mixed":
        assert max(fits, key=lambda f: efficiency(fits[f])) == (
            "centered" if low else "noncentered"
        )


def test_partial_learns_weights_that_follow_the_data():
    post = jaxfit.adapt(Posterior(*problem("mixed"), "partial"))
    weights = jaxfit.centering(post)["centering"]
    assert weights[:15].max() < 0.4
    assert weights[15:].min() > 0.8


def test_groups_with_no_data_or_only_failures():
    post = jaxfit.models.hierarchical_binomial(
        [0, 0, 0, 9, 14, 3, 7, 12], [0, 20, 5, 40, 50, 30, 30, 45]
    )
    fit = passing(post, draws=2500)
    assert_moments((draws(fit, "alpha")[..., 0] - draws(fit, "mu")) / draws(fit, "sigma"), 0, 1)
    assert jaxfit.centering(fit)["centering"][0] < 1e-6


@pytest.mark.parametrize("form", ["noncentered", "auto"])
def test_a_log_normal_group_is_moved_on_the_log_scale(form):
    def log_prior(p, data):
        log_rate = jnp.log(p["rate"])
        group = norm.logpdf(log_rate, p["mu"], p["sigma"]) - log_rate
        return norm.logpdf(p["mu"]) + half_normal(p["sigma"]) + group.sum()

    model = Model({"mu": Real(), "sigma": Positive(), "rate": Positive(5)}, log_prior)
    fit = passing(Posterior(model, None, form))
    assert draws(fit, "rate").min() > 0
    assert_moments(np.log(draws(fit, "rate")[..., 0]), 0, np.sqrt(2))


def test_groups_can_be_named_or_described():
    only = Posterior(*problem("crossed"), Auto("b")).bijector.parts
    assert [part.moved for part in only if isinstance(part, Conditional)] == [("b",)]

    def log_prior(p, data):
        return half_normal(p["s"]) + laplace.logpdf(p["x"], 0, p["s"]).sum()

    model = Model({"s": Positive(), "x": Real(4)}, log_prior)
    with pytest.raises(ValueError, match="Describe it with NonCentered"):
        Posterior(model, None, Auto("x"))
    fit = passing(Posterior(model, None, Auto(NonCentered("x", scale="s"))), draws=2500)
    assert_mean(draws(fit, "s") < 0.1, 0.079656)


def test_a_fit_that_does_worse_gives_way_to_a_fixed_form(monkeypatch):
    def sabotage(self, evidence):
        return replace(self, likelihood=self.likelihood.standard(1e4), pull=1.0)

    monkeypatch.setattr(Conditional, "fit", sabotage)
    fit = quietly(load("eight_schools"))
    assert jaxfit.centering(fit)["centering"].max() < 1e-9
    assert_mean(draws(fit, "mu"), 4.39682)


def test_adapt_freezes_the_coordinates_and_leaves_its_argument_alone():
    post = load("eight_schools")
    x = np.linspace(-1, 1, post.dim)
    before, frozen = post.logdensity(x), jaxfit.adapt(post, seed=3)
    assert post.logdensity(x) == before != frozen.logdensity(x)
    assert jaxfit.adapt(frozen) is frozen
    assert jaxfit.check(frozen, load("eight_schools", "centered"), points=4)
    fit = passing(frozen)
    params = {name: draws(fit, name)[0, 0] for name in ("mu", "sigma", "alpha")}
    lp = frozen.logdensity(frozen.unconstrain(params))
    assert lp == pytest.approx(float(fit["sample_stats"]["lp"][0, 0]))


def test_pooling_does_not_hide_chains_in_different_modes():
    def log_prior(p, data):
        wide, narrow = norm.logpdf(p["x"], -20, 1).sum(), norm.logpdf(p["x"], 20, 0.01).sum()
        return jnp.logaddexp(wide, narrow)

    post = Posterior(Model({"x": Real(20)}, log_prior))
    with pytest.warns(jaxfit.SamplingWarning, match="chains disagree"):
        fit = jaxfit.sample(post, init=np.outer([-20, 20, 20, 20], np.ones(20)))
    assert np.sign(draws(fit, "x")[:, -1, 0]).tolist() == [-1, 1, 1, 1]


def test_a_model_with_no_hierarchy_does_at_least_as_well_as_plain_nuts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 4)) + rng.normal(1, 2, (80, 1))
    model = Model(
        {"beta": Real(4)},
        lambda p, data: norm.logpdf(p["beta"]).sum(),
        lambda p, data: poisson.logpmf(data["y"], jnp.exp(data["x"] @ p["beta"])),
    )
    data = {"x": x, "y": rng.poisson(np.exp(x @ [0.3, -0.2, 0.1, 0.1]))}
    plain, fitted = (passing(Posterior(model, data, form)) for form in ("centered", "auto"))
    assert efficiency(fitted) > efficiency(plain)
    a, b = draws(plain, "beta"), draws(fitted, "beta")
    error = a.std((0, 1)) * sum(1 / jaxfit.diagnose(fit).ess for fit in (plain, fitted)) ** 0.5
    assert np.all(np.abs(a.mean((0, 1)) - b.mean((0, 1))) < Z * error)


@pytest.mark.parametrize("warmup", [30, 60, 150])
def test_short_warm_ups_stay_correct(warmup):
    fit = quietly(load("eight_schools"), warmup=warmup, draws=2000)
    assert_mean(draws(fit, "sigma") < 1, 0.19993)
