import functools
import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
from arviz_stats.base import array_stats

import jaxfit

# Thousands of seeded comparisons would pass at this many Monte Carlo standard errors.
Z = 4.5

load = functools.cache(jaxfit.load)


def quietly(post, *args, **options):
    """Samples a run that need not pass its verdict."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxfit.SamplingWarning)
        return jaxfit.sample(post, *args, **options)


@functools.cache
def long_fit(name, form="auto"):
    return quietly(load(name, form), warmup=2000, draws=10_000)


def draws(fit, name):
    return fit["posterior"][name].values


def assert_mean(values, exact, error=0.0):
    """`values` has axes (chain, draw). `error` is the reference's own standard error."""
    values = np.asarray(values, float)
    mcse = float(array_stats.mcse(values, method="mean"))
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
