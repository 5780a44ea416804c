import functools
import os
import subprocess
import sys
import textwrap
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from arviz_stats.base import array_stats
from jax.scipy.stats import norm

import jaxfit
from jaxfit.diagnostics import screen

# Thousands of seeded comparisons would pass at this many Monte Carlo standard errors.
Z = 4.5
LEAST_ESS = 200  # Below it, those errors would be wide enough to hide a broken sampler.
RESEED = int(os.environ.get("RESEED", 0))

# Means and standard deviations by quadrature.
LINES = {
    "line_normal": {"theta": (0.64778, 0.02253), "alpha_p": (0.09786, 0.04118)},
    "line_student_t": {
        "theta": (0.77503, 0.03811),
        "alpha_p": (0.03745, 0.08015),
        "nu": (1.13868, 0.44932),
    },
    "line_mixture": {
        "theta": (0.78792, 0.02885),
        "alpha_p": (0.03818, 0.05609),
        "q": (0.33207, 0.12792),
        "bg_mean": (-0.40516, 0.41337),
        "bg_sigma": (0.780, 0.541),
    },
}
P_OUTLIER = [0.775, 0.084, 1, 0.06, 1, 0.124, 0.122, 0.161, 0.165, 0.069, 1]
P_OUTLIER += [0.013, 0.012, 0.012, 0.047]

load = functools.cache(jaxfit.load)


@functools.cache
def two_modes():
    """P(x > 0) = 0.7."""

    def log_prior(p, data):
        left, right = norm.logpdf(p["x"], -5, 0.2), norm.logpdf(p["x"], 5, 1.0)
        return jnp.logaddexp(np.log(0.3) + left, np.log(0.7) + right)

    def guess(key, data):
        return {"x": 5 * jax.random.normal(key)}

    model = jaxfit.Model({"x": jaxfit.Real()}, log_prior, guess=guess)
    return jaxfit.Posterior(model, None, "centered")


def quietly(post, *args, **options):
    """Samples a run that need not pass its verdict."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxfit.SamplingWarning)
        warnings.simplefilter("ignore", jaxfit.SamplingNote)
        return jaxfit.sample(post, *args, **options)


def best_of_three(post, *args, seed=0, **options):
    """A sound run fails its verdict by chance now and then, so it gets up to three seeds."""
    for attempt in range(3):
        if screen(fit := quietly(post, *args, seed=seed + 1000 * attempt, **options)).ok:
            break
    return fit


def passing(post, *args, **options):
    diagnosis = screen(fit := best_of_three(post, *args, **options))
    assert diagnosis.ok, diagnosis
    return fit


@functools.cache
def long_fit(name, form="auto"):
    return best_of_three(load(name, form), warmup=2000, draws=10_000)


def draws(fit, name):
    return fit["posterior"][name].values


def assert_mean(values, exact, error=0.0):
    """`values` has axes (chain, draw). `error` is the reference's own standard error."""
    values = np.asarray(values, float)
    mcse = float(array_stats.mcse(values, method="mean"))
    assert values.var() >= LEAST_ESS * mcse**2, f"The ESS is {values.var() / mcse**2:.0f}."
    assert abs(values.mean() - exact) < Z * np.hypot(mcse, error), (values.mean(), exact, mcse)


def assert_moments(values, mean, sd, rounding=0.0):
    assert_mean(values, mean, rounding)
    assert_mean((values - mean) ** 2, sd**2, 2 * sd * rounding)


def run_python(code, **env):
    """Runs code in a process of its own, for whatever depends on how JAX was started."""
    clean = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(command, env=clean | env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def efficiency(fit):
    return 1000 * jaxfit.diagnose(fit).ess / fit.attrs["draw_gradients"]
