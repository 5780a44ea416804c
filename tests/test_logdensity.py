"""One function, on a dict or a flat vector, goes in with its groups."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from jax.scipy import stats
from jax.scipy.stats import norm

import jaxfit
from jaxfit.auto.search import find_groups
from jaxfit.auto.terms import keep_terms, structure
from tests.helpers import assert_moments, draws, efficiency, passing

Y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SE = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
RNG = np.random.default_rng(0)
GROUP, U = np.arange(40) % 8, RNG.normal(size=40)
ROWS = RNG.normal(size=8)[GROUP] + U + RNG.normal(size=40)


def top(mu, log_tau):
    return norm.logpdf(mu, 0, 5) + stats.cauchy.logpdf(jnp.exp(log_tau), 0, 5) + log_tau


def schools(mu, log_tau, theta):
    groups = norm.logpdf(theta, mu, jnp.exp(log_tau)).sum()
    return top(mu, log_tau) + groups + norm.logpdf(Y, theta, SE).sum()


def by_hand(mu, log_tau, theta):
    z, r = theta - mu, (Y - theta) / SE
    return top(mu, log_tau) - 0.5 * (z @ z * jnp.exp(-2 * log_tau) + jnp.sum(r * r)) - 8 * log_tau


def guarded(mu, log_tau, theta):
    return jnp.where(jnp.all(jnp.abs(theta) < 1e3), schools(mu, log_tau, theta), -jnp.inf)


def counts(mu, log_tau, theta):
    likelihood = jnp.abs(Y) * theta - 30 * jax.nn.softplus(theta)
    return top(mu, log_tau) + jnp.sum(stats.t.logpdf(theta, 4, mu, jnp.exp(log_tau)) + likelihood)


def rates(mu, log_tau, theta):
    rate = jnp.exp(theta)
    groups = jaxfit.densities.log_normal(rate, mu, jnp.exp(log_tau)) + theta
    return top(mu, log_tau) + groups.sum() + stats.poisson.logpmf(np.abs(Y), rate).sum()


def rows(mu, log_tau, theta):
    groups = norm.logpdf(theta, mu * SE, jnp.exp(log_tau)).sum()
    return top(mu, log_tau) + groups + norm.logpdf(ROWS, theta[GROUP] + mu * U, 1).sum()


def groups_of(post):
    found = find_groups(post.with_parametrization("centered").target)
    return {group.name: (set(group.parents), set(group.scales)) for group in found}


@pytest.mark.parametrize("density", [schools, by_hand, guarded, counts, rates, rows])
def test_a_group_is_found_beside_its_likelihood(density):
    example = {"mu": 0.0, "log_tau": 0.0, "theta": np.zeros(8)}
    post = jaxfit.from_logdensity(lambda p: density(**p), example)
    assert list(post.supports) == list(example)
    assert groups_of(post) == {"theta": ({"mu", "log_tau"}, {"log_tau"})}


def unpacked(x):
    (mu, log_tau), theta = x[:2], x[2:]
    return schools(mu, log_tau, theta)


UNRAVEL = ravel_pytree((0.0, 0.0, np.zeros(8)))[1]
FLAT = {
    "indices": (lambda x: schools(x[0], x[1], x[2:]), "x[2:10]", "x[0]", "x[1]"),
    "from the end": (lambda x: schools(x[-2], x[-1], x[:-2]), "x[0:8]", "x[8]", "x[9]"),
    "unpacked": (jax.jit(unpacked), "x[2:10]", "x[0]", "x[1]"),
    "split": (lambda x: schools(*jnp.split(x, [1, 2])), "x[2:10]", "x[0]", "x[1]"),
    "unravelled": (lambda x: schools(*UNRAVEL(x)), "x[2:10]", "x[0]", "x[1]"),
    "reshaped": (
        lambda x: schools(*x.reshape(5, 2)[0], x.reshape(5, 2)[1:].ravel()),
        "x[2:10]",
        "x[0]",
        "x[1]",
    ),
}


@pytest.mark.parametrize(("density", "group", "loc", "scale"), FLAT.values(), ids=FLAT)
def test_a_group_is_found_among_the_slices_of_a_vector(density, group, loc, scale):
    post = jaxfit.from_logdensity(density, np.zeros(10))
    assert groups_of(post) == {group: ({loc, scale}, {scale})}
    x, centered = RNG.normal(size=10), post.with_parametrization("centered")
    np.testing.assert_allclose(centered.logdensity(x), density(jnp.asarray(x)))
    np.testing.assert_allclose(post.constrain(post.unconstrain({"x": x}))["x"], x)


def test_nested_groups_are_found_and_so_is_a_non_centered_one():
    def density(x):
        log_tau, upper, lower, z = x[0], x[1:3], x[3:11], x[11:]
        tau = jnp.exp(log_tau)
        nested = (
            norm.logpdf(upper, 0, tau).sum() + norm.logpdf(lower, upper[GROUP[:8] % 2], tau).sum()
        )
        return nested - (log_tau**2 + z @ z) / 2 + norm.logpdf(Y, lower + tau * z, SE).sum()

    assert groups_of(jaxfit.from_logdensity(density, np.zeros(19))) == {
        "x[1:3]": ({"x[0]"}, {"x[0]"}),
        "x[3:11]": ({"x[0]", "x[1:3]"}, {"x[0]"}),
        "x[11:19]": ({"x[0]", "x[3:11]"}, {"x[0]"}),
    }


@pytest.mark.parametrize("seed", range(5))
def test_any_slicing_keeps_the_density_and_its_gradient(seed):
    rng = np.random.default_rng(seed)
    picks = [slice(*np.sort(rng.choice(13, 2, False)), rng.choice([1, 1, 2])) for _ in range(4)]

    def density(x):
        terms = [jnp.sum(jnp.cos(x[pick] * (i + 1))) for i, pick in enumerate(picks)]
        return sum(terms) - x[::-1][0] ** 2 + jnp.sin(x.reshape(3, 4)[:, 1]).sum()

    post = jaxfit.from_logdensity(density, np.zeros(12)).with_parametrization("centered")
    x = jnp.asarray(rng.normal(size=12))
    ours, theirs = (jax.jit(jax.value_and_grad(fn))(x) for fn in (post.logdensity, density))
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-12)


def test_the_terms_that_are_kept_are_the_prior():
    def density(p):
        return schools(**p)

    def prior(p):
        return schools(**p) - norm.logpdf(Y, p["theta"], SE).sum()

    p = {"mu": jnp.array(0.3), "log_tau": jnp.array(-0.2), "theta": jnp.asarray(U[:8])}
    found = structure(density, p)
    kept = jax.grad(lambda p: keep_terms(density, p, found.prior))(p)
    np.testing.assert_allclose(ravel_pytree(kept)[0], ravel_pytree(jax.grad(prior)(p))[0])
    assert (found.felt, found.logarithms) == ({"theta"}, {"log_tau"})


def test_a_flat_vector_is_sampled_as_well_as_a_model():
    fit = passing(jaxfit.from_logdensity(unpacked, np.zeros(10)), draws=2000)
    exact = jaxfit.reference(jaxfit.load("eight_schools"))
    assert list(fit["posterior"].data_vars) == ["x"]
    assert {"log_likelihood", "observed_data", "constant_data"}.isdisjoint(fit.children)
    assert_moments(draws(fit, "x")[..., 0], exact["mu"].mean, exact["mu"].sd)
    assert efficiency(fit) > 100  # As written it is about 1, and non-centered 30.


class Position(NamedTuple):
    loc: float
    layers: dict


def test_any_pytree_is_a_position():
    def density(p):
        return -(p.loc**2) - jnp.sum((p.layers["w"] - p.loc) ** 2) - p.layers["b"][1] ** 2

    example = Position(0, {"w": [[1, 2], [3, 4]], "b": (np.zeros(()), 1.0)})
    found = {n: s.shape for n, s in jaxfit.from_logdensity(density, example).supports.items()}
    assert found == {"loc": (), "layers.w": (2, 2), "layers.b.0": (), "layers.b.1": ()}


def test_chains_start_near_the_example_if_nowhere_else():
    post = jaxfit.from_logdensity(lambda x: stats.gamma.logpdf(x, 30, 100), 130.0)
    assert_moments(draws(passing(post), "x"), 130, 30**0.5)


@pytest.mark.parametrize(
    ("density", "example", "cause"),
    [
        (lambda x: -(x**2), np.zeros(3), r"a scalar, not shape \(3,\)"),
        (lambda x: (x @ x, x), np.zeros(3), "a scalar, not a tuple"),
        (lambda p: p["b"], {"a": 0.0}, "cannot be traced.*'b'"),
        (lambda x: np.sum(np.exp(x)), np.zeros(3), "cannot be traced"),
        (lambda x: x[0] + x[3], np.zeros(3), "index 3"),
        (lambda p: p["a"], {"a": "text"}, r"example\['a'\] must be a number"),
        (lambda p: 0.0, {}, "scalar|no parameter"),
        (np.zeros(3), lambda x: x, "must be a function"),
    ],
)
def test_bad_input_is_refused_with_its_cause(density, example, cause):
    with pytest.raises(ValueError, match=cause):
        jaxfit.from_logdensity(density, example)
