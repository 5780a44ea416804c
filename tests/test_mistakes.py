"""Mistakes that JAX lets through are refused, and models that only look like them are not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import logsumexp
from jax.scipy.stats import beta, multivariate_normal, norm, poisson

import jaxfit
from jaxfit import Model, Positive, Posterior, Real
from tests.helpers import assert_mean, draws, passing

Y = np.linspace(1, 6, 6)


@pytest.fixture(autouse=True)
def rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


def build(likelihood, data, size=3, prior=lambda p, d: norm.logpdf(p["a"]).sum(), **options):
    return Posterior(Model({"a": Real(size)}, prior, likelihood, **options), data, "centered")


def in_a_scan(a, i):
    return jax.lax.scan(lambda _, k: (None, a[k]), None, i)[1]


@jax.jit
def dynamic_level(a, i):
    return a[i]


def in_a_loop(a, i):
    return jax.lax.fori_loop(0, 6, lambda t, out: out.at[t].set(a[i[t]]), jnp.zeros(6))


LOOK_UPS = {
    "brackets": lambda a, i: a[i],
    "take": jnp.take,
    "along": lambda a, i: jnp.take_along_axis(a, i, 0),
    "one_hot": lambda a, i: jax.nn.one_hot(i, 3) @ a,
    "vmap": lambda a, i: jax.vmap(lambda k: a[k])(i),
    "jit": jax.jit(lambda a, i: a[i]),
    "named like a primitive": lambda a, i: dynamic_level(a, i),
    "scan": in_a_scan,
    "loop": in_a_loop,
    "cond": lambda a, i: jax.lax.cond(a[0] < 99, lambda: a[i], lambda: jnp.zeros(6)),
    "unrolled": lambda a, i: jnp.stack([a[i[t]] for t in range(6)]),
    "matrix": lambda a, i: jnp.outer(jnp.arange(6.0), a)[jnp.arange(6), i],
    "segments": lambda a, i: jax.ops.segment_sum(Y, i, 3) @ a,
    "cast": lambda a, i: a[(1.0 * i).astype(int)],
}


@pytest.mark.parametrize("look_up", LOOK_UPS.values(), ids=LOOK_UPS)
def test_an_index_out_of_range_is_refused_with_its_key_row_and_size(look_up):
    post = build(
        lambda p, d: norm.logpdf(d["y"], look_up(p["a"], d["site"])),
        {"y": Y, "site": [0, 0, 1, 1, 2, 2]},
    )
    with pytest.raises(ValueError, match=r"size 3.*data\['site'\], which is 3 in row 4"):
        post.with_data(site=[1, 1, 2, 2, 3, 3])
    with pytest.raises(ValueError, match=r"size 3.*data\['site'\], which is -1 in row 1"):
        post.with_data(site=np.array([0, -1, 1, 1, 2, 2], np.int8))


@pytest.mark.parametrize("mask", [jnp.multiply, lambda kept, terms: jnp.where(kept, terms, 0)])
def test_only_indices_that_reach_the_density_count(mask):
    post = build(
        lambda p, d: mask(d["kept"], norm.logpdf(d["y"], p["a"][d["site"]])),
        {"y": Y, "site": np.zeros(6, int), "kept": np.ones(6, bool)},
    )
    rng = np.random.default_rng(0)
    for _ in range(12):
        site, kept = rng.integers(-1, 5, 6), rng.random(6) < 0.4
        if (wrong := kept & ((site < 0) | (site > 2))).any():
            with pytest.raises(ValueError, match=r"in row (\d)") as error:
                post.with_data(site=site, kept=kept)
            assert wrong[int(str(error.value).partition("in row ")[2][0])]
        else:
            terms = post.with_data(site=site, kept=kept).log_likelihood(np.zeros(3))
            np.testing.assert_allclose(terms, kept * norm.logpdf(Y))


def test_indices_are_followed_through_arithmetic_priors_and_derived_values():
    data = {"y": Y, "site": np.array([1, 1, 0, 2, 3, 3])}
    with pytest.raises(ValueError, match=r"index -1 .*which is 0 in row 2"):
        build(lambda p, d: norm.logpdf(d["y"], p["a"][d["site"] - 1]), data)
    with pytest.raises(ValueError, match=r"log_prior uses the index 3.*row 4"):
        build(None, data, prior=lambda p, d: -jnp.sum(p["a"][d["site"]] ** 2))
    with pytest.raises(ValueError, match="derived uses the index 3 on an axis of size 3"):
        build(None, data, derived=lambda p, d: {"fourth": p["a"][3]})
    with pytest.raises(ValueError, match=r"data\['row'\], which is 20"):
        (post := jaxfit.load("crossed_poisson", "centered")).with_data(row=post.data["row"] + 1)


MEANT = {
    "from the end": lambda a, i: a[-1] + a[jnp.arange(6) % 3 - 1],
    "modulo": lambda a, i: a[i % 3],
    "wrapped by hand": lambda a, i: a[jnp.clip(jnp.where(i < 0, i + 3, i), 0, 2)],
    "clipped": lambda a, i: jnp.take(a, i, mode="clip"),
    "filled": lambda a, i: a.at[abs(i)].get(mode="fill", fill_value=0.0),
    "triangle": lambda a, i: jnp.zeros((3, 3)).at[jnp.tril_indices(3, -1)].set(a).sum(),
    "interpolated": lambda a, i: jnp.interp(1.0 * i, jnp.arange(3.0), a),
    "sorted": lambda a, i: jnp.median(a) + a[jnp.argsort(a)][0] + jnp.roll(a, i[0])[0],
    "solved": lambda a, i: jnp.linalg.solve(jnp.diag(jnp.exp(a)), a).sum(),
    "repeated": lambda a, i: jnp.repeat(a, np.array([4, 2, 0])),
}


@pytest.mark.parametrize("mean", MEANT.values(), ids=MEANT)
def test_indexing_that_is_meant_is_left_alone(mean):
    site, a = np.array([-1, 0, 1, 2, 3, 7]), jnp.array([0.3, -0.2, 0.9])
    post = build(lambda p, d: norm.logpdf(d["y"], mean(p["a"], d["i"])), {"y": Y, "i": site})
    np.testing.assert_allclose(post.log_likelihood(a), norm.logpdf(Y, mean(a, jnp.array(site))))


def kernel(t, scale):
    return jnp.exp(-((t - t.T) ** 2) / scale**2) + jnp.eye(6)


COLUMN = Y[:, None]
MULTIPLIED = {
    "y": (lambda a, d: norm.logpdf(d["column"], a[0] * d["y"]), "column"),
    "x": (lambda a, d: norm.logpdf(d["y"], a[0] * d["column"]), "column"),
    "product": (lambda a, d: norm.logpdf(d["y"], d["column"] @ a[:1, None]), "column"),
    "summed": (lambda a, d: -jnp.sum((d["column"] - a[0] * d["y"]) ** 2), "column"),
    "raveled": (lambda a, d: poisson.logpmf(d["column"], jnp.exp(a[0] * d["y"])).ravel(), "column"),
    "unindexed": (lambda a, d: norm.logpdf(d["column"], a), "column"),
    "reshaped": (lambda a, d: norm.logpdf(d["y"].reshape(-1, 1), jnp.tile(a, 2)), "y"),
    "solved": (
        lambda a, d: multivariate_normal.logpdf(d["column"], a[0] * d["y"], jnp.eye(6)),
        "column",
    ),
}
PAIRED = {
    "columns": lambda a, d: norm.logpdf(d["column"], a[0] * d["column"]),
    "process": lambda a, d: multivariate_normal.logpdf(d["y"], 0 * Y, kernel(d["column"], a[0])),
    "mixture": lambda a, d: logsumexp(norm.logpdf(d["y"][:, None], jnp.tile(a, 2)), 1),
    "mixture of a column": lambda a, d: logsumexp(norm.logpdf(d["column"], a), 1),
    "table": lambda a, d: norm.logpdf(d["table"], d["column"] * jnp.tile(a, 2)).ravel(),
    "flat table": lambda a, d: norm.logpdf(
        d["table"].ravel(), jnp.outer(d["y"], jnp.tile(a, 2)).ravel()
    ),
    "basis": lambda a, d: norm.logpdf(d["y"], jnp.cos(d["y"][:, None] * jnp.tile(a, 2)).sum(1)),
    "categories": lambda a, d: ((d["y"][:, None] == jnp.arange(3)) * jax.nn.log_softmax(a)).sum(1),
}
TABLE = {"y": Y, "column": COLUMN, "table": np.outer(Y, Y)}


@pytest.mark.parametrize(("terms", "key"), MULTIPLIED.values(), ids=MULTIPLIED)
def test_a_column_against_a_vector_is_refused_with_the_shapes(terms, key):
    with pytest.raises(
        ValueError, match=rf"\(6, 1\) from data\['{key}'\].*broadcast to \(6, [36]\)"
    ):
        build(lambda p, d: terms(p["a"], d), TABLE)


def test_a_column_in_the_prior_is_refused():
    with pytest.raises(ValueError, match=r"log_prior combines .*\(6, 1\).*\(6,\)"):
        build(None, TABLE, 6, lambda p, d: norm.logpdf(p["a"], d["column"]).sum())


@pytest.mark.parametrize("terms", PAIRED.values(), ids=PAIRED)
def test_pairing_that_is_meant_is_left_alone(terms):
    a, post = jnp.array([0.3, -0.2, 0.9]), build(lambda p, d: terms(p["a"], d), TABLE)
    np.testing.assert_allclose(post.log_likelihood(a), jnp.atleast_1d(terms(a, TABLE)))


def with_total(total):
    return build(
        lambda p, d: norm.logpdf(d["y"], p["a"][0], jnp.exp(p["a"][1])),
        {"y": Y},
        total=lambda p, d, w: total(
            w, (d["y"] - p["a"][0]) ** 2 / jnp.exp(2 * p["a"][1]), p["a"][1]
        ),
    )


@pytest.mark.parametrize(
    ("total", "message"),
    [
        (lambda w, z2, log_sd: -w @ z2 / 2, "not the sum"),
        (lambda w, z2, log_sd: -w @ z2 / 2 - (w.sum() - 1) * log_sd, "not the sum"),
        (lambda w, z2, log_sd: -jnp.sum(z2 / 2 + log_sd), "not the weighted sum"),
        (lambda w, z2, log_sd: jnp.nan * log_sd, "it is nan"),
        (lambda w, z2, log_sd: -w * (z2 / 2 + log_sd), "total must return a scalar"),
    ],
)
def test_a_wrong_total_is_refused(total, message):
    with pytest.raises(ValueError, match=message):
        with_total(total)


def test_rounding_in_32_bits_is_no_mistake():
    y = np.random.default_rng(0).normal(30, 1, 5000)
    with jax.enable_x64(False):
        post = build(
            lambda p, d: norm.logpdf(d["y"], p["a"][d["site"]]),
            {"y": y, "site": np.zeros(5000, int)},
            total=lambda p, d, w: (
                w @ (d["y"] * p["a"][0] - d["y"] ** 2 / 2) - w.sum() * p["a"][0] ** 2 / 2
            ),
        )
        assert jaxfit.check(post)


def test_a_total_may_drop_a_constant():
    post, x = with_total(lambda w, z2, log_sd: -w @ (z2 / 2 + log_sd)), np.ones(3)
    np.testing.assert_allclose(post.target.value_and_grad(x)[1], jax.grad(post.logdensity)(x))


@pytest.mark.parametrize(
    ("result", "found"), [({"y": {"z": Y}}, "a dict"), ((Y, Y), "a tuple"), (None, "None")]
)
def test_a_likelihood_must_return_an_array(result, found):
    with pytest.raises(ValueError, match=f"log_likelihood must return an array.*not {found}"):
        build(lambda p, d: result, None)


def test_padding_whose_gradient_is_nan_is_named():
    post = build(
        lambda p, d: jnp.where(d["y"] > 0, beta.logpdf(d["y"], jnp.exp(p["a"][0]), 2), 0),
        {"y": [0.2, 0.4, -1]},
    )
    for call in (jaxfit.sample, jaxfit.check):
        with pytest.raises(ValueError, match=r"gradient.* in a\b.*mask.*padding"):
            call(post)


def test_a_prior_may_index_a_parameter_by_data_beside_another_group():
    def log_prior(p, d):
        shops = norm.logpdf(p["shop"], p["region"][d["region"]], p["s"]).sum()
        days = norm.logpdf(p["day"], 0, p["t"]).sum()
        return shops + days + norm.logpdf(p["region"]).sum() - p["s"] - p["t"]

    params = {"s": Positive(), "t": Positive(), "region": Real(2), "shop": Real(4), "day": Real(3)}
    fit = passing(Posterior(Model(params, log_prior), {"region": [0, 0, 1, 1]}))
    assert set(jaxfit.centering(fit)["parameter"]) == {"shop", "day"}
    assert_mean(draws(fit, "s"), 1)
