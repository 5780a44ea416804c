import numpy as np
import pytest
from arviz_base import from_dict
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import jaxfit
from jaxfit.diagnostics import screen
from tests.helpers import load, quietly


def fit_with(spoil=None, seed=0, chains=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(chains, 1000, 3))
    stats = {
        "diverging": np.zeros((chains, 1000), bool),
        "reached_max_treedepth": np.zeros((chains, 1000), bool),
        "energy": rng.normal(size=(chains, 1000)),
    }
    if spoil:
        spoil(x[..., 1], stats)
    groups = {"posterior": {"fine": rng.normal(size=(chains, 1000)), "x": x}, "sample_stats": stats}
    return from_dict(groups, dims={"x": ["site"]}, coords={"site": ["a", "b", "c"]})


def correlated(x, rho):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], x)


FAULTS = {
    "all frozen apart": (lambda x, s: np.copyto(x, x[:, :1].copy()), "frozen", "x[b]"),
    "all infinite": (lambda x, s: x.fill(np.inf), "non_finite", "x[b]"),
    "one chain frozen": (lambda x, s: x[2].fill(0), "frozen", "Chain 2"),
    "one chain narrow": (lambda x, s: np.multiply(x[0], 0.1, out=x[0]), "r_hat", "x[b]"),
    "one chain apart": (lambda x, s: np.add(x[0], 0.5, out=x[0]), "r_hat", "x[b]"),
    "one NaN": (lambda x, s: x[1, 7:8].fill(np.nan), "non_finite", "x[b]"),
    "slow": (lambda x, s: np.copyto(x, correlated(x, 0.9)), "ess_bulk", "x[b]"),
    "divergent": (lambda x, s: np.copyto(s["diverging"], x < -2), "divergences", "x[b] is small"),
    "energy": (
        lambda x, s: np.copyto(s["energy"], correlated(s["energy"], 0.95)),
        "bfmi",
        "E-BFMI",
    ),
    "deep": (lambda x, s: s["reached_max_treedepth"][0].fill(True), "tree_depth", "25%"),
}


@pytest.mark.parametrize("judge", [jaxfit.diagnose, screen])
@pytest.mark.parametrize(("spoil", "kind", "text"), FAULTS.values(), ids=FAULTS)
def test_each_fault_fails_and_is_named(judge, spoil, kind, text):
    diagnosis = judge(fit_with(spoil))
    assert not diagnosis.ok
    problem = next(problem for problem in diagnosis.problems if problem.kind == kind)
    assert text in problem.reason
    assert problem.advice in str(diagnosis)


@pytest.mark.parametrize("chains", [1, 4])
def test_independent_draws_pass(chains):
    diagnosis = jaxfit.diagnose(fit_with(chains=chains))
    assert diagnosis.ok
    assert list(diagnosis.table.index) == ["fine", "x[a]", "x[b]", "x[c]"]
    assert 700 * chains < diagnosis.ess < 1100 * chains


@pytest.mark.parametrize(
    ("chains", "length", "superchains"), [(4, 500, 0), (3, 9, 0), (64, 71, 8), (67, 70, 8)]
)
def test_the_statistics_are_arvizs_own(chains, length, superchains):
    x = correlated(np.random.default_rng(0).normal(size=(3, chains, length)), 0.5)
    x[1], x[2] = np.round(x[1], 1), np.exp(9 * x[2])
    fit = from_dict({"posterior": {"x": np.moveaxis(x, 0, -1)}})
    fit.attrs["superchains"] = superchains
    found = jaxfit.diagnose(fit).statistics
    if superchains:
        r_hat = array_stats.rhat_nested(x[:, :64], np.arange(64) % 8, method="rank")
    else:
        r_hat = array_stats.rhat(x, method="rank")
    assert found.r_hat == pytest.approx(r_hat)
    assert found.ess_bulk == pytest.approx(array_stats.ess(x, method="bulk"))
    assert found.ess_tail == pytest.approx(array_stats.ess(x, method="tail", prob=(0.05, 0.95)))


def test_the_screen_raises_no_false_alarm_and_misses_only_narrow_failures():
    alarms = []
    for seed, rho in enumerate(np.linspace(0.5, 0.95, 40)):
        fit = fit_with(lambda x, s, rho=rho: np.copyto(x, correlated(x, rho)), seed)
        full, alarm = jaxfit.diagnose(fit), not screen(fit).ok
        assert not full.ok if alarm else full.ess > 350 and full.r_hat < 1.015
        alarms.append(alarm)
    assert set(alarms) == {False, True}


def test_something_else_than_a_fit_is_refused():
    with pytest.raises(ValueError, match="DataTree"):
        jaxfit.diagnose({"posterior": {}})


@pytest.mark.parametrize("judge", [jaxfit.diagnose, screen])
def test_elements_that_the_model_fixes_pass_and_hide_no_fault(judge):
    root = np.tril(np.random.default_rng(0).normal(size=(4, 1000, 4, 4)))
    root[..., 0, 0] = 1
    assert judge(from_dict({"posterior": {"L": root}})).ok
    root[0, :, 3, 3] += 0.5
    assert "L[3, 3]" in str(judge(from_dict({"posterior": {"L": root}})))


@pytest.mark.parametrize("judge", [jaxfit.diagnose, screen])
def test_a_whole_parameter_or_a_whole_fit_that_never_moved_is_frozen(judge):
    still, moving = np.ones((4, 1000)), np.random.default_rng(0).normal(size=(4, 1000))
    ours = from_dict({"posterior": {"a": still, "b": moving}})
    ours.attrs["parameters"] = '["a", "b"]'
    for fit in (ours, from_dict({"posterior": {"a": still}})):
        assert [problem.kind for problem in judge(fit).problems] == ["frozen"]


def test_the_e_bfmi_of_a_thinned_run_is_that_of_its_transitions():
    class Thin(jaxfit.warmup.Stage):
        def __call__(self, chains, iterations):
            return chains.replace(thin=6)

    post = load("funnel", "centered")
    stages = jaxfit.warmup.Sequence(jaxfit.warmup.standard(), Thin(), shares=(1, 0))
    every, thinned = quietly(post, draws=12_000), quietly(post, draws=2000, adaptation=stages)
    energy = every["sample_stats"]["energy"].values
    np.testing.assert_array_equal(thinned["sample_stats"]["energy"], energy[:, 5::6])
    np.testing.assert_allclose(thinned["sample_stats"]["energy_change"], np.diff(energy)[:, 4::6])
    assert "energy_change" not in every["sample_stats"]
    of_transitions = np.mean(np.diff(energy)[:, 4::6] ** 2, 1) / energy[:, 5::6].var(1)
    assert jaxfit.diagnose(thinned).bfmi == pytest.approx(of_transitions.min())
    assert jaxfit.diagnose(every).bfmi == pytest.approx(array_stats.bfmi(energy).min(), rel=1e-3)
