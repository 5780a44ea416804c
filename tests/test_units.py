"""Warm-up finds the posterior in any units, and neither loses chains nor hides modes."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxfit
from benchmarks.reliability.units import AWKWARD, UNITS
from jaxfit.auto.conditional import Conditional
from jaxfit.warmup.metrics import log_volumes
from tests.helpers import RESEED, assert_mean, draws, passing, quietly


def gradients(fit):
    return fit.attrs["warmup_gradients"] + fit.attrs["draw_gradients"]


@pytest.mark.parametrize(("name", "shown"), [("poisson", "b"), ("varying_intercepts", "tau")])
def test_any_units_cost_less_than_twice_what_hints_do(name, shown):
    def first(fit):
        return draws(fit, shown).reshape(4, 1000, -1)[..., 0]

    hinted, plain = passing(UNITS[name](1.0, True)), UNITS[name](1.0, False)
    error = first(hinted).std() / np.sqrt(jaxfit.diagnose(hinted).ess)
    for unit in 1e-6, 1e6:
        fit = passing(plain.with_data(**UNITS[name](unit, False).data))
        assert gradients(fit) < 2 * gradients(hinted)
        assert_mean(first(fit) / (unit if shown == "tau" else 1), first(hinted).mean(), error)


def test_a_start_is_found_where_only_a_tiny_coefficient_is_finite():
    model = jaxfit.Model({"b": jaxfit.Real()}, lambda p, _: -jnp.cosh(1e12 * p["b"]))
    assert_mean(draws(passing(jaxfit.Posterior(model)), "b") > 0, 0.5)


def test_redundant_terms_under_precise_data_cost_what_an_ordinary_hierarchy_does():
    post = AWKWARD["redundant_terms"]()
    fit, (t,), y, arm = passing(post), *(post.data[key] for key in ("t", "y", "arm"))
    assert gradients(fit) < 150_000
    slopes, arms = np.polyfit(t, y.T, 1)[0], draws(fit, "arms")[:, :, 1]
    assert_mean(arms[..., 2] - arms[..., 0], slopes[arm == 2].mean() - slopes[arm == 0].mean())


def test_what_subgroups_tell_their_group_levels_off_as_their_spread_shrinks():
    region, error = np.arange(8) // 2, 0.1

    def log_prior(p, data):
        top = norm.logpdf(jnp.log(p["within"]), np.log(error)) + norm.logpdf(p["mu"])
        upper = norm.logpdf(p["region"], p["mu"]).sum()
        return top + upper + norm.logpdf(p["site"], p["region"][data["region"]], p["within"]).sum()

    params = {"mu": jaxfit.Real(), "within": jaxfit.Positive()}
    params |= {"region": jaxfit.Real(4), "site": jaxfit.Real(8)}
    model = jaxfit.Model(params, log_prior, lambda p, d: norm.logpdf(d["y"], p["site"], error))
    data = {"y": region + np.tile([-0.1, 0.1], 4), "region": region}
    parts = jaxfit.adapt(jaxfit.Posterior(model, data)).bijector.parts
    layer = next(x for x in parts if isinstance(x, Conditional) and x.moved == ("region",))
    within = np.array([[0.001], [0.1], [0.3]])
    found = layer.likelihood.gain.at(np.log(within))[:, None] * layer.likelihood.precision
    np.testing.assert_allclose(found * (within**2 + error**2) / 2, 1, rtol=0.25)


@dataclass(frozen=True)
class Harmful(jaxfit.Layer):
    """Its fit makes a funnel where there was none."""

    strength: float = 0.0
    moved = ("x",)

    def forward(self, values, data):
        log_scale = self.strength * values["v"]
        return values | {"x": values["x"] * jnp.exp(log_scale)}, log_scale

    def inverse(self, values, data):
        return values | {"x": values["x"] * jnp.exp(-self.strength * values["v"])}

    def fit(self, evidence):
        return replace(self, strength=8.0)


def test_a_fit_that_makes_things_worse_is_undone_at_once():
    params = {"v": jaxfit.Real(), "x": jaxfit.Real()}
    model = jaxfit.Model(params, lambda p, _: norm.logpdf(p["v"]) + norm.logpdf(p["x"]))
    fit = passing(jaxfit.Posterior(model, None, jaxfit.Auto(layers=[Harmful()])))
    assert fit.attrs["warmup_gradients"] < 16_000  # A standard normal takes about 9,000.


def two_normals(p, data):
    near = norm.logpdf(p["x"], 0, data["width"]).sum()
    return jnp.logaddexp(near, data["log_mass"] + norm.logpdf(p["x"], 30).sum())


TWO_NORMALS = jaxfit.Model({"x": jaxfit.Real(8)}, two_normals)


@pytest.mark.parametrize(
    ("width", "log_mass", "stays"),
    [(1.0, -35.0, False), (1.0, -5.0, True), (0.01, 0.0, True)],
    ids=["negligible", "light", "low but wide"],
)
def test_chains_leave_a_mode_only_if_its_mass_is_negligible(width, log_mass, stays):
    post = jaxfit.Posterior(TWO_NORMALS, {"width": width, "log_mass": log_mass})
    init = {"x": np.outer([0, 30, 30, 30], np.ones(8))}
    far = draws(quietly(post, init=init, max_modes=0), "x").mean((1, 2)) > 15
    assert list(far) == [False, stays, stays, stays]


def test_the_volume_of_a_correlated_normal_is_exact_from_few_draws():
    rng = np.random.default_rng(RESEED)
    root = rng.normal(size=(2, 5, 5)) * np.geomspace(1e-4, 1e4, 5)[:, None]
    z = rng.normal(size=(2, 12, 5))
    found = log_volumes(z @ root.mT, -z @ np.linalg.inv(root))
    np.testing.assert_allclose(found, np.linalg.slogdet(root)[1], atol=0.01)
