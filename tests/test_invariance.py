"""Transitions from exact draws must leave them exact, however poor the metric and the mixture."""

import functools
from dataclasses import dataclass

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfit
from jaxfit._engine.pytree import Box
from jaxfit.chains.loop import Chain, Transition, advance
from jaxfit.chains.window import Window
from jaxfit.kernels import HMC, MAMS, NUTS, ChEES, Density, Leapfrog, State, from_blackjax
from jaxfit.kernels.inspection import inspect
from jaxfit.kernels.metric import Metric
from jaxfit.kernels.step_size import DualAveraging, starting_at
from jaxfit.modes.jumps import ModeJumps
from jaxfit.modes.leaps import Leaps
from jaxfit.modes.mixture import FEW_DIMENSIONS, Cover, Mixture
from jaxfit.modes.ridge import Ridge
from tests.helpers import RESEED

CHAINS, TRANSITIONS = 20_000, 4
CHANCE = 1e-6  # A p-value that a sound kernel would not reach in a thousand runs of this file.
BEND = 0.4


def straighten(x):
    """From a banana to a standard normal, with a Jacobian of 1."""
    return x - BEND * (x[..., :1] ** 2 - 1) * np.indices(x.shape)[-1]


def log_banana(p, data):
    return -jnp.sum(straighten(p["x"]) ** 2) / 2


@functools.cache
def banana(dim):
    return jaxfit.Posterior(jaxfit.Model({"x": jaxfit.Real(dim)}, log_banana), None, "centered")


def poor_metric(dim, scale):
    unit, direction = Metric.identity(dim, 4), np.full(dim, dim**-0.5)
    return unit._replace(
        mean=np.full(dim, 0.7),
        scale=scale * np.linspace(1, 0.6, dim),
        directions=np.vstack([direction, unit.directions[1:]]),
        stretch=np.array([1.4, 1, 1, 1]),
        rank=np.array(4),
    )


def poor_jumps(dim, active):
    means, scales = np.outer([-1.5, 2.0], np.ones(dim)), np.stack([0.3 * np.eye(dim)] * 2)
    metrics = [poor_metric(dim, scale) for scale in (0.3, 1.0)]
    return ModeJumps.build(Mixture.build(np.ones(2), means, scales, [0, 1]), metrics, active)


def poor_leaps(dim, axes):
    """Uneven cells, a lopsided density, and followers that wander and change their width."""
    t = np.sinh(np.linspace(-4, 4.5, 40))
    ridges = []
    for axis in axes:
        points = np.outer(0.7 * np.sin(t), np.ones(dim))
        points[:, axis] = t
        widths = np.outer(np.exp(0.6 * np.tanh(t)), np.ones(dim))
        ridges.append(Ridge(axis, points, widths, -np.abs(t - 0.5)))
    return Leaps.build(ridges, np.arange(dim), np.full(dim, 0.3))


def compile_afresh():
    return jax.jit(jax.vmap(functools.partial(advance, rows=1), (None, None, None, 0)))


RUN = compile_afresh()


def transitions(kernel, jumps, dim=2, step_size=0.7, run=RUN):
    """Exact draws, and the window of where a few transitions take each."""
    rng, target = np.random.default_rng(RESEED), banana(dim).target
    z = rng.normal(size=(CHAINS, dim))
    x = 2 * z - straighten(z)
    found = inspect(kernel, dim)
    memory = jax.tree.map(lambda m: np.zeros((CHAINS, *m.shape), m.dtype), found.memory)
    state = State(x, *jax.vmap(target.value_and_grad)(x), np.zeros(CHAINS, int), memory)
    keys = rng.integers(2**32, size=(CHAINS, 2), dtype=np.uint32)
    chains = Chain(keys, state, starting_at(np.full(CHAINS, step_size)))
    shared = Transition(
        kernel,
        poor_metric(dim, 0.8),
        DualAveraging(False, 0.8),
        poor_jumps(dim, jumps) if isinstance(jumps, bool) else jumps,
        Box(found.fingerprint),
    )
    _, rows = run(target, shared, np.array([1, TRANSITIONS]), chains)
    return x, Window.of(np.asarray(rows)[:, 0])


def p_value(x):
    z = straighten(x)
    radius = stats.kstest(np.sum(z**2, 1), stats.chi2(z.shape[1]).cdf).pvalue
    return min(radius, *stats.kstest(z, "norm", axis=0).pvalue)


KERNELS = {
    "nuts": NUTS(3),
    "nuts, capped": NUTS(3, depth_cap=2, integrator=Leapfrog(harmonic=True)),
    "nuts, extra doublings": NUTS(3, depth_cap=1, extra_doublings=2),
    "nuts, fixed length": NUTS(3, depth_cap=1, integrator=Leapfrog(harmonic=True, leapfrogs=3)),
    "hmc": HMC(),
    "hmc, steps": HMC(steps=3),
    "chees": ChEES(steps=4),
    "mams": MAMS(),
    "barker": from_blackjax(blackjax.barker),
    "ghmc, with memory": from_blackjax(blackjax.ghmc, alpha=0.3, delta=0.2),
    "independence, without gradients": from_blackjax(
        blackjax.irmh,
        proposal_distribution=lambda key: 2 * jax.random.normal(key, (2,)),
        proposal_logdensity_fn=lambda _, to: -jnp.sum(to.position**2) / 8,
    ),
}
CASES = [(name, jumps, 2) for name in KERNELS for jumps in (False, True)]


@pytest.mark.parametrize(("name", "jumps", "dim"), [*CASES, ("nuts", None, 2), ("mams", None, 1)])
def test_a_kernel_leaves_exact_draws_exact(name, jumps, dim):
    start, end = transitions(KERNELS[name], jumps, dim)
    assert np.mean(end.draws != start) > 0.5
    assert p_value(end.draws) > CHANCE
    np.testing.assert_allclose(
        end.stats["lp"], -np.sum(straighten(end.draws) ** 2, 1) / 2, atol=1e-9
    )


@pytest.mark.parametrize(
    ("name", "axes"), [("nuts", [0]), ("nuts", [1, 0]), ("mams", [0]), ("ghmc, with memory", [1])]
)
def test_leaps_leave_exact_draws_exact(name, axes):
    start, end = transitions(KERNELS[name], poor_leaps(2, axes))
    assert np.mean(end.draws != start) > 0.9
    assert p_value(end.draws) > CHANCE
    np.testing.assert_allclose(
        end.stats["lp"], -np.sum(straighten(end.draws) ** 2, 1) / 2, atol=1e-9
    )


@pytest.mark.parametrize("jumps", [False, True])
@pytest.mark.parametrize("name", ["nuts", "nuts, fixed length", "hmc, steps", "chees"])
def test_the_energy_is_the_kept_draws_even_after_a_rejection(name, jumps):
    _, end = transitions(KERNELS[name], jumps, step_size=1.2)
    assert end.stats["acceptance_rate"].mean() < 0.9
    kinetic = end.stats["energy"] + end.stats["lp"]
    assert stats.kstest(2 * kinetic, stats.chi2(2).cdf).pvalue > CHANCE


@dataclass(frozen=True)
class Unadjusted(HMC):
    def step(self, key, state, density, step_size):
        from blackjax.mcmc.hmc import build_kernel

        _, info, own = self.integrator.transition(build_kernel, key, state, density, step_size, 3)
        return state.at(own.proposal.position, *own.proposal[2:]), info


@pytest.mark.parametrize("removed", ["the kernel's", "the jump's", "the metric's"])
def test_the_check_fails_without_any_one_metropolis_correction(removed, monkeypatch):
    if removed == "the jump's":  # It then accepts as if the proposal were symmetric.
        monkeypatch.setattr(Mixture, "density", lambda self, x: Cover(self.weight, 0.0))
    if removed == "the metric's":
        monkeypatch.setattr(ModeJumps, "_keeps", lambda *_: True)
    kernel, jumps = (Unadjusted(), None) if removed == "the kernel's" else (HMC(), True)
    _, end = transitions(kernel, jumps, run=compile_afresh())
    assert p_value(np.nan_to_num(end.draws).clip(-1e9, 1e9)) < CHANCE**2


def test_jumps_that_carry_a_point_across_leave_exact_draws_exact():
    dim, rng = FEW_DIMENSIONS + 2, np.random.default_rng(RESEED)
    weight, centre, width = np.array([[0.2, 0.8], [-4, 4], [0.1, 0.5]])

    def logdensity(x):
        z = (x[None] - centre[:, None]) / width[:, None]
        return jax.nn.logsumexp(jnp.sum(3 * z - jnp.exp(z), 1) + np.log(weight / width**dim))

    mean = np.outer(centre + width * [0.8, 1.1], np.ones(dim))
    scale = np.multiply.outer(width**2 * [0.5, 0.3], np.eye(dim) + 0.1)
    jumps = ModeJumps.build(Mixture.build(np.ones(2), mean, scale, [0, 1]), [Metric.identity(dim)])
    jumps, density = jax.tree.map(jnp.asarray, jumps), Density(jax.value_and_grad(logdensity))

    def jump(x, key):
        state = State(x, *density.value_and_grad(x), 0, ())
        return jumps._jump(key, state, density)[0].position, None

    before = (rng.uniform(size=(CHAINS, 1)) < weight[1]).astype(int)
    x = centre[before] + width[before] * stats.loggamma(3).rvs((CHAINS, dim), rng)
    keys = jax.random.split(jax.random.key(RESEED), (CHAINS, 3 * TRANSITIONS))
    x = np.asarray(jax.jit(jax.vmap(functools.partial(jax.lax.scan, jump)))(x, keys)[0])
    after = (x[:, :1] > 0).astype(int)
    assert np.mean(after != before) > 0.1
    assert stats.binomtest(after.sum(), CHAINS, weight[1]).pvalue > CHANCE
    total = np.exp((x - centre[after]) / width[after]).sum(1)
    assert stats.kstest(total, stats.gamma(3 * dim).cdf).pvalue > CHANCE


def flow(integrator, density, step_size, direction):
    """The integrator's step, on position and momentum as one vector."""

    def step(point):
        x, p = jnp.split(point, 2)
        start = blackjax.mcmc.integrators.IntegratorState(x, p, *density.value_and_grad(x))
        return jnp.concatenate(integrator.integrator(density, step_size)(start, direction)[:2])

    return step


@pytest.mark.parametrize("harmonic", [False, True])
@pytest.mark.parametrize("leapfrogs", [1, 3])
def test_an_integrator_is_reversible_and_keeps_volume(harmonic, leapfrogs):
    metric = jax.tree.map(jnp.asarray, poor_metric(3, 0.8))
    density = Density(banana(3).target.value_and_grad, metric)
    forward, back = (flow(Leapfrog(harmonic, leapfrogs), density, 0.2, sign) for sign in (1, -1))
    points, flip = np.random.default_rng(RESEED).uniform(-1, 1, (20, 6)), np.repeat([1, -1], 3)

    def properties(point):
        end, jacobian = forward(point), jax.jacfwd(forward)(point)
        return end, back(end), flip * forward(flip * end), jnp.linalg.det(jacobian)

    ends, undone, retraced, volume = jax.jit(jax.vmap(properties))(points)
    assert np.abs(ends - points).mean() > 0.05
    np.testing.assert_allclose([undone, retraced], [points, points], atol=1e-9)
    np.testing.assert_allclose(volume, 1, atol=1e-9)


def test_the_harmonic_integrator_rotates_a_standard_normal_exactly():
    normal = Density(lambda x: (-x @ x / 2, -x), Metric.identity(1))
    end = flow(Leapfrog(True, 2), normal, 0.7, 1)(np.array([1.0, 0.0]))
    np.testing.assert_allclose(end, [np.cos(1.4), -np.sin(1.4)])


def test_a_metrics_maps_are_inverse_and_adjoint():
    metric, (x, g) = poor_metric(5, 2.0), np.random.default_rng(RESEED).normal(size=(2, 5))
    metric = jax.tree.map(jnp.asarray, metric)
    np.testing.assert_allclose(metric.colour(metric.whiten(x)), x)
    np.testing.assert_allclose(metric.colour_gradient(metric.whiten_gradient(g)), g)
    np.testing.assert_allclose(metric.whiten(x) @ metric.whiten_gradient(g), x @ g)
