"""Latent Gaussian fields get one map, however they are written."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.scipy.stats import multivariate_normal, norm
from scipy import stats

import jaxfit
from jaxfit import Model, Positive, Posterior, Real
from jaxfit._engine.jaxpr import equations
from jaxfit.auto.conditional import Conditional
from jaxfit.auto.layout import Layout
from jaxfit.auto.spectral import Spectral
from jaxfit.core.bijectors import Compose
from tests.helpers import assert_moments, draws, efficiency, passing

RNG = np.random.default_rng(0)
N = 24
TIMES, ROWS = np.sort(RNG.uniform(0, 30, N)), np.tile(np.arange(N), 3)
GRID = np.arange(N).reshape(4, 6)
EDGES = np.hstack(
    [[GRID[1:].ravel(), GRID[:-1].ravel()], [GRID[:, 1:].ravel(), GRID[:, :-1].ravel()]]
)


pytestmark = pytest.mark.usefixtures("as_users_run_it")


def root(p):
    return jnp.array([[p["s"], 0], [p["m"], p["t"]]])


def kernel(p):
    return p["s"] ** 2 * jnp.exp(-np.abs(TIMES[:, None] - TIMES) / p["t"])


def autoregression(p, shocks):
    return jax.lax.scan(lambda a, e: (jnp.tanh(p["t"]) * a + e,) * 2, 0.0, shocks)[1]


def second_order(p, shocks):
    def step(last, e):
        new = jnp.tanh(p["t"]) * last[0] - 0.3 * last[1] + e
        return (new, last[0]), new

    return jax.lax.scan(step, (0.0, 0.0), shocks)[1]


def standard(p):
    return norm.logpdf(p["x"]).sum()


def itself(p):
    return p["x"]


def neighbours(x):
    return -jnp.sum((x[EDGES[0]] - x[EDGES[1]]) ** 2) / 2


PAIRS, SERIES, DENSE = Layout.blocks(2), Layout(N, 1, 1), Layout.blocks(N)
# The shape of x, its prior, what the data see, and the layout that suits.
WAYS = {
    "centered": (N, lambda p: norm.logpdf(p["x"], p["m"], p["s"]).sum(), itself, Layout()),
    "non-centered": (N, standard, lambda p: p["m"] + p["s"] * p["x"], Layout()),
    "by precision": (N, standard, lambda p: p["x"] / jnp.sqrt(p["s"]), Layout()),
    "scaled by row": (N, standard, lambda p: p["s"] * p["x"][ROWS] / 3**0.5, Layout()),
    "a scale for each": (N, standard, lambda p: p["x"] * jnp.exp(-p["t"] * TIMES / 9), Layout()),
    "by column": (
        (N // 2, 2),
        standard,
        lambda p: p["x"][ROWS // 2] * jnp.array([p["s"], p["t"]]) / 6**0.5,
        Layout(),
    ),
    "correlated": (
        (N // 2, 2),
        lambda p: multivariate_normal.logpdf(p["x"], jnp.ones(2), root(p) @ root(p).T).sum(),
        itself,
        PAIRS,
    ),
    "rows by a root": ((N // 2, 2), standard, lambda p: p["m"] + p["x"] @ root(p).T, PAIRS),
    "transposed": (
        (2, N // 2),
        standard,
        lambda p: p["m"] + (root(p) @ p["x"]).T,
        Layout.blocks(2, N // 2),
    ),
    "column by column": (
        (N // 2, 2),
        standard,
        lambda p: jnp.stack(
            [p["s"] * p["x"][:, 0], p["t"] * (p["m"] * p["x"][:, 0] + p["x"][:, 1])]
        ),
        PAIRS,
    ),
    "levels": (N, lambda p: norm.logpdf(jnp.diff(p["x"]), 0, p["s"]).sum(), itself, SERIES),
    "second differences": (
        N,
        lambda p: norm.logpdf(jnp.diff(p["x"], 2), 0, p["s"]).sum(),
        itself,
        Layout(N, 1, 2),
    ),
    "increments": (N, standard, lambda p: p["m"] + p["s"] * jnp.cumsum(p["x"]), SERIES),
    "from a start": (
        N,
        standard,
        lambda p: jnp.cumsum(jnp.append(p["m"], p["s"] * p["x"])),
        SERIES,
    ),
    "several walks": (
        (N // 2, 2),
        standard,
        lambda p: jnp.cumsum(p["s"] * p["x"], 0),
        Layout(N // 2, 2, 1),
    ),
    "scanned": (N, standard, lambda p: autoregression(p, p["s"] * p["x"]), SERIES),
    "two lags": (N, standard, lambda p: second_order(p, p["s"] * p["x"]), Layout(N, 1, 2)),
    "process": (
        N,
        lambda p: multivariate_normal.logpdf(p["x"], 0 * TIMES, kernel(p)),
        itself,
        DENSE,
    ),
    "whitened": (N, standard, lambda p: jnp.linalg.cholesky(kernel(p)) @ p["x"], DENSE),
    "field": (
        N,
        lambda p: neighbours(p["x"] / p["s"]) - (p["x"].sum() / p["s"]) ** 2,
        itself,
        DENSE,
    ),
    "unit field": (
        N,
        lambda p: neighbours(p["x"]) - p["x"].sum() ** 2,
        lambda p: p["s"] * p["x"],
        DENSE,
    ),
}


def observed_at_zero(shape, prior, effects, parametrization="auto"):
    model = Model(
        {"m": Real(), "s": Positive(), "t": Positive(), "x": Real(shape)},
        lambda p, data: prior(p) + norm.logpdf(p["m"]) - p["s"] - p["t"],
        lambda p, data: norm.logpdf(effects(p)),
    )
    return Posterior(model, None, parametrization)


def layer_of(post):
    (layer,) = (part for part in post.bijector.parts if isinstance(part, Conditional))
    return layer


@pytest.mark.parametrize("way", WAYS)
def test_the_map_makes_a_normal_posterior_standard_whatever_its_parents(way):
    *written, layout = WAYS[way]
    post = observed_at_zero(*written)
    layer = layer_of(post)
    assert layer.field.layout == layout
    assert isinstance(layer, Spectral) == way.endswith("field")
    exact = replace(layer, likelihood=layer.likelihood.standard())
    parts = (exact if part is layer else part for part in post.bijector.parts)
    target = replace(post.target, bijector=Compose(*parts))

    @jax.jit
    def at(x):
        def forward(z):
            return exact.forward(target.split(x) | {"x": z}, None)

        z = target.split(x)["x"]
        jacobian = jax.jacfwd(lambda z: forward(z)[0]["x"])(z).reshape(N, N)
        back = exact.inverse(forward(z)[0], None)["x"]
        return jax.grad(target.logdensity)(x)[3:], jacobian, forward(z)[1], back.ravel()

    for x in np.random.default_rng(1).uniform(-2, 2, (3, post.dim)):
        gradient, jacobian, log_det, back = at(x)
        np.testing.assert_allclose([-gradient, back], [x[3:]] * 2, atol=1e-7)
        assert log_det == pytest.approx(np.linalg.slogdet(jacobian)[1])


@pytest.mark.parametrize("way", ["correlated", "process", "levels", "increments"])
def test_the_non_centered_form_whitens_a_coupled_prior(way):
    shape, prior, _, _ = WAYS[way]
    post = observed_at_zero(shape, prior, lambda p: WAYS[way][2](p) / 1e9, "noncentered")
    x = np.random.default_rng(1).uniform(-1, 1, post.dim)
    assert ("Whiten" in repr(post.bijector)) == (way != "increments")
    if way != "levels":  # Its prior is improper.
        np.testing.assert_allclose(jax.grad(post.logdensity)(x)[3:], -x[3:], atol=1e-7)
    assert jaxfit.check(post, points=2)


def test_a_long_walk_costs_no_more_than_a_few_vectors():
    for prior, effects in (WAYS[way][1:3] for way in ("levels", "increments")):
        post = observed_at_zero(10_000, prior, effects)
        assert layer_of(post).field.layout == Layout(10_000, 1, 1)
        program = jax.make_jaxpr(post.target.value_and_grad)(np.zeros(post.dim))
        assert max(v.aval.size for eqn in equations(program) for v in eqn.outvars) < 4 * post.dim


@pytest.mark.parametrize(
    "effects",
    [
        lambda p: (TIMES - p["x"]) / p["s"],  # A noise level.
        lambda p: p["s"] * jnp.tanh(p["x"]),
        lambda p: jax.lax.scan(lambda a, e: (jnp.tanh(p["s"] * a + e),) * 2, 0.0, p["x"])[1],
        lambda p: RNG.normal(size=(50, N)) @ p["x"] + p["m"],
    ],
)
def test_what_is_no_group_gets_no_map(effects):
    assert "Conditional" not in repr(observed_at_zero(N, standard, effects).bijector)


def test_a_group_that_sums_to_zero_is_independent_at_any_size():
    params = {"s": Positive(), "x": jaxfit.SumToZero(500)}
    post = Posterior(Model(params, lambda p, _: norm.logpdf(p["x"], 0, p["s"]).sum() - p["s"]))
    assert layer_of(post).field.layout == Layout()


@pytest.mark.parametrize(("noise", "kept"), [(1e-3, False), (0.5, True)])
def test_a_factored_map_is_kept_only_if_it_is_needed(noise, kept):
    x = np.linspace(0, 2.2, 14) ** 2

    def log_prior(p, data):
        covariance = p["s"] ** 2 * jnp.exp(-np.abs(x[:, None] - x) / p["t"])
        top = norm.logpdf(jnp.log(p["t"]), 2, 0.5) - jnp.log(p["t"]) - p["s"]
        return top + multivariate_normal.logpdf(p["f"], 0 * x, covariance)

    params = {"s": Positive(), "t": Positive(), "f": Real(14)}
    model = Model(params, log_prior, lambda p, d: norm.logpdf(np.sin(x) / 3, p["f"], d["noise"]))
    post = jaxfit.adapt(Posterior(model, {"noise": noise}))
    assert layer_of(post).active == kept
    assert jaxfit.check(post, points=2)


def test_groups_are_joined_only_if_each_pair_shares_its_data():
    def fields(second):
        def log_prior(p, data):
            return (norm.logpdf(p["a"], 0, p["s"]) + norm.logpdf(p["z"])).sum() - p["s"]

        def log_likelihood(p, data):
            return norm.logpdf(p["a"][ROWS] + (p["s"] * p["z"])[second] * np.arange(3 * N))

        model = Model({"s": Positive(), "a": Real(N), "z": Real(N)}, log_prior, log_likelihood)
        parts = Posterior(model).bijector.parts
        return sorted(sorted(part.moved) for part in parts if isinstance(part, Conditional))

    assert fields(ROWS) == [["a", "z"]]
    assert fields(RNG.permutation(ROWS)) == [["a"], ["z"]]


def test_a_layout_follows_the_data_of_each_posterior():
    model = Model(
        {"s": Positive(), "x": Real(N)},
        lambda p, to: norm.logpdf(p["x"][1:], p["x"][to], p["s"]).sum() - p["s"] - p["x"][0] ** 2,
    )
    chain, tree = (layer_of(Posterior(model, np.arange(N - 1) // k)) for k in (1, 2))
    assert (chain.field.layout, tree.field.layout) == (SERIES, DENSE)


def test_a_student_t_group_with_a_power_of_two_point_zero_has_a_gradient():
    def model():
        scale = numpyro.sample("s", dist.HalfNormal())
        numpyro.sample("x", dist.StudentT(4, 0, scale).expand([3]))

    post = jaxfit.from_numpyro(model)
    assert layer_of(post).moved == ("x",)
    assert np.isfinite(jax.grad(post.logdensity)(np.ones(4))).all()


BASIS = np.abs(np.linspace(0, 1, 60)[:, None] - np.linspace(0.1, 0.9, 12)) ** 3 * 8
SLOPES = np.kron(np.eye(10), np.column_stack([np.ones(5), np.arange(5.0)]))
PAIR = np.array([[1.0, 0.0], [0.6, 0.8]])
# y ~ Normal(design a, 0.5) with a = s L z: the design, L, and a from z and back for s = 1.
NORMAL = {
    "pairs": (SLOPES, np.kron(np.eye(10), PAIR), (10, 2)),
    "walk": (np.eye(50), np.tri(50), 50),
    "spline": (BASIS, np.eye(12), 12),
}
COLOUR = {"pairs": lambda z: z @ PAIR.T, "walk": jnp.cumsum}
WHITEN = {
    "pairs": lambda a: jax.scipy.linalg.solve_triangular(PAIR, a.T, lower=True),
    "walk": lambda a: jnp.diff(a, prepend=0.0),
}


@pytest.mark.parametrize("centered", [True, False])
@pytest.mark.parametrize("name", NORMAL)
def test_either_way_is_fitted_exactly_and_sampled_well(name, centered):
    design, factor, shape = NORMAL[name]
    loading, rng = design @ factor, np.random.default_rng(1)
    y = 0.4 * loading @ rng.normal(size=len(factor)) + rng.normal(size=len(design)) / 2
    colour, whiten = (each.get(name, lambda x: x) for each in (COLOUR, WHITEN))

    def log_prior(p, data):
        scale = p["s"] if centered else 1.0
        return norm.logpdf(whiten(p["x"]) if centered else p["x"], 0, scale).sum() - p["s"]

    def log_likelihood(p, data):
        a = (p["x"] if centered else p["s"] * colour(p["x"])).ravel()
        if name == "pairs":
            a = a.reshape(shape)[np.arange(50) // 5]
            return norm.logpdf(y, a[:, 0] + a[:, 1] * (np.arange(50) % 5), 0.5)
        return norm.logpdf(y, a if name == "walk" else design @ a, 0.5)

    post = Posterior(Model({"s": Positive(), "x": Real(shape)}, log_prior, log_likelihood))
    fit, grid = passing(post, draws=2000), np.linspace(0.001, 6, 1500)
    variances, axes = np.linalg.eigh(loading @ loading.T)
    evidence = stats.norm.logpdf(y @ axes, 0, np.sqrt(np.outer(grid**2, variances) + 0.25)).sum(1)
    weights = np.exp(evidence - grid - evidence.max())
    mean = np.average(grid, weights=weights)
    assert_moments(draws(fit, "s"), mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5)
    assert efficiency(fit) > 100  # The worse fixed form has less than 10.
    table = jaxfit.centering(fit)
    np.testing.assert_allclose(table["data_precision"], 4 * np.sum(design**2, 0), rtol=1e-4)
    assert table["centering"].between(0, 1).all()
