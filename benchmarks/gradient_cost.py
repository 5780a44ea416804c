"""What a gradient costs inside `sample`, against a hand-written density in a bare BlackJAX loop.

    python -m benchmarks.gradient_cost

The bare loop gets every advantage: constants folded into a flat density, one compiled scan that
keeps no draws, and XLA's single-kernel path. `sample` also stores draws, statistics and the
pointwise log likelihood. Both run standard NUTS on one core, in the same coordinates.
"""

import argparse
import contextlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxfit
from jaxfit.bench.results import to_json
from jaxfit.cli.output import print_table

DRAWS, REPEATS = 10_000, 11
Density = Callable[[Array], Array]


def _line(x: Array, data: Any) -> tuple[Array, Array]:
    """The standardised residuals, and the log-determinant of the two intervals."""
    unit = jax.nn.sigmoid(x[:2])
    slope = jnp.tan(np.pi * (unit[0] - 0.5))
    intercept = (unit[1] - 0.5) * jnp.sqrt(1 + slope**2)
    return (data["y"] - intercept - slope * data["x"]) / 0.2, jnp.sum(jnp.log(unit * (1 - unit)))


def line_normal(x: Array, data: Any) -> Array:
    z, log_det = _line(x, data)
    return log_det - jnp.sum(z**2) / 2


def line_student_t(x: Array, data: Any) -> Array:
    z, log_det = _line(x, data)
    nu = jnp.exp(x[2])
    # `gammaln` would push the loop off the single-kernel path, so take jaxfit's constant.
    constant = jaxfit.densities.student_t(0.0, nu)
    return log_det - x[2] - 1 / nu + len(z) * constant - (nu + 1) / 2 * jnp.log1p(z**2 / nu).sum()


def line_mixture(x: Array, data: Any) -> Array:
    z, log_det = _line(x, data)
    q, mean, sigma = jax.nn.sigmoid(x[2]), x[3], jnp.exp(x[4])
    variance = 0.04 + sigma**2
    on_line = jnp.log((1 - q) / 0.2) - z**2 / 2
    background = jnp.log(q) - jnp.log(variance) / 2 - (data["y"] - mean) ** 2 / (2 * variance)
    prior = jnp.log(q * (1 - q)) - mean**2 / 2 - sigma**2 / 18 + x[4]
    return log_det + prior + jnp.logaddexp(on_line, background).sum()


def efron_morris(x: Array, data: Any) -> Array:
    mu, sigma, z = x[0], jnp.exp(x[1]), x[2:]
    alpha = mu + sigma * z
    prior = x[1] - (mu**2 + sigma**2) / 18 - jnp.sum(z**2) / 2
    return prior + jnp.sum(data["successes"] * alpha - 45 * jax.nn.softplus(alpha))


CASES = {
    line_normal: "angle",
    line_student_t: "angle",
    line_mixture: "angle",
    efron_morris: "noncentered",
}


def bare_loop(density: Density, dim: int) -> Callable[[int], float]:
    """Adapts and compiles. Returns a function from a seed to the seconds for one gradient."""
    import blackjax  # After jaxfit, whose XLA flag must be set before a backend starts.

    warmup = blackjax.window_adaptation(blackjax.nuts, density)
    (start, tuning), _ = warmup.run(jax.random.key(0), jnp.zeros(dim), 1000)
    step = blackjax.nuts(density, **tuning).step

    @jax.jit
    def run(key: Array) -> Array:
        def body(i: Array, carry: Any) -> Any:
            state, info = step(jax.random.fold_in(key, i), carry[0])
            return state, carry[1] + info.num_integration_steps

        return jax.lax.fori_loop(0, 4 * DRAWS, body, (start, 0))[1]

    def seconds(seed: int) -> float:
        begin = time.perf_counter()
        gradients = int(run(jax.random.key(seed)))
        return (time.perf_counter() - begin) / gradients

    seconds(0)
    return seconds


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines every thread of this process to `count` cores. Linux only."""

    def confine(cores: list[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    available = sorted(os.sched_getaffinity(0))
    confine(available[:count])
    try:
        yield
    finally:
        confine(available)


def inside_sample(post: jaxfit.Posterior, seed: int, cores: int) -> float:
    with on_cores(cores):
        attrs = jaxfit.sample(post, 4, 1000, DRAWS, seed, max_modes=0, progress=False).attrs
    return attrs["draw_time"] / attrs["draw_gradients"]


def measure(by_hand: Any, form: str) -> dict[str, float]:
    post, auto = jaxfit.load(by_hand.__name__, form), jaxfit.load(by_hand.__name__)
    points = np.random.default_rng(0).normal(size=(5, post.dim))
    gaps = [post.logdensity(x) - by_hand(x, post.data) for x in points]
    assert np.ptp(gaps) < 1e-6, "The hand-written density is another distribution."
    bare = bare_loop(lambda x: by_hand(x, post.data), post.dim)
    rounds = [
        (
            bare(seed),
            inside_sample(post, seed, 1),
            inside_sample(post, seed, 2),
            inside_sample(auto, seed, 1),
        )
        for seed in range(REPEATS)
    ]
    hand, one, two, fitted = 1e6 * np.median(rounds, axis=0)
    return {"bare": hand, "sample": one, "ratio": one / hand, "cores": one / two, "auto": fitted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="where to write the results")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jaxfit.SamplingWarning)
    results = {by_hand.__name__: measure(by_hand, form) for by_hand, form in CASES.items()}
    print_table(
        f"Microseconds for one gradient, medians of {REPEATS} rounds, JAX {jax.__version__}",
        ["target", "bare loop", "sample", "ratio", "speed-up on two cores", "sample, auto"],
        [(name, *(f"{v:.2f}" for v in row.values())) for name, row in results.items()],
    )
    if args.json:
        args.json.write_text(to_json({"benchmark": "gradient_cost", "results": results}))


if __name__ == "__main__":
    main()
