"""One model, written one way, in a process of its own on some checkout of jaxfit."""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray

import jaxfit
from benchmarks.latent.models import CASES

HERE = Path(__file__).parents[2]

# jaxfit comes from the checkout, and the benchmark from here.
_PROGRAM = """
import sys
checkout, name, way, seeds = sys.argv[1:]
sys.path.insert(0, checkout)
import jaxfit
del sys.path[0]
from benchmarks.latent.measure import report
report(name, way, int(seeds))
"""


class Figures(NamedTuple):
    """Medians over the seeds, and then totals."""

    ess_per_1000_gradients: float
    ess_per_second: float
    microseconds: float  # For each gradient of the draws.
    first_call: float
    failed: int
    divergences: int
    draws: int


def _timed(post: jaxfit.Posterior, seed: int) -> tuple[Any, float]:
    start = time.perf_counter()
    fit = jaxfit.sample(post, seed=seed, progress=False)
    return fit, time.perf_counter() - start


def report(name: str, way: str, seeds: int) -> None:
    """Prints `Figures` as JSON. The first call includes building the posterior."""
    warnings.simplefilter("ignore")
    recipe, start = CASES[name].build(), time.perf_counter()
    _timed(post := getattr(recipe, way)(), 0)
    first_call, speeds, counts = time.perf_counter() - start, [], []
    for seed in range(seeds):
        fit, seconds = _timed(post, seed)
        natural = fit["posterior"].to_dataset()[recipe.natural]
        ess = jaxfit.diagnose(xarray.DataTree.from_dict({"posterior": natural})).ess
        gradients, seconds = fit.attrs["draw_gradients"], seconds - fit.attrs["compile_time"]
        speeds.append(
            [1e3 * ess / gradients, ess / seconds, 1e6 * fit.attrs["draw_time"] / gradients]
        )
        diverging = fit["sample_stats"]["diverging"].values
        counts.append([not jaxfit.diagnose(fit).ok, diverging.sum(), diverging.size])
    medians = np.median(np.nan_to_num(speeds), 0)  # A frozen chain has no ESS.
    print(json.dumps([*medians, first_call, *np.sum(counts, 0).tolist()]))


def measure(checkout: Path, name: str, way: str, seeds: int) -> Figures:
    command = [sys.executable, "-c", _PROGRAM, str(checkout.resolve()), name, way, str(seeds)]
    return Figures(*json.loads(subprocess.check_output(command, cwd=HERE).splitlines()[-1]))
