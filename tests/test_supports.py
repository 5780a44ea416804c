import functools
import json
import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax.scipy.stats import dirichlet, expon, norm

import jaxfit
from jaxfit import (
    CorrelationCholesky,
    Interval,
    Model,
    Ordered,
    Positive,
    Posterior,
    Real,
    Simplex,
    SumToZero,
)
from jaxfit.chains.starts import _impose, read_init
from jaxfit.densities import half_normal, lkj_cholesky
from tests.helpers import RESEED, assert_mean, assert_moments, draws, passing, quietly, run_python

INF = math.inf
MIXED = Interval([1, -INF, -INF, -2], [INF, 3, INF, 5], 4)
TIED = Simplex, Ordered, SumToZero, CorrelationCholesky
SUPPORTS = [kind(size) for kind in TIED for size in (1, 2, (2, 5))] + [MIXED, Interval(-INF, 2)]


@jax.jit
def mapped(support, u):
    """The value, its log-determinant, the Jacobian of its free elements, and the way back."""
    x, log_det = support.constrain(u)
    jacobian = jax.jacrev(lambda u: support.free_elements(support.constrain(u)[0]))(u)
    return x, log_det, jacobian.reshape(u.size, u.size), support.unconstrain(x)


@pytest.mark.parametrize("support", SUPPORTS, ids=repr)
def test_a_support_is_an_exact_bijection(support):
    for u in np.random.default_rng(RESEED).normal(0, 2, (10, *support.free_shape)):
        x, log_det, jacobian, back = mapped(support, u)
        support.admit("x", x)
        np.testing.assert_allclose(log_det, np.linalg.slogdet(jacobian)[1], atol=1e-8)
        np.testing.assert_allclose(back, u, atol=1e-8)


@pytest.mark.parametrize("support", [Simplex((2, 5)), CorrelationCholesky((2, 5)), MIXED], ids=repr)
def test_the_far_tails_stay_finite(support):
    u = np.random.default_rng(RESEED).choice([-100.0, 100.0], support.free_shape)
    x, log_det, jacobian, back = mapped(support, u)
    assert all(np.isfinite(each).all() for each in (x, log_det, jacobian))
    if support is not MIXED:  # A value next to a bound other than 0 is rounded onto it.
        np.testing.assert_allclose(back, u)


def test_the_origin_is_the_middle():
    middles = np.full(4, 0.25), [-1, 0, 1, 2], np.zeros(4), np.eye(4)
    for kind, middle in zip(TIED, middles, strict=True):
        np.testing.assert_allclose(kind(4).constrain(jnp.zeros(kind(4).free_shape))[0], middle)
    assert CorrelationCholesky((2, 5)).shape == (2, 5, 5)


@pytest.mark.parametrize(
    ("support", "value", "fault"),
    [
        (Simplex(3), [0.5, 0.5, 0.1], "The sum of x must be 1, but is 1.1"),
        (Simplex(3), [0.5, 0.5, 0.0], "x must be positive, but is 0.0 in row 2"),
        (Simplex(3), [0.5, 0.5], "must have shape"),
        (Ordered(3), [0, 2, 2], "x must increase strictly, but is 2.0 in row 2"),
        (SumToZero(2), [1e-9, 2e-9], "The sum of x must be 0"),
        (SumToZero(2), [INF, -INF], "must be finite"),
        (CorrelationCholesky(2), [[1, 0.6], [0.6, 1]], "must be 0 above its diagonal"),
        (CorrelationCholesky(2), [[1, 0], [0.6, -0.8]], "The diagonal of x must be positive"),
        (CorrelationCholesky(2), [[1, 0], [0.6, 1]], "The length of each row of x must be 1"),
        (Interval(1, INF), 1, "strictly between 1.0 and inf"),
    ],
)
def test_a_value_outside_is_refused_by_its_fault(support, value, fault):
    with pytest.raises(ValueError, match=fault):
        support.admit("x", value)


def test_bad_declarations_are_refused():
    for bounds in [(INF, INF), (1, -INF), (0, math.nan)]:
        with pytest.raises(ValueError, match="low < high"):
            Interval(*bounds)
    with pytest.raises(ValueError, match="Simplex needs a size"):
        Simplex(())
    with pytest.raises(ValueError, match="nothing can be sampled"):
        Posterior(Model({"w": Simplex(1)}, lambda p, data: 0.0))
    with pytest.raises(ValueError, match="square matrix"):
        lkj_cholesky(np.ones(3))


def test_densities_and_jacobians_agree_with_numpyro():
    numpyro = pytest.importorskip("numpyro.distributions")
    rng = np.random.default_rng(RESEED)
    for size, concentration in [(2, 0.5), (3, 1.0), (6, 4.5)]:
        support = CorrelationCholesky(size)
        root = mapped(support, rng.normal(size=support.free_shape))[0]
        with jax.numpy_rank_promotion("allow"):
            theirs = jax.jit(numpyro.LKJCholesky(size, concentration).log_prob)(root)
        np.testing.assert_allclose(jax.jit(lkj_cholesky)(root, concentration), theirs, rtol=1e-9)

    # Between two sets of coordinates, the Jacobian is the ratio of theirs and ours.
    sets = numpyro.constraints
    pairs = {Simplex: sets.simplex, Ordered: sets.ordered_vector}

    @jax.jit
    def gap(support, transform, u):
        x, ours = support.constrain(u)
        between = jax.jacfwd(lambda u: transform.inv(support.constrain(u)[0]))(u)
        theirs = transform.log_abs_det_jacobian(transform.inv(x), x)
        return ours - theirs - jnp.linalg.slogdet(between)[1]

    for kind, constraint in (pairs | {CorrelationCholesky: sets.corr_cholesky}).items():
        u = rng.normal(size=kind(4).free_shape)
        with jax.numpy_rank_promotion("allow"):
            assert abs(gap(kind(4), numpyro.biject_to(constraint), u)) < 1e-8


def test_the_lkj_density_is_normalised_for_each_matrix_and_concentration():
    r, concentration = np.linspace(-1, 1, 2001)[1:-1], np.array([[2.0], [7.5]])
    roots = np.moveaxis([[1 + 0 * r, 0 * r], [r, np.sqrt(1 - r**2)]], -1, 0)
    np.testing.assert_allclose(np.exp(lkj_cholesky(roots, concentration)).sum(1) / 1000, 1, 1e-5)
    gradients = jax.grad(lkj_cholesky, (0, 1))(np.eye(3), 1.0)
    assert all(np.isfinite(each).all() for each in gradients)
    assert lkj_cholesky(np.eye(1), 3.0) == 0


ALPHA = np.array([2.0, 0.7, 5.0, 1.0])
PARAMS = {
    "only": Simplex(1),
    "root": CorrelationCholesky((2, 3)),
    "share": Simplex(4),
    "rank": Ordered(3),
    "effect": SumToZero(4),
    "tau": Positive(),
    "ends": Interval([1, -INF], [INF, 3], 2),
}


def log_prior(p, data):
    effects = norm.logpdf(p["effect"], 0, p["tau"]).sum() + jnp.log(p["tau"])
    ends = expon.logpdf(p["ends"][0] - 1) + expon.logpdf(3 - p["ends"][1])
    tied = dirichlet.logpdf(p["share"], ALPHA) + lkj_cholesky(p["root"], jnp.array([1.0, 3])).sum()
    return tied + norm.logpdf(p["rank"]).sum() + effects + half_normal(p["tau"]) + ends


MODEL = Model(PARAMS, log_prior, dims={"share": ["kind"]})


@functools.cache
def posterior(form="auto"):
    return Posterior(MODEL, None, form, coords={"kind": list("abcd")})


@pytest.mark.parametrize("form", ["auto", "noncentered"])
def test_draws_have_the_known_moments(form):
    fit = passing(posterior(form), draws=2000, seed=RESEED)
    for k, mean in enumerate(ALPHA / ALPHA.sum()):
        sd = np.sqrt(mean * (1 - mean) / (ALPHA.sum() + 1))
        assert_moments(draws(fit, "share")[..., k], mean, sd)
    extreme, middle = 1.5 / np.sqrt(np.pi), 1 - np.sqrt(3) / np.pi  # Of three normal draws.
    outer = np.sqrt((3 - middle) / 2 - extreme**2)
    for k, moments in enumerate([(-extreme, outer), (0, np.sqrt(middle)), (extreme, outer)]):
        assert_moments(draws(fit, "rank")[..., k], *moments)
    correlations = (root := draws(fit, "root")) @ root.swapaxes(-1, -2)
    for k, concentration in enumerate([1, 3]):
        for i, j in zip(*np.tril_indices(3, -1), strict=True):
            assert_moments(correlations[..., k, i, j], 0, (2 * concentration + 2) ** -0.5)
    for k in range(4):
        assert_moments(draws(fit, "effect")[..., k] / draws(fit, "tau"), 0, np.sqrt(3 / 4))
    assert_mean(draws(fit, "tau") ** 2, 1)
    assert_moments(draws(fit, "ends")[..., 0], 2, 1)
    assert_moments(draws(fit, "ends")[..., 1], 2, 1)


def test_the_forms_are_one_posterior():
    params = {"w": Simplex(3), "tau": Positive(), "effect": SumToZero(4)}
    model = Model(params, lambda p, data: norm.logpdf(p["effect"], 0, p["tau"]).sum() + p["w"][0])
    assert jaxfit.check(Posterior(model, None, "partial"), Posterior(model, None, "centered"))


def test_fixed_elements_are_not_judged_and_a_fit_can_be_saved(tmp_path):
    fit = passing(posterior(), seed=RESEED)
    fit.to_netcdf(tmp_path / "fit.nc")
    saved = xr.load_datatree(tmp_path / "fit.nc")
    names = jaxfit.diagnose(saved).table.index
    assert {"root[0, 1, 0]", "share[d]"} <= set(names)
    assert not {"only[0]", "root[0, 0, 0]", "root[1, 0, 2]"} & set(names)
    assert json.loads(saved.attrs["bounds"])["ends"] == [[1, -INF], [INF, 3]]
    table = jaxfit.summary(saved)
    assert set(table.index[table["r_hat"].notna()]) == set(names)


def test_chains_start_at_rounded_values():
    init = {"share": [0.333, 0.333, 0.167, 0.166], "root": [np.eye(3)] * 2, "effect": [1, 2, 3, -6]}
    post = posterior("noncentered")
    starts = read_init(post, init, 2)
    x = _impose(post, np.ones(post.dim), starts[0])
    for name, value in init.items():
        np.testing.assert_allclose(post.constrain(x)[name], value, atol=1e-3)
    assert passing(post, init=init, seed=RESEED)["posterior"].sizes["chain"] == 4
    with pytest.raises(ValueError, match=r"The sum of init\['share'\] must be 1"):
        jaxfit.sample(post, init={"share": np.ones(4)})


def two_corners(p, data):
    """A simplex whose last element is large with probability 0.3, after a matrix."""
    first, last = (dirichlet.logpdf(p["w"], 4 + 200 * jnp.eye(3)[k]) for k in (0, 2))
    return lkj_cholesky(p["root"], 2.0) + jnp.logaddexp(np.log(0.7) + first, np.log(0.3) + last)


def test_a_guess_finds_the_modes_of_a_simplex():
    def guess(key, data):
        return {"root": jnp.eye(2), "w": jax.nn.softmax(2 * jax.random.normal(key, (3,)))}

    model = Model({"root": CorrelationCholesky(2), "w": Simplex(3)}, two_corners, guess=guess)
    fit = passing(Posterior(model), seed=RESEED)
    assert_mean(draws(fit, "w")[..., 2] > 0.5, 0.3)
    places = [mode["place"] for mode in json.loads(fit.attrs["modes"])]
    np.testing.assert_allclose(sorted(place[-1] for place in places), [4 / 212, 204 / 212], 0.05)


def test_the_survey_finds_the_other_end_of_a_simplex():
    def ends(p, data):
        first, last = (dirichlet.logpdf(p["w"], 4 + 60 * jnp.eye(2)[k]) for k in (0, 1))
        return jnp.logaddexp(np.log(0.7) + first, np.log(0.3) + last) + lkj_cholesky(p["root"])

    post = Posterior(Model({"root": CorrelationCholesky(3), "w": Simplex(2)}, ends))
    fit = passing(post, init={"w": [0.9, 0.1]}, seed=RESEED)
    assert_mean(draws(fit, "w")[..., 1] > 0.5, 0.3)


def test_the_one_finite_bound_gets_a_note_when_the_data_push_against_it():
    model = Model(
        {"x": Interval(1, INF), "y": Interval(-INF, 3)},
        lambda p, data: norm.logpdf(p["x"], 0, 9) + norm.logpdf(p["y"], 0, 9),
        lambda p, data: norm.logpdf(data, jnp.stack([p["x"], p["y"]])),
    )
    notes = jaxfit.diagnose(quietly(Posterior(model, [-2.0, -2.0]), seed=RESEED)).notes
    assert [note.reason.split(",")[0] for note in notes] == [
        "x piles up against the lower bound of its prior"
    ]


class Sticks(jaxfit.Support):
    """Two shares, as a user might write them."""

    free_shape, bounds = (1,), (0, 1)

    def __init__(self, power=1.0):
        self.shape, self.power = (2,), power

    def constrain(self, u):
        x = jax.nn.sigmoid(jnp.concatenate([u, -u]))
        return x, self.power * jnp.log(x).sum()

    def unconstrain(self, x):
        return jnp.log(x[:1] / x[1:])


@dataclass(frozen=True)
class Above(jaxfit.Support):
    low: float
    shape: int

    def constrain(self, u):
        return self.low + jnp.exp(u), u  # Not summed.

    def unconstrain(self, x):
        return jnp.log(x - self.low)


def own(**supports):
    model = Model(supports, lambda p, data: -sum(jnp.sum(x**2) for x in p.values()))
    return Posterior(model, None, "centered")


def test_a_users_own_support_is_checked():
    post = own(w=Sticks(), x=Above(1.0, 3))
    assert jaxfit.check(post)
    with pytest.raises(ValueError, match=r"x must lie inside its support, Above\(low=1"):
        post.unconstrain({"w": [0.5, 0.5], "x": [0, 2, 2]})
    with pytest.raises(ValueError, match="w must lie inside its support"):
        post.unconstrain({"w": [0.5, 0.7], "x": [2, 2, 2]})
    with pytest.raises(ValueError, match=r"\(w: Sticks\): the log-determinant has its sign"):
        jaxfit.check(own(w=Sticks(-1.0), x=Above(1.0, 3)))

    class Unnamed(Sticks):
        def free_elements(self, x):
            return x

    with pytest.raises(ValueError, match="one element for each of the 1 coordinates, but gives 2"):
        jaxfit.check(own(w=Unnamed()))

    class Misshapen(Sticks):
        free_shape = (2,)

    with pytest.raises(ValueError, match=r"must return the shape \(2,\) for 'w', but returns \(4"):
        jaxfit.check(own(w=Misshapen()))


@dataclass(frozen=True)
class Embed(jaxfit.Bijector):
    """From two numbers to three that sum to zero."""

    log_det: float = 0.0
    back: float = 1.0

    def forward(self, values, data):
        return {"x": jnp.append(values["x"], -values["x"].sum())}, self.log_det

    def inverse(self, values, data):
        return {"x": self.back * values["x"][:2]}

    def domain(self, supports):
        return {"x": Real(2)}


def test_a_base_with_more_outputs_than_inputs_has_its_inverse_checked():
    model = Model({"x": Real(3)}, lambda p, data: norm.logpdf(p["x"]).sum(), base=Embed(5.0))
    assert jaxfit.check(Posterior(model, None, "centered"))
    with pytest.raises(ValueError, match="inverse does not undo forward"):
        jaxfit.check(Posterior(replace(model, base=Embed(back=2.0)), None, "centered"))
    with pytest.raises(ValueError, match="it maps 2 numbers to 3"):  # It is no parametrization.
        jaxfit.check(Posterior(replace(model, base=jaxfit.Compose()), None, Embed()))


def test_a_bijector_onto_a_tied_support_has_its_log_determinant_checked():
    model = Model({"x": SumToZero(3)}, lambda p, data: norm.logpdf(p["x"]).sum())
    assert jaxfit.check(Posterior(model, None, Embed()), Posterior(model, None, "centered"))
    with pytest.raises(ValueError, match="off by a constant"):
        jaxfit.check(Posterior(model, None, Embed(5.0)))


def test_the_supports_work_in_32_bits():
    code = f"""
        import sys
        sys.path.insert(0, {str(jaxfit.__path__[0] + "/..")!r})
        from tests.test_supports import ALPHA, assert_mean, draws, jaxfit, passing, posterior
        fit = passing(posterior())
        assert_mean(draws(fit, "share")[..., 0], ALPHA[0] / ALPHA.sum())
        print(draws(fit, "root").dtype, jaxfit.check(posterior("centered")))
    """
    assert run_python(code, JAX_ENABLE_X64="0").split() == ["float32", "True"]
