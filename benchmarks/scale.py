"""Time and memory against the data and the chains, and the time of each way in.

    python -m benchmarks.scale [CASE ...]

Each case runs in a process of its own, so that the peak memory is its own.
"""

import functools
import importlib
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxfit
from benchmarks.targets import counts, gaussian_process, homes, logistic, mixture, overdispersed
from jaxfit.cli.output import print_table

_SCHOOLS, _SHORT = functools.partial(jaxfit.load, "eight_schools"), {"warmup": 200, "draws": 250}
CASES: dict[str, tuple[Callable[[], jaxfit.Posterior], dict[str, Any]]] = {
    **{f"mixture_{n}": (functools.partial(mixture, n), _SHORT) for n in (100, 10**4, 10**6)},
    **{f"groups_{n}": (functools.partial(counts, n), {}) for n in (100, 1000, 10_000)},
    **{f"regression_{n}": (functools.partial(homes, n, n // 100), _SHORT) for n in (10**4, 10**6)},
    **{f"own_counts_{n}": (functools.partial(overdispersed, n), {}) for n in (200, 5000)},
    **{f"own_logistic_{n}": (functools.partial(logistic, n), {}) for n in (500, 20_000)},
    "own_process_500": (functools.partial(gaussian_process, 500), {}),
    "chains_256": (_SCHOOLS, {"chains": 256, "warmup": 200, "draws": 50}),
    "chains_4096": (_SCHOOLS, {"chains": 4096, "warmup": 200, "draws": 50}),
}
HEADER = "case, logdensity and gradient (µs), gradient in sample (µs), compile (s), sample (s), "
HEADER += "adapt (s), diagnose (s), compare (s), ESS, verdict, peak memory (MB)"
_PATIENCE = 30  # Seconds. A slower warm-up is not repeated through `adapt`.


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return jax.block_until_ready(call()), time.perf_counter() - start


def measure(name: str) -> list[str]:
    warnings.simplefilter("ignore")
    importlib.import_module("arviz_stats.base")  # Or the first to need it would be charged.
    post, options = CASES[name][0](), CASES[name][1]
    gradient = functools.partial(jax.jit(jax.value_and_grad(post.logdensity)), np.zeros(post.dim))
    alone = np.median([timed(gradient)[1] for _ in range(21)])
    fit, seconds = timed(lambda: jaxfit.sample(post, progress=False, **options))
    inside = fit.attrs["draw_time"] / fit.attrs["draw_gradients"]
    compiling, adapting = fit.attrs["compile_time"], np.nan
    if fit.attrs["warmup_time"] < _PATIENCE:
        same = {key: fit.attrs[key] for key in ("chains", "warmup")}
        adapting = timed(lambda: jaxfit.adapt(post, progress=False, **same))[1]
    diagnosis, judging = timed(lambda: jaxfit.diagnose(fit))
    comparing = np.nan
    if post.log_likelihood(np.zeros(post.dim)).size > 1:
        comparing = timed(lambda: jaxfit.compare({name: fit}, refits=0))[1]
    times = 1e6 * alone, 1e6 * inside, compiling, seconds - compiling, adapting, judging, comparing
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    verdict = "ok" if diagnosis.ok else "FAILS"
    return [name, *(f"{t:,.2f}" for t in times), f"{diagnosis.ess:,.0f}", verdict, f"{peak:,.0f}"]


def main() -> None:
    code = "import sys; from benchmarks.scale import measure; print(*measure(sys.argv[1]))"
    rows = [
        subprocess.check_output([sys.executable, "-c", code, name], text=True).split()
        for name in sys.argv[1:] or CASES
    ]
    print_table("The gradient in sample is wall time, over all cores", HEADER.split(", "), rows)


if __name__ == "__main__":
    main()
