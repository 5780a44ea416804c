"""Adaptations, layers, and the options of `sample` under `auto`."""

import copy
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxfit
from jaxfit import warmup
from jaxfit.warmup.stage import split
from tests.helpers import (
    RESEED,
    assert_mean,
    assert_moments,
    draws,
    efficiency,
    load,
    passing,
    quietly,
    two_modes,
)

POST = load("efron_morris")


@dataclass(frozen=True)
class Spy(warmup.Stage):
    seen: list = field(default_factory=list)

    def __call__(self, chains, iterations):
        self.seen.append((chains, iterations))
        return chains.adapting().skip(iterations)


def stats(name, post=POST, **options):
    return quietly(post, **options)["sample_stats"][name].values


def test_coordinates_and_tuning_each_give_a_gain_of_their_own():
    found = {
        (form, adaptation): efficiency(
            quietly(load("efron_morris", form), draws=4000, adaptation=adaptation)
        )
        for form, adaptation in [
            ("noncentered", "standard"),
            ("auto", "standard"),
            ("auto", "tuned"),
        ]
    }
    assert found["auto", "standard"] > 2 * found["noncentered", "standard"]
    assert found["auto", "tuned"] > 1.5 * found["auto", "standard"]


def test_the_standard_adaptation_is_textbook_nuts_in_fitted_coordinates():
    fit = passing(POST, adaptation="standard")
    keys = "kernel", "adaptation", "depth_cap", "integrator", "metric_rank", "target_accept", "thin"
    assert [fit.attrs[key] for key in keys] == ["nuts", "standard", 10, "leapfrog", 0, 0.8, 1]
    assert len(jaxfit.centering(fit)) == 18
    assert_moments(draws(fit, "sigma"), 0.16845, 0.11352)


def test_the_tuned_adaptation_leaves_fixed_coordinates_as_they_are():
    post = load("line_normal", "angle")
    fit = passing(post, adaptation="tuned")
    assert (fit.attrs["integrator"], fit.attrs["bijector"]) == ("harmonic", repr(post.bijector))
    assert efficiency(fit) > 1.3 * efficiency(passing(post))
    assert_moments(draws(fit, "theta"), 0.64778, 0.02253, 1e-5)


def test_names_are_only_compositions_of_stages():
    for name, stage in {"tuned": warmup.tuned(), "standard": warmup.standard()}.items():
        np.testing.assert_array_equal(stats("lp", adaptation=name), stats("lp", adaptation=stage))


def test_a_stage_of_ones_own_still_gets_fitted_coordinates_and_a_search_for_modes():
    fit = quietly(POST, adaptation=(spy := Spy()))
    ((chains, iterations),) = spy.seen
    assert (fit.attrs["adaptation"], iterations, list(chains.learned)) == ("Spy", 250, ["alpha"])
    assert_mean(draws(passing(two_modes(), adaptation=spy), "x") > 0, 0.7)


@pytest.mark.parametrize("post", [POST, two_modes()], ids=["groups", "modes"])
def test_a_stage_changes_nothing_in_place_so_it_can_be_repeated(post):
    def numbers(chains):
        parts = "target", "kernel", "metric", "jumps", "averaging", "keys", "state", "step_state"
        return jax.tree.leaves([getattr(chains, part) for part in parts]), chains.gradients

    class Twice(warmup.Stage):
        fits_coordinates = True

        def __call__(self, chains, iterations):
            before = copy.deepcopy(numbers(chains))
            first, second = (warmup.tuned()(chains, iterations) for _ in range(2))
            np.testing.assert_equal(numbers(chains), before)
            np.testing.assert_equal(numbers(first), numbers(second))
            return first

    assert quietly(post, adaptation=Twice()).attrs["warmup_gradients"] > 4000


@pytest.mark.parametrize("length", [0, 1, 19, 60, 61, 149, 1003])
@pytest.mark.parametrize("adaptation", ["auto", "standard"])
def test_a_warm_up_makes_exactly_its_iterations(adaptation, length):
    class Counted(warmup.Stage):
        fits_coordinates = length >= 60

        def __call__(self, chains, iterations):
            made = []
            stage = warmup.tuned() if adaptation == "auto" and length >= 60 else warmup.standard()
            chains = stage(chains.replace(report=lambda n, _: made.append(n)), iterations)
            assert sum(made) == length
            return chains

    quietly(POST, warmup=length, draws=1, adaptation=Counted())


def test_groups_are_fitted_in_32_bits_too():
    with jax.enable_x64(False):
        fit = passing(jaxfit.load("eight_schools"))
    assert (draws(fit, "mu").dtype, len(jaxfit.centering(fit))) == (np.float32, 8)
    assert_moments(draws(fit, "mu"), 4.39682, 3.31770)


def test_shares_add_up():
    rng = np.random.default_rng(RESEED)
    for total in rng.integers(2000, size=200):
        shares = rng.exponential(size=4) * [1, 0, 1, 1]
        parts = split(total, shares)
        assert (sum(parts), parts[1]) == (total, 0)
        np.testing.assert_allclose(parts, total * shares / shares.sum(), atol=1)


def test_a_heuristic_is_a_field_that_takes_effect():
    never_fixed = warmup.TuneTrajectory(quick=0.0)
    stages = warmup.Sequence(warmup.FitGeometry(), never_fixed, shares=(3, 1))
    fit = passing(POST, adaptation=stages)
    assert (fit.attrs["adaptation"], fit.attrs["kernel"]) == (
        "FitGeometry + TuneTrajectory",
        "nuts",
    )


@pytest.mark.parametrize(
    ("option", "holds"),
    [
        ({"chains": 3}, lambda fit: fit["posterior"].sizes["chain"] == 3),
        ({"draws": 77}, lambda fit: fit["posterior"].sizes["draw"] == 77),
        ({"warmup": 4000}, lambda fit: fit.attrs["warmup_gradients"] > 16_000),
        (
            {"warmup": 0, "max_depth": 1, "init": {"mu": 40.0}},
            lambda fit: draws(fit, "mu")[:, 0].min() > 10,
        ),
        ({"target_accept": 0.999}, lambda fit: fit["sample_stats"]["step_size"].max() < 0.3),
        ({"max_depth": 1}, lambda fit: fit["sample_stats"]["n_steps"].max() == fit.attrs["thin"]),
        ({"metric": "dense"}, lambda fit: fit.attrs["metric_rank"] == POST.dim),
        ({"metric": "dense", "adaptation": "standard"}, lambda fit: fit.attrs["metric_rank"] == 20),
        ({"chain_method": "sequential"}, lambda fit: fit.attrs["chain_method"] == "sequential"),
        (
            {"kernel": jaxfit.kernels.NUTS(), "max_depth": 1},
            lambda fit: fit["sample_stats"]["n_steps"].max() == 1,
        ),
    ],
    ids=lambda value: "" if callable(value) else ",".join(value),
)
def test_an_option_takes_effect_under_auto(option, holds):
    assert holds(quietly(POST, **option))


def correlated_with_a_group(p, data):
    x = p["x"]
    group = norm.logpdf(p["a"], p["mu"]).sum() + norm.logpdf(p["mu"])
    return group + norm.logpdf(x - x.mean()).sum() + norm.logpdf(x.mean(), 0, 30)


def test_a_low_rank_or_diagonal_metric_takes_effect_beside_a_group():
    params = {"mu": jaxfit.Real(), "a": jaxfit.Real(3), "x": jaxfit.Real(8)}
    post = jaxfit.Posterior(jaxfit.Model(params, correlated_with_a_group))
    low_rank, diag = (quietly(post, metric=metric) for metric in ("low_rank", "diag"))
    assert (low_rank.attrs["metric_rank"] > 0, diag.attrs["metric_rank"]) == (True, 0)
    assert efficiency(low_rank) > 4 * efficiency(diag)


def test_max_modes_takes_effect_under_auto():
    post = two_modes().with_parametrization("auto")
    found = ["mode" in quietly(post, max_modes=most)["sample_stats"] for most in (1, 2)]
    assert found == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"adaptation": "fast"}, "Unknown adaptation 'fast'"),
        (lambda: {"adaptation": warmup.Windows}, "an instance of"),
        (lambda: {"adaptation": "tuned", "warmup": 30}, "warmup must be .* at least 60"),
        (lambda: {"adaptation": warmup.Sequence(Spy(), shares=(1, 1))}, "shares must be"),
        (
            lambda: {"adaptation": warmup.Sequence(warmup.FitGeometry(), Spy(), shares=(1, 99))},
            "FitGeometry's part of warmup",
        ),
        (lambda: {"adaptation": warmup.FitMixture()}, "needs several modes"),
        (
            lambda: {"adaptation": type("Lost", (warmup.Stage,), {"__call__": lambda *_: None})()},
            "Lost must return chains",
        ),
    ],
)
def test_a_bad_adaptation_is_refused_with_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.sample(POST, **options())


@dataclass(frozen=True)
class Affine(jaxfit.Layer):
    """Fitted from gradients alone, so that it is exact only if they are of its own inputs."""

    name: str
    scale: float = 1.0

    @property
    def moved(self):
        return (self.name,)

    def forward(self, values, data):
        z = values[self.name]
        return values | {self.name: self.scale * z}, z.size * jnp.log(self.scale)

    def inverse(self, values, data):
        return values | {self.name: values[self.name] / self.scale}

    def fit(self, evidence):
        x, score = evidence.statistics[self.name], evidence.gradients[:, 0] / self.scale
        return replace(self, scale=float(np.sqrt(x.std() / score.std())))


def beside_a_funnel(p, data):
    funnel = norm.logpdf(p["v"]) + norm.logpdf(p["a"], p["mu"], jnp.exp(p["v"])).sum()
    return funnel + norm.logpdf(p["mu"]) + norm.logpdf(p["b"], 0, 7)


BESIDE = jaxfit.Model(
    {"v": jaxfit.Real(), "mu": jaxfit.Real(), "b": jaxfit.Real(), "a": jaxfit.Real(3)},
    beside_a_funnel,
)


def test_a_users_layer_is_fitted_among_ours_with_the_gradients_of_its_own_inputs():
    post = jaxfit.adapt(jaxfit.Posterior(BESIDE, None, jaxfit.Auto(layers=[Affine("b")])))
    (layer,) = (part for part in post.bijector.parts if isinstance(part, Affine))
    assert layer.scale == pytest.approx(7)
    assert list(post.learned) == ["a"]
    assert jaxfit.check(post)
    assert_moments(draws(passing(post), "b"), 0, 7)


class Reshaping(Affine):
    def fit(self, evidence):
        return replace(self, scale=np.ones(1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (Affine("b"), "must be a list"),
        ([Affine("c")], "'c'"),
        ([Affine("b"), Affine("b")], "Only one layer may move 'b'"),
        ([Reshaping("b")], "Reshaping.fit must return a layer with the same shapes"),
    ],
)
def test_a_bad_layer_is_refused_with_its_cause(layers, message):
    with pytest.raises(ValueError, match=message):
        jaxfit.adapt(jaxfit.Posterior(BESIDE, None, jaxfit.Auto(layers=layers)))
