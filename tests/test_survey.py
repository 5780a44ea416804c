"""Mass that no guess gives away is found and weighed, or the verdict says where it is."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.scipy.stats import norm

import jaxfit
from benchmarks.reliability.hidden import HIDDEN, PARTS, SETTINGS, Part, mixture
from jaxfit import Real
from jaxfit.modes import laplace
from jaxfit.modes.leaps import Leaps
from jaxfit.modes.ridge import Ridge
from jaxfit.modes.terrain import Terrain
from tests.helpers import RESEED, assert_mean, draws, load, passing, quietly, run_python


def mix(weight, first, second):
    return jnp.logaddexp(np.log(weight) + first.sum(), np.log1p(-weight) + second.sum())


def posterior(log_density, **supports):
    return jaxfit.Posterior(jaxfit.Model(supports, lambda p, data: log_density(**p)))


def assert_weighed(post, event, probability):
    fit = passing(post)
    assert_mean(event({name: x.values for name, x in fit["posterior"].items()}), probability)
    return fit


CROWDED = [f"{name}, among 20" for name in ("mode at 8", "spike at 2", "slab of 100")]
TIED = [f"{name}, tied to 20" for name in ("mode at 6", "spike at 0")]


@pytest.mark.parametrize(
    "name", [*(f"{name}, alone" for name in PARTS), *CROWDED, "neck, 5 precise"]
)
def test_hidden_mass_gets_its_weight(name):
    assert assert_weighed(*HIDDEN[name]()).attrs["leaps"] >= 1


@pytest.mark.parametrize("name", TIED)
def test_hidden_mass_that_drags_others_along_gets_its_weight(name):
    """The chains may reach it unaided, with refined steps."""
    assert_weighed(*HIDDEN[name]())


@pytest.mark.parametrize("case", range(12))
def test_any_mixture_in_any_units_gets_its_weights(case):
    rng = np.random.default_rng([case, RESEED])
    weight, mean, sd = rng.uniform(0.1, 0.9), rng.uniform(-20, 20), 10 ** rng.uniform(-1, 1.5)
    post, event, probability = mixture(Part(weight, mean, sd, mean), SETTINGS["alone"])
    unit = 10.0 ** rng.integers(-4, 5)
    post = post.with_data(means=unit * post.data["means"], sds=unit * post.data["sds"])
    assert_weighed(post, lambda p: event({"x": p["x"] / unit}), probability)


def test_two_blocks_with_modes_that_lie_aside_get_a_leap_each():
    def log_density(x, y):
        return mix(0.3, norm.logpdf(x, 8), norm.logpdf(x)) + mix(
            0.4, norm.logpdf(y, -7), norm.logpdf(y)
        )

    post = posterior(log_density, x=Real(2), y=Real(2))
    fit = assert_weighed(post, lambda p: (p["x"][..., 1] > 4) & (p["y"][..., 0] < -3.5), 0.12)
    assert fit.attrs["leaps"] == 2
    (note,) = jaxfit.diagnose(fit).notes
    assert "4 modes" in note.reason


def test_a_mirror_image_is_found_from_one_side():
    def log_density(x, y):
        prior = norm.logpdf(x, 0.5, 2) + norm.logpdf(y, 0, 2)
        return prior + norm.logpdf(4, x**2, 0.05) + norm.logpdf(3, x * y, 0.3)

    fit = passing(posterior(log_density, x=Real(), y=Real()), init={"x": 2.0, "y": 1.5})
    assert_mean(draws(fit, "x") < 0, 1 / (1 + np.exp(0.5)))


@pytest.mark.parametrize("kernel", ["nuts", "mams"])
def test_any_kernel_leaps(kernel):
    post, event, probability = HIDDEN["mode at 8, alone"]()
    assert_mean(event({"x": draws(passing(post, kernel=kernel), "x")}), probability)


def test_leaps_in_float32():
    code = """
        import jaxfit
        from benchmarks.reliability.hidden import HIDDEN
        from tests.helpers import assert_mean, passing
        for name in "mode at 300, alone", "needle at 0, alone":
            post, event, probability = HIDDEN[name]()
            assert_mean(event(passing(post)["posterior"]), probability)
    """
    run_python(code, JAX_ENABLE_X64="0")


@pytest.mark.parametrize("name", ["eight_schools", "line_normal", "funnel", "banana"])
def test_an_ordinary_posterior_gets_no_leaps(name):
    assert quietly(load(name)).attrs["leaps"] == 0


def test_max_modes_turns_the_survey_off():
    assert quietly(HIDDEN["mode at 8, alone"]().post, max_modes=0).attrs["leaps"] == 0


@functools.cache
def out_of_reach():
    """At x = 12 the others are correlated the other way, which no leap can follow."""

    def log_density(x, y):
        def needle(sign):
            a, b = y[:4] - 1, sign * (y[4:] - 1)
            return norm.logpdf(a + b) + norm.logpdf(a - b, 0, 0.01)

        return mix(0.4, norm.logpdf(x, 12) / 4 + needle(-1), norm.logpdf(x) / 4 + needle(1))

    return quietly(posterior(log_density, x=Real(), y=Real(8)), init={"x": 0.0, "y": np.ones(8)})


def test_mass_out_of_reach_fails_the_verdict_and_is_located(tmp_path):
    out_of_reach().to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as saved:
        ((name, _, value, mass),) = json.loads(saved.attrs["unreached"])
        problem = jaxfit.diagnose(saved).problems[0]
    assert (name, problem.kind) == ("x", "unreached")
    assert value == pytest.approx(12, abs=0.5)
    assert mass == pytest.approx(0.4, abs=0.05)
    assert "where x is near 1" in problem.reason


def test_a_solver_of_no_fixed_length_is_not_sent_far_away():
    seen = []

    def log_density(x):
        jax.debug.callback(lambda x: seen.append(float(x)), x)
        steps = jax.lax.while_loop(lambda n: n < jax.lax.stop_gradient(x), lambda n: n + 1, 0)
        return norm.logpdf(x) + 0 * steps

    quietly(posterior(log_density, x=Real()), warmup=200, draws=10, chain_method="sequential")
    assert 6 < max(seen[-1500:]) < 100


def test_a_table_covers_the_whole_reach_even_where_it_sees_no_mass():
    def evaluate(x):
        return -np.sum(x**2, 1) / 2, -x

    terrain = Terrain(evaluate, np.zeros(2), np.arange(2), np.eye(2), np.ones(2), np.full(2, 100))
    with np.errstate(all="ignore"):
        (sketch,) = terrain.sketch(np.zeros(2), np.array([0]), np.linspace(-100, 100, 401)[None])
        ridge = laplace.marginal(terrain, sketch)
    assert ridge.shares() @ ridge.t**2 == pytest.approx(1, abs=0.1)
    assert Leaps.build([ridge], np.arange(2), np.zeros(2)).nodes[0, [0, -1]].tolist() == [-100, 100]


def ridge_of(log_density):
    def measure(ridge):
        return ridge._replace(logdensity=np.asarray(log_density(ridge.t)))

    t = np.linspace(-30, 30, 241)[:, None]
    return measure(Ridge(0, t, np.ones_like(t), t)).refined(measure)


@pytest.mark.parametrize("case", range(20))
def test_a_log_concave_ridge_hides_nothing_from_anywhere(case):
    rng = np.random.default_rng([case, RESEED])
    centres, powers = rng.normal(size=(3, 1)), rng.uniform(1, 3, (3, 1))
    ridge = ridge_of(lambda t: -(np.abs(t - centres) ** powers).sum(0))
    assert not ridge.hidden(rng.normal()).any()
    assert not ridge.modes().any()


def test_a_ridge_resolves_narrow_peaks_and_follows_mass_beyond_its_ends():
    weights, means, sds = np.array([[0.2, 0.3, 0.5], [-9, 0, 40], [1e-4, 1, 5]])[..., None]
    ridge = ridge_of(
        lambda t: np.logaddexp.reduce(np.log(weights) + norm.logpdf(t[None], means, sds))
    )
    masses = np.bincount(ridge.modes(), ridge.shares())
    np.testing.assert_allclose(masses, weights.ravel(), rtol=0.03)
