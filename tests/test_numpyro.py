"""NumPyro models go in unchanged."""

import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints
from numpyro.infer import util
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import jaxfit
from tests.helpers import assert_mean, assert_moments, draws, passing, quietly

RNG = np.random.default_rng(0)
X = RNG.normal(size=12)
Y = 1 + 2 * X + RNG.normal(size=12) / 2
GROUP = np.arange(12) % 4


pytestmark = pytest.mark.usefixtures("as_users_run_it")


def regression(x, y=None, noise=0.5):
    a, b = sample("a", dist.Normal(0, 10)), sample("b", dist.Normal(0, 10))
    with plate("row", len(x)):
        sample("obs", dist.Normal(numpyro.deterministic("mean", a + b * x), noise), obs=y)


def exact_regression(x, y):
    """The mean and the covariance of (a, b)."""
    design = np.column_stack([np.ones_like(x), x])
    covariance = np.linalg.inv(4 * design.T @ design + np.eye(2) / 100)
    return covariance @ (4 * design.T @ y), covariance


def hierarchy(group, y):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(2))
    with plate("group", len(np.unique(group))):
        theta = sample("theta", dist.Normal(mu, tau))
    sample("y", dist.Normal(theta[group], 1.0), obs=y)


def masked():
    mu, y = sample("mu", dist.Normal()), np.where(GROUP == 0, np.nan, Y)
    with handlers.mask(mask=~np.isnan(y)):
        sample("y", dist.Normal(mu, 1), obs=y)


def scaled():
    with handlers.scale(scale=0.5):
        mu = sample("mu", dist.Normal())
    with plate("row", 12), handlers.scale(scale=1.0 + GROUP):
        sample("y", dist.Normal(mu, 1), obs=Y)


def following():
    a = sample("a", dist.Uniform())
    b = sample("b", dist.Uniform(0, 1 - a))
    c = sample("c", dist.TruncatedNormal(0, 1, low=a + b).expand([2]))
    sample("y", dist.Normal(c.sum(), 1), obs=Y + 1)


def supports():
    sample("simplex", dist.Dirichlet(np.array([1.0, 2, 3])).expand([2]))
    sample("ordered", dist.TransformedDistribution(dist.Normal().expand([3]), ORDERED))
    sample("zero", dist.ZeroSumNormal(1.0, (4,)))
    sample("zeros", dist.ZeroSumNormal(1.0, (3, 2)))
    sample("root", dist.LKJCholesky(3, 2.0))
    sample("correlation", dist.LKJ(2, 2.0))
    sample("covariance", dist.Wishart(4.0, np.eye(2)))
    sample("above", dist.Pareto(2.0, 3.0))
    sample("below", dist.TruncatedNormal(0, 1, high=np.array([0.0, 1.0])))
    sample("angle", dist.VonMises(0.5, 2.0))


ORDERED = dist.transforms.OrderedTransform()


def series():
    sigma = sample("sigma", dist.HalfNormal())

    def step(level, y):
        level = sample("level", dist.Normal(level, sigma))
        sample("y", dist.Normal(level, 1), obs=y)
        return level, None

    scan(step, 0.0, Y)


def scoped():
    with handlers.scope(prefix="left"), plate("chain", 2):
        mu = sample("mu", dist.Normal())
    weight = numpyro.param("weight", 2.0)
    numpyro.deterministic("both", {"sum": mu.sum(), "sign": mu > 0})
    sample("y", dist.Normal(weight * mu[0], 1), obs=Y)


def factors(y=Y):
    mu = sample("mu", dist.ImproperUniform(constraints.real, (), (4,)))
    numpyro.factor("penalty", -jnp.sum(mu**2))
    numpyro.factor("neighbours", -((mu[GROUP] - mu[GROUP[::-1]]) ** 2))
    numpyro.factor("centre_prior", -((mu - X[:4]) ** 2))
    sample("soft", dist.Normal(0, 1), obs=mu.sum())
    numpyro.factor("censored", jax.scipy.stats.norm.logcdf(mu[0] - y))
    sample("y", dist.Normal(mu[GROUP], 1), obs=y)


def from_a_table(table):
    codes, labels = pd.factorize(table["site"])
    effect = sample("effect", dist.Normal().expand([len(labels)]))
    sample("y", dist.Normal(effect[codes], 1), obs=np.log(table["y"].to_numpy()))


def vectors():
    with plate("row", 3):
        sample("y", dist.Multinomial(6, sample("p", dist.Dirichlet(np.ones(3)))), obs=COUNTS)


COUNTS = np.array([[1, 2, 3], [6, 0, 0], [2, 2, 2]])
MODELS = {
    "regression": (regression, X, Y),
    "hierarchy": (hierarchy, GROUP, Y),
    "reparam": (handlers.reparam(hierarchy, {"theta": LocScaleReparam(0)}), GROUP, Y),
    "conditioned": (handlers.condition(regression, {"obs": Y, "a": 1.0}), X),
    "table": (from_a_table, pd.DataFrame({"site": list("abc") * 4, "y": np.exp(Y)})),
} | {fn.__name__: (fn,) for fn in (masked, scaled, following, supports, series, scoped, factors)}


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_numpyros(name):
    model, *args = MODELS[name]
    post = jaxfit.from_numpyro(model, *args).with_parametrization("centered")
    points = np.random.default_rng(1).uniform(-1, 1, (3, post.dim))

    @jax.jit
    def both(x):
        params, log_det = post.bijector.forward(post.target.split(x), post.data)
        own = {name.replace(".", "/"): value for name, value in params.items()}
        return post.logdensity(x) - log_det, util.log_density(model, tuple(args), {}, own)[0]

    ours, theirs = np.transpose([both(x) for x in points])
    assert np.isfinite(theirs).all()
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.parametrize("model", [following, supports])
def test_the_transforms_pass_the_check(model):
    assert jaxfit.check(jaxfit.from_numpyro(model).with_parametrization("centered"), points=3)


def test_a_constant_support_is_jaxfits_own():
    found = {n: type(s).__name__ for n, s in jaxfit.from_numpyro(supports).supports.items()}
    assert {name: kind for name, kind in found.items() if kind != "Real"} == {
        "simplex": "Simplex",
        "ordered": "Ordered",
        "zero": "SumToZero",
        "root": "CorrelationCholesky",
        **dict.fromkeys(["above", "below", "angle"], "Interval"),
    }


def test_a_bound_follows_a_group_in_every_parametrization():
    def model():
        centre = sample("centre", dist.Normal(0, sample("tau", dist.LogNormal(0, 0.3))))
        sample("near", dist.Uniform(centre - 1, centre + 3))

    post = jaxfit.from_numpyro(model)
    by_hand = post.with_parametrization(jaxfit.NonCentered("centre", scale="tau"))
    assert jaxfit.check(post, by_hand, points=3)
    fit = passing(post)
    assert_moments(draws(fit, "near") - draws(fit, "centre"), 1, 4 / 12**0.5)


@pytest.fixture(scope="module")
def fit():
    with jax.numpy_rank_promotion("allow"):
        return passing(jaxfit.from_numpyro(regression, X, y=Y))


def test_a_fit_keeps_the_names_the_plates_and_the_data(fit):
    mean, covariance = exact_regression(X, Y)
    assert_moments(draws(fit, "b"), mean[1], covariance[1, 1] ** 0.5)
    assert fit.attrs["model"] == "regression"
    assert list(fit["posterior"].data_vars) == ["a", "b", "mean"]
    assert fit["posterior"]["mean"].dims == fit["log_likelihood"]["obs"].dims
    assert fit["observed_data"]["obs"].dims == ("row",)
    assert (list(fit["observed_data"].data_vars), list(fit["constant_data"].data_vars)) == (
        ["obs"],
        ["x"],
    )
    np.testing.assert_array_equal(fit["observed_data"]["obs"], Y)
    expected = stats.norm.logpdf(Y, draws(fit, "mean"), 0.5)
    np.testing.assert_allclose(fit["log_likelihood"]["obs"], expected)


@pytest.mark.parametrize("new", [{}, {"x": [3.0, -1.0]}, {"x": np.array([2.0]), "y": None}])
def test_predictions_are_of_the_observed_rows_or_of_new_arguments(fit, new):
    predicted = jaxfit.predict(fit, **new)["obs"].values
    x, (mean, covariance) = np.array(new.get("x", X)), exact_regression(X, Y)
    assert predicted.shape == (4, 1000, len(x))
    row = np.array([1, x[0]])
    assert_moments(predicted[..., 0], row @ mean, (row @ covariance @ row + 0.25) ** 0.5)


def test_a_prediction_has_the_shape_of_its_data_without_a_plate():
    post = jaxfit.from_numpyro(masked)
    predicted = jaxfit.predict(fit := passing(post))["y"].values
    assert_moments(predicted[..., 0] - predicted[..., 1], 0, 2**0.5)
    kept = Y[GROUP != 0]
    assert_moments(draws(fit, "mu"), kept.sum() / 10, 10**-0.5)


def test_a_saved_fit_with_missing_data_predicts_from_its_posterior(tmp_path):
    quietly(post := jaxfit.from_numpyro(masked)).to_netcdf(tmp_path / "fit.nc")
    assert jaxfit.predict(xr.load_datatree(tmp_path / "fit.nc"), post)["y"].shape == (4, 1000, 12)


def test_other_data_compile_nothing_and_reach_what_numpy_computes(fit, caplog):
    def logged(x, y):
        regression(x - x.mean(), np.log(y))

    post = jaxfit.from_numpyro(logged, X, np.exp(Y))
    quietly(post)
    with jax.log_compiles():
        other = quietly(post.with_data(x=X[::-1] + 5, y=np.exp(2 * Y)))
    assert "Compiling" not in caplog.text
    assert_mean(draws(other, "b"), exact_regression(X[::-1] - X.mean(), 2 * Y)[0][1])
    assert len(post.with_data(x=X[:5], y=np.ones(5)).log_likelihood(np.zeros(2))) == 5
    with pytest.raises(ValueError, match="with_data"):
        jaxfit.Posterior(post.model, post.data | {"x": 2 * X})


def test_a_posterior_keeps_the_arguments_and_the_globals_of_its_moment():
    x, y, settings = X.copy(), Y.copy(), {"noise": 0.5}
    post = jaxfit.from_numpyro(lambda x, y: regression(x, y, **settings), x, y)
    x[:], y[:], settings["noise"] = 0, 0, 2.0
    other = jaxfit.from_numpyro(lambda x, y: regression(x, y, **settings), X, Y)
    for each, noise in ((post, 0.5), (other, 2.0)):
        np.testing.assert_allclose(
            each.log_likelihood(np.ones(2)), stats.norm.logpdf(Y, 1 + X, noise)
        )


def test_a_posterior_can_be_pickled_and_used_in_32_bits():
    post, x = jaxfit.from_numpyro(following), np.full(4, 0.3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(post)).logdensity(x), post.logdensity(x))
    with jax.enable_x64(False):
        single = post.logdensity(x)
    np.testing.assert_allclose(single, post.logdensity(x), rtol=1e-5)


def test_a_factor_is_a_likelihood_if_it_reads_data():
    post = jaxfit.from_numpyro(factors)
    terms = post.model.log_likelihood({"mu": np.zeros(4)}, post.data)
    assert {name: x.shape for name, x in terms.items()} == {"censored": (12,), "y": (12,)}
    assert post.model.observed == ("y",)


def test_a_centered_group_is_found():
    assert "Conditional('theta' | mu, tau)" in repr(jaxfit.from_numpyro(hierarchy, GROUP, Y))


def subsampled():
    with plate("rows", 100, subsample_size=10):
        sample("mu", dist.Normal())


def grown(n):
    sample("y", dist.Normal(sample("each", dist.Normal().expand([n])), 1), obs=np.zeros(n))


def branching():
    sample("y", dist.Normal(1.0 if sample("mu", dist.Normal()) > 0 else 0.0), obs=0.0)


@pytest.mark.parametrize(
    ("model", "args", "cause"),
    [
        (lambda: sample("k", dist.Poisson(3.0)), (), "'k' is discrete"),
        (lambda: sample("u", dist.ProjectedNormal(np.ones(2))), (), "'u' has the support"),
        (lambda: sample("d", dist.Delta(1.0)), (), "'d' is a Delta"),
        (subsampled, (), "'rows' is subsampled"),
        (lambda: sample("y", dist.Normal(), obs=1.0), (), "no parameter"),
        (regression, (), "missing a required argument: 'x'"),
        (branching, (), "cannot be traced"),
        ("model", (), "is a function"),
        (
            lambda g: sample("y", dist.Normal(sample("a", dist.Normal().expand([4]))[g]), obs=Y),
            (GROUP + 1,),
            "index 4",
        ),
        (regression, (X, Y[:, None]), "every pair|broadcast"),
    ],
)
def test_what_cannot_be_sampled_is_refused_by_name(model, args, cause):
    with pytest.raises(ValueError, match=cause):
        jaxfit.from_numpyro(model, *args)


@pytest.mark.filterwarnings("ignore:Out-of-support")
def test_an_impossible_observation_is_named():
    with pytest.raises(ValueError, match=r"'obs'.* in row 3"):
        jaxfit.sample(jaxfit.from_numpyro(regression, X, np.where(np.arange(12) == 3, np.nan, Y)))


def test_predict_refuses_unknown_arguments_and_parameters_that_were_not_fitted(fit):
    with pytest.raises(ValueError, match="Unknown argument of the model: 'z'"):
        jaxfit.predict(fit, z=X)
    post = jaxfit.from_numpyro(grown, 2)
    with pytest.raises(ValueError, match="'each' has the shape"):
        post.model.predict({"each": np.zeros(2)}, post.data, jax.random.key(0), n=3)


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "numpyro", None)
    with pytest.raises(ImportError, match=r"pip install numpyro"):
        jaxfit.from_numpyro(regression, X)


@pytest.mark.parametrize("model", [regression, handlers.seed(regression, 0), lambda x: -x @ x])
def test_sample_names_the_bridge_for_a_function(model):
    with pytest.raises(ValueError, match=r"from_numpyro.*from_logdensity"):
        jaxfit.sample(model)
