import math
import sys

import bambi
import cloudpickle
import jax
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import replace_rvs_by_values
from scipy import special, stats

import jaxfit
from jaxfit.bridges.pymc import special as own
from jaxfit.bridges.pymc.ranges import Range, propagate
from tests.helpers import (
    Z,
    assert_mean,
    assert_moments,
    draws,
    efficiency,
    load,
    passing,
    run_python,
)
from tests.pymc_models import COUNTS, GROUP, MODELS, X, Y, build

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


@pytest.fixture(autouse=True, scope="module")
def no_compiler():
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


def centered(model):
    return jaxfit.from_pymc(model).with_parametrization("centered")


def pymc_coordinates(model):
    """A function from the natural values to PyMC's own coordinates."""
    natural = {rv: rv.type() for rv in model.free_RVs}
    pairs = ((rv, model.rvs_to_transforms[rv]) for rv in natural)
    free = [rv if way is None else way.forward(rv, *rv.owner.inputs) for rv, way in pairs]
    free = replace_rvs_by_values(free, rvs_to_values=model.rvs_to_values | natural)
    fn = pytensor.function(list(natural.values()), [getattr(x, "values", x) for x in free])
    return lambda params: fn(*(np.array(params[rv.name]) for rv in natural))


def slopes(fn, x, step=1e-6):
    return np.array([fn(x + e) - fn(x - e) for e in step * np.eye(len(x))]) / (2 * step)


def assert_same_posterior(model):
    """Both are densities on real coordinates, so they differ by the Jacobian between those."""
    post, logp, theirs = centered(model), model.compile_logp(), pymc_coordinates(model)
    value_and_grad = jax.jit(jax.value_and_grad(post.target.logdensity))
    params = jax.jit(post.target.params)
    gaps = []
    for x in np.random.default_rng(0).uniform(-1, 1, (3, post.dim)):
        point = dict(zip([v.name for v in model.value_vars], theirs(params(x)), strict=True))
        jacobian = slopes(lambda x: np.concatenate(list(map(np.ravel, theirs(params(x))))), x)
        value, gradient = value_and_grad(x)
        gaps.append(value - logp(point) - np.linalg.slogdet(jacobian)[1])
        expected = slopes(lambda x: value_and_grad(x)[0], x)
        np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-4, equal_nan=False)
    assert np.ptp(gaps) < 1e-6
    np.testing.assert_allclose(post.unconstrain(params(x)), x, atol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_the_posterior_is_that_of_pymc(name):
    assert_same_posterior(build(MODELS[name]))


@pytest.mark.parametrize(("formula", "family"), [("y", "gaussian"), ("flag", "bernoulli")])
def test_a_bambi_model_comes_in_by_the_call_that_the_error_names(formula, family):
    table = pd.DataFrame({"x": X, "y": Y, "flag": COUNTS % 2, "g": list("abcabc")})
    model = bambi.Model(f"{formula} ~ x + (x | g)", table, family=family)
    with pytest.raises(ValueError, match=r"model.build\(\), .*from_pymc\(model.backend.model\)"):
        jaxfit.from_pymc(model)
    model.build()
    assert_same_posterior(model.backend.model)


def test_constant_bounds_and_tied_elements_get_supports_of_their_own():
    supports = centered(build(MODELS["constant_bounds"])).supports
    assert list(supports) == list("abcdegfhij")
    np.testing.assert_equal(supports["a"].bounds, ([0, 1], [2, 5]))
    assert [supports[n].bounds for n in "cdi"] == [(-1, np.inf), (-np.inf, 2), (0, np.inf)]
    supports = centered(build(MODELS["tied_elements"])).supports
    assert [type(supports[n]) for n in "abf"] == [jaxfit.Simplex, jaxfit.Ordered, jaxfit.SumToZero]


def hierarchy(group):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    pm.Normal("y", group("theta", mu=mu, sigma=tau, shape=6), 1, observed=Y)


def student_t(name, **arguments):
    return pm.StudentT(name, nu=4, **arguments)


@pytest.mark.parametrize("group", [pm.Normal, pm.LogNormal, student_t])
def test_auto_finds_a_centered_group_and_no_check_is_left(group):
    post = jaxfit.from_pymc(build(hierarchy, group))
    assert "Conditional('theta'" in repr(post.bijector)
    assert "select_n" not in str(post.model.log_prior.program)


def test_a_check_that_can_fail_gives_minus_infinity():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("sigma"), observed=Y)
        pm.Uniform("z", 0, pm.HalfNormal("top", 1000), observed=[500.0])
    post = centered(model)

    def at(sigma, top):
        return post.logdensity(post.unconstrain({"sigma": sigma, "top": top}))

    assert np.isfinite(at(1.0, 501.0))
    assert at(-1.0, 501.0) == at(1.0, 499.0) == -np.inf


def test_chains_start_near_the_initial_point_if_the_density_is_zero_elsewhere():
    with pm.Model() as model:
        top = pm.Exponential("top", 1 / pm.Data("scale", 1000.0))
        pm.Uniform("z", 0, top, observed=[500.0])
        pm.Normal("a", shape=2, initval=[3, 4])
        pm.Normal("b", shape=2, transform=pm.distributions.transforms.ordered)
    post = centered(model).with_data(scale=2000.0)
    start = post.constrain(post.unconstrain(post.example))
    np.testing.assert_allclose([start["top"], *start["a"]], [2000, 3, 4])
    assert np.isfinite(post.logdensity(post.unconstrain(post.example)))


@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "TrueDiv", "GT", "LE", "EQ", "NEQ"])
def test_a_range_holds_every_result(name):
    ufuncs = {"Sub": "subtract", "Mul": "multiply", "TrueDiv": "divide", "GT": "greater"}
    ufuncs |= {"LE": "less_equal", "EQ": "equal", "NEQ": "not_equal", "Add": "add"}
    for a, b in np.random.default_rng(0).integers(-3, 4, (300, 2, 2)):
        with np.errstate(all="ignore"):
            results = getattr(np, ufuncs[name]).outer(a, b)
        low, high = propagate(name, [Range.of(a), Range.of(b)], results.dtype.name)
        assert not np.any((results < low) | (results > high))


def test_the_special_functions_are_scipy_s():
    x = np.r_[-np.geomspace(20, 0.01, 20), np.geomspace(0.01, 1e6, 60)]
    np.testing.assert_allclose(jax.jit(own.erfcx)(x), special.erfcx(x), rtol=1e-12)
    order, x = np.array([[-2], [0], [0.5], [7], [40]]), np.geomspace(1e-3, 1e5, 40)[None]
    np.testing.assert_allclose(jax.jit(own.ive)(order, x), special.ive(order, x), rtol=1e-8)


def regression(x=X, y=Y):
    """Its posterior is normal."""
    x, y = pm.Data("x", x, dims="day"), pm.Data("rain", y, dims="day")
    mean = pm.Deterministic("mean", pm.Normal("slope", 0, 2) * x, dims="day")
    pm.Normal("y", mean, 0.5, observed=y, dims="day")


DAYS = pd.date_range("2020-01-01", periods=6)


@pytest.fixture(scope="module")
def fit():
    return passing(jaxfit.from_pymc(build(regression, coords={"day": DAYS})))


def test_a_fit_is_exact_and_keeps_the_names_labels_and_data(fit):
    precision = 1 / 4 + 4 * X @ X
    assert_moments(slope := draws(fit, "slope"), 4 * X @ Y / precision, precision**-0.5)
    np.testing.assert_allclose(draws(fit, "mean"), slope[..., None] * X)
    terms = fit["log_likelihood"]["y"]
    np.testing.assert_allclose(terms, stats.norm.logpdf(Y, slope[..., None] * X, 0.5))
    assert terms.dims == ("chain", "draw", "day")
    np.testing.assert_array_equal(terms["day"], DAYS)
    np.testing.assert_array_equal(fit["observed_data"]["y"], Y)
    assert list(fit["constant_data"]) == ["x"]


def test_predictions_follow_the_likelihood_and_the_seed(fit):
    new = jaxfit.predict(fit, x=[2.0, 3.0])
    np.testing.assert_allclose(new["mean"], draws(fit, "slope")[..., None] * [2, 3])
    noise = (new["y"] - new["mean"]).values
    assert_moments(noise[..., 0], 0, 0.5)
    assert_mean(noise[..., 0] * noise[..., 1], 0)
    few = fit.isel(draw=slice(3))
    first, again, other = (jaxfit.predict(few, seed=seed) for seed in (1, 1, 2))
    assert list(first) == ["y"]
    assert first.equals(again)
    assert not np.any(first["y"] == other["y"])


def simulate(model, params, count=1, **new):
    predict = centered(model).model.predict
    keys = jax.random.split(jax.random.key(0), count)
    return jax.lax.map(lambda key: predict(params, None, key, **new), keys)


def test_predictions_take_the_length_of_new_data_and_have_the_right_distribution():
    with pm.Model() as model:
        rate = pm.HalfNormal("rate") * pm.Data("x", X + 2)
        pm.ZeroInflatedPoisson("a", 0.5, rate, observed=COUNTS)
        pm.Categorical(
            "b", pt.stack([rate, rate, 8 * rate], -1) / 10 / rate[:, None], observed=GROUP
        )
        first = pm.Censored("c", pm.Normal.dist(rate), 2, None, observed=X + 3, shape=rate.shape)
        pm.Deterministic("residual", Y - rate)
        pm.Normal("d", first.mean(), observed=0.0)
    found = simulate(model, {"rate": 1.0}, 4, x=np.full(1000, 2.0))
    for name, mean in {"a": 1, "b": 1.7, "c": 2 + stats.norm.pdf(0)}.items():
        assert found[name].shape == (4, 1000)
        assert_mean(found[name], mean)
    assert "residual" not in found
    assert abs(found["d"].mean() - found["c"].mean()) < Z / 2


def test_what_cannot_be_predicted_is_named():
    with pytest.raises(ValueError, match="'a' cannot be predicted"):
        simulate(build(MODELS["custom_and_nested"]), {"inner::mu": X})
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("own", pm.Data("x", X)), observed=Y)
    with pytest.raises(ValueError, match="'own' has an element for each row of 'x'"):
        simulate(model, {"own": X}, x=X + 1)
    with pm.Model() as model:
        first = pm.Normal("first", pm.Normal("a") * pm.Data("x", X), observed=Y)
        pm.Normal("second", first.mean(), observed=0.0)
    with pytest.raises(ValueError, match="'second' is built for the old length of 'first'"):
        simulate(model, {"a": 1.0}, x=X[:2])


def test_the_model_and_the_posterior_do_not_change_each_other():
    model = build(regression, coords={"day": DAYS})
    post, at = centered(model), np.ones(1)
    before = post.logdensity(at)
    shorter = post.with_data(x=X[:4], rain=Y[:4])
    assert shorter.logdensity(at) == centered(build(regression, X[:4], Y[:4])).logdensity(at)
    assert shorter.lost_labels == {"day"}
    np.testing.assert_array_equal(model["x"].get_value(), X)
    pm.set_data({"x": 2 * X}, model)
    assert post.logdensity(at) == post.with_data(rain=Y).logdensity(at) == before
    assert cloudpickle.loads(cloudpickle.dumps(post)).logdensity(at) == pytest.approx(before)
    assert centered(model).logdensity(at) != before


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X[:4]}, "'y' cannot be computed with these data"),
        ({"x": X[None]}, "x must have 1 axes"),
        ({"rain": Y * np.nan}, "rain must not be missing"),
        ({"rain": Y * np.inf}, "observed 'y' must be finite"),
        ({"x": X}, "x must fit the type of its pm.Data"),
        ({"z": X}, "Unknown data key 'z'"),
    ],
)
def test_bad_new_data_are_refused(data, message):
    post = centered(build(regression, GROUP if "fit" in message else X))
    with pytest.raises(ValueError, match=message):
        post.with_data(**data)


def test_awkward_labels_keep_their_axes():
    pairs = pd.MultiIndex.from_product([["a"], [1, 2]])
    with pm.Model(coords={"pair": pairs, "twice": ["a", "a"]}) as model:
        x = pm.Normal("x", dims=("pair", "twice"))
        pm.Normal("z", shape=3, dims="bare")
        pm.Deterministic("square", x @ x.T, dims=("pair", "pair"))
    post = centered(model)
    assert {dim: list(x) for dim, x in post.coords.items()} == {"pair": ["a, 1", "a, 2"]}
    dims = {"x": ["pair", "twice"], "z": ["bare"], "square": ["pair", "square_dim_1"]}
    assert post.model.dims == dims


def test_an_angle_whose_posterior_straddles_pi_is_exact():
    with pm.Model() as model:
        pm.VonMises("angle", 3.0, 8.0)
    angle = draws(passing(jaxfit.from_pymc(model), draws=2000), "angle")
    assert np.abs(angle).max() <= math.pi
    assert_mean(np.cos(angle - 3), special.i1(8) / special.i0(8))
    assert_mean(np.sin(angle - 3), 0)


def test_eight_schools_is_as_efficient_as_by_hand():
    by_hand = load("eight_schools")
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, shape=8)
        pm.Normal("y", theta, by_hand.data["se"], observed=by_hand.data["effect"])
    ours, theirs = (passing(post, draws=4000) for post in (jaxfit.from_pymc(model), by_hand))
    assert efficiency(ours) > 0.8 * efficiency(theirs)


class Doubling(pytensor.graph.op.Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(2 * inputs[0])


REFUSED = {
    "'k' is discrete": lambda x: pm.Poisson("k", 2),
    "'k_unobserved' is discrete": lambda x: pm.Poisson("k", 2, observed=[1, np.nan]),
    "'c' is discrete, in whole or in part": lambda x: pm.Censored("c", pm.Normal.dist(), 0, 1),
    "'y' uses pm.Minibatch": lambda x: pm.Normal(
        "y", x, observed=pm.Minibatch(Y, batch_size=2), total_size=6
    ),
    "'y' uses the operation Doubling": lambda x: pm.Normal("y", Doubling()(x), observed=Y),
    "'d' uses .* a size that depends": lambda x: pm.Deterministic("d", (x * X)[x * X > 0]),
    "'d' draws random numbers": lambda x: pm.Deterministic("d", x + pm.Normal.dist()),
    "'y' must be possible.* -1 in row 1": lambda x: pm.Poisson("y", pt.exp(x), observed=[1, -1]),
    "'y' must be possible.* 1.0 in row 0": lambda x: pm.Beta("y", 2, pt.exp(x), observed=[1.0]),
    "'y' must be possible.* 0.0 in row 0": lambda x: pm.Gamma("y", pt.exp(x), 1, observed=[0.0]),
    "'y'.* in row 1": lambda x: pm.Normal(
        "y", x + np.array([[1, 2], [3, np.nan]]) @ pm.Normal("b", shape=2), observed=Y[:2]
    ),
    "log-density of 's' is not finite": lambda x: pm.Normal("s", x, -1),
    "index 2 on an axis of size 2.*'g'": lambda x: pm.Normal(
        "y", pm.Normal("a", shape=2)[pm.Data("g", GROUP)], observed=Y
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_sampled_is_refused_by_name(message):
    model = build(lambda: REFUSED[message](pm.Normal("x")))
    with pytest.raises(ValueError, match=message):
        jaxfit.from_pymc(model)


def test_an_operation_on_data_alone_needs_no_jax_form():
    with pm.Model() as model:
        pm.Normal("x", Doubling()(pm.Data("half", 1.5)))
    assert centered(model).logdensity(np.array([3.0])) == pytest.approx(stats.norm.logpdf(0))


def test_anything_but_a_model_is_refused_and_a_missing_pymc_is_named(monkeypatch):
    for other in (None, pm.Model, pm.Normal.dist()):
        with pytest.raises(ValueError, match=r"takes a pymc\.Model"):
            jaxfit.from_pymc(other)
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ImportError, match="pip install pymc"):
        jaxfit.from_pymc(None)


def test_the_bridge_leaves_the_process_as_it_was():
    code = """
        import os, sys, jax, jaxfit
        assert "pytensor" not in sys.modules
        import pymc as pm, pytensor
        def settings():
            return jax.config.jax_enable_x64, os.environ["XLA_FLAGS"], pytensor.config.cxx
        before = settings()
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("x"), observed=[1.0, 2.0])
        print(jaxfit.from_pymc(model).logdensity(jax.numpy.ones(1)).dtype, settings() == before)
        import pymc.dims
    """
    assert run_python(code, JAX_ENABLE_X64="0").split() == ["float32", "True"]
