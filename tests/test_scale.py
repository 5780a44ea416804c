"""Many chains, much data, and several processes."""

import socket
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from jax.scipy.stats import norm

import jaxfit
from benchmarks.targets import mixture
from jaxfit.chains import chains
from jaxfit.chains.options import Options
from tests.helpers import assert_mean, assert_moments, draws, load, long_fit, passing, quietly


def test_many_short_chains_pass_by_nested_r_hat():
    fit = passing(load("eight_schools"), chains=1030, warmup=200, draws=10)
    assert len(np.unique(draws(fit, "mu")[:, -1])) == 1030
    assert (fit.attrs["superchains"], jaxfit.diagnose(fit).ok) == (8, True)
    assert_mean(draws(fit, "sigma")[None, :, -1] < 1, 0.1999)


def test_nested_r_hat_sees_superchains_that_remember_their_start():
    def log_prior(p, data):
        return norm.logpdf(abs(p["x"]), 1, 0.02)

    post = jaxfit.Posterior(jaxfit.Model({"x": jaxfit.Real()}, log_prior), None, "centered")
    with pytest.warns(jaxfit.SamplingWarning, match="chains disagree"):
        jaxfit.sample(post, chains=256, warmup=100, draws=20)


def test_chees_takes_the_same_steps_in_every_chain():
    options = {"kernel": "chees", "chain_method": "vectorized"}
    fit = passing(load("efron_morris"), chains=32, warmup=400, draws=400, **options)
    assert fit.attrs["kernel"] == "chees"
    assert not np.ptp(fit["sample_stats"]["n_steps"].values, axis=0).any()
    assert_moments(draws(fit, "sigma"), 0.16845, 0.11352)


def test_a_large_fit_holds_no_value_for_each_point_and_draw():
    fit = quietly(mixture(20_000), warmup=200, draws=500)
    assert fit.nbytes < 2e6
    assert abs(draws(fit, "beta").mean() - 1) < 4 * draws(fit, "beta").std()


def test_a_request_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ValueError, match=r"GB.*fewer draws or chains"):
        jaxfit.sample(load("eight_schools"), chains=4096, draws=10**7)


WORKER = """
import os, sys, jax, jaxfit, tests.conftest
from jaxfit.chains.chains import Chains

address, rank, fault = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.distributed.initialize(
    address, 2, rank, coordinator_bind_address=address, heartbeat_timeout_seconds=20
)
if fault == "lost" and rank == 1:
    Chains.window = lambda *_, **__: os._exit(1)
post = jaxfit.load("eight_schools")
fit = jaxfit.sample(post, chains=5, seed=rank * (fault == "seed"))
print("RESULT", fit.attrs["processes"], *fit["posterior"]["mu"].values[:, -1].tolist())
"""


def two_processes(fault):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, address, r, fault], **pipes) for r in "01"
    ]
    try:
        return [(worker.communicate(timeout=180)[0], worker.returncode) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def test_two_processes_each_get_the_draws_of_one():
    alone = draws(quietly(load("eight_schools"), chains=5), "mu")[:, -1]
    for output, code in two_processes("none"):
        assert code == 0, output
        figures = output.partition("RESULT")[2].split()[:6]
        np.testing.assert_allclose(np.array(figures, float), [2, *alone], rtol=1e-6)


@pytest.mark.parametrize(("fault", "message"), [("lost", "was lost"), ("seed", "disagree")])
def test_a_lost_or_different_process_is_an_error(fault, message):
    output, code = two_processes(fault)[0]
    assert code != 0
    assert message in output


def test_diagnosing_on_threads_leaves_the_warning_filters_alone():
    fit = long_fit("efron_morris")
    jaxfit.diagnose(fit)  # ArviZ's imports add filters of their own.
    warnings.resetwarnings()
    for _ in range(3):
        jaxfit.diagnose(fit)
    assert not warnings.filters


@pytest.mark.parametrize(
    ("points", "fixed", "each", "longest"), [(10**6, 0.3, 0.01, (60, 70)), (100, 0, 0.5, (1, 1))]
)
def test_blocks_outgrow_the_fixed_cost_of_large_data_but_stay_short_for_a_slow_model(
    monkeypatch, points, fixed, each, longest
):
    monkeypatch.setattr(chains, "Rows", lambda *_, **__: None)
    monkeypatch.setattr(chains, "Placement", lambda *_: SimpleNamespace(longest=10**9))
    lengths = []

    def block(self, done, length, thin, sink):
        lengths.append(length)
        return self, fixed + each * length

    monkeypatch.setattr(chains.Chains, "_block", block)
    chains.Chains.create(mixture(points), Options(), jaxfit.kernels.NUTS(), None, None, 0).skip(
        2000
    )
    assert sum(lengths) == 2000
    assert longest[0] <= max(lengths[1:]) <= longest[1]
