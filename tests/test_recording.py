"""What it costs to record the draws of a costly likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal, norm

import jaxfit
from jaxfit._engine import lapack
from jaxfit._engine.compiled import numbers_per_call
from jaxfit._engine.jaxpr import equations
from jaxfit.results.draws import Draws
from tests.helpers import run_python


def process(scale, t):
    covariance = jnp.exp(-((t[:, None] - t[None]) ** 2) * jnp.exp(scale)) + jnp.eye(len(t))
    return multivariate_normal.logpdf(jnp.sin(t), jnp.zeros(len(t)), covariance)


def recorder(likelihood, points):
    model = jaxfit.Model({"a": jaxfit.Real()}, lambda p, t: 0.0, lambda p, t: likelihood(p["a"], t))
    post = jaxfit.Posterior(model, np.linspace(0, 5, points))
    kept = Draws(post, 4, 1000)
    return post.target, kept, kept.compile(post.target).result()


@pytest.mark.parametrize(
    "likelihood",
    [process, lambda a, t: jnp.exp(a * jnp.outer(t, t)).sum(), lambda a, t: jnp.sin(a * t).sum()],
    ids=["cholesky", "pairs", "summed"],
)
def test_recording_holds_little_more_than_one_draws_intermediates(likelihood):
    target, _, compiled = recorder(likelihood, 500)
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 8 * max(
        500**2, numbers_per_call(target)
    )


def test_a_likelihood_with_a_loop_runs_once_for_each_draw():
    calls = []

    def likelihood(a, t):
        def step(total, x):
            jax.debug.callback(calls.append, total)
            return total + norm.logpdf(x, a), None

        return jax.lax.scan(step, 0.0, t)[0]

    target, kept, _ = recorder(likelihood, 5)
    kept._record(target, np.zeros((3, 1)))
    jax.effects_barrier()
    assert len(calls) == 3 * 5


@pytest.mark.parametrize("shape", [(2, 3, 30), (700, 3)])
def test_large_batches_of_linear_algebra_are_split_without_changing_a_value(monkeypatch, shape):
    def total(a):
        t = np.random.default_rng(0).uniform(size=shape)
        matrices = a * t[..., None] * t[..., None, :] + np.broadcast_to(
            np.eye(shape[-1]), (*shape, shape[-1])
        )
        solved = jax.lax.cond(a > 0, jnp.linalg.solve, lambda m, v: v, matrices, t[..., None])
        return (
            solved.sum()
            + jnp.linalg.slogdet(matrices)[1].sum()
            + jnp.linalg.cholesky(matrices).sum()
        )

    monkeypatch.setattr(lapack, "OLD_JAX", True)
    whole = jax.value_and_grad(total)
    split = lapack.in_small_batches(whole)
    assert any(map(lapack._batch, equations(jax.make_jaxpr(whole)(0.5))))
    assert not any(map(lapack._batch, equations(jax.make_jaxpr(split)(0.5))))
    np.testing.assert_allclose(jax.jit(split)(0.5), whole(0.5), rtol=1e-10)


def test_batched_linear_algebra_in_a_likelihood_ends():
    out = run_python("""
        import jax, jax.numpy as jnp, numpy as np, jaxfit
        from tests.test_recording import process

        def log_likelihood(p, t):
            each = jax.vmap(process, (None, 0))
            return jnp.concatenate([each(p["a"], t), each(p["a"], 2 * t)])

        model = jaxfit.Model({"a": jaxfit.Real()}, lambda p, t: -p["a"] ** 2, log_likelihood)
        post = jaxfit.Posterior(model, np.random.default_rng(0).uniform(size=(20, 30)), "centered")
        print(jaxfit.sample(post, warmup=30, draws=20)["log_likelihood"]["obs"].shape)
    """)
    assert out.strip() == "(4, 20, 40)"
