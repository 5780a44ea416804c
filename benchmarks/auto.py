"""The `auto` parametrization against the better of `centered` and `noncentered`.

    python -m benchmarks.auto [TARGET ...]

The fixed forms get standard settings. The better one is picked for each figure separately, even
if it fails its verdict. Every figure is a median over the seeds.
"""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

import jaxfit
from benchmarks.targets import HIERARCHIES
from jaxfit import bench
from jaxfit.bench.entrants import Build
from jaxfit.cli.output import print_table

FIXED = ["centered", "noncentered"]
LENGTHS = {"long": {"warmup": 2000, "draws": 10_000}, "default": {"warmup": 1000, "draws": 1000}}
TAILS = [("efron_morris", "sigma", 0.01), ("eight_schools", "sigma", 1.0), ("funnel", "v", -4.0)]


def first_call(name: str, form: str) -> None:
    """Prints the seconds from a model to its first default fit. It needs a process of its own."""
    warnings.simplefilter("ignore")
    start = time.perf_counter()
    jaxfit.sample(HIERARCHIES[name](form), progress=False)
    print(time.perf_counter() - start)


def time_first_call(name: str, form: str) -> float:
    code = f"from benchmarks.auto import first_call; first_call({name!r}, {form!r})"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def row(name: str, long: Any, default: Any) -> tuple[list[float], list[float], list[str]]:
    """From a target's rows of the two tables: efficiencies, ratios and counts."""

    def gain(by_form: Any) -> float:
        return by_form["auto"] / by_form[FIXED].max()

    efficiency, first = long["ess_per_1000_gradients"], np.nan
    if name in HIERARCHIES:
        first = time_first_call(name, "auto") / time_first_call(name, efficiency[FIXED].idxmax())
    ratios = [
        gain(efficiency),
        gain(long["ess_per_second"]),
        gain(default["ess_per_second"]),
        first,
    ]
    failed = long["failed"]["auto"] + default["failed"]["auto"]
    return list(efficiency), ratios, [f"{long['divergences_max']['auto']:.0f}", str(failed)]


def tails(seeds: int) -> None:
    rows = []
    for name, parameter, threshold in TAILS:
        post = jaxfit.load(name)
        fits = (jaxfit.sample(post, seed=seed, **LENGTHS["long"]) for seed in range(seeds))
        shares = [float((fit["posterior"][parameter] < threshold).mean()) for fit in fits]
        figures = (
            jaxfit.reference(post)[parameter].cdf(threshold),
            *np.quantile(shares, [0.5, 0, 1]),
        )
        rows.append([f"{name}: P({parameter} < {threshold:g})", *(f"{v:.4f}" for v in figures)])
    print_table("Tails under auto", ["event", "exact", "median", "least", "most"], rows)


def main(targets: Mapping[str, Build] = HIERARCHIES) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(targets))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default="results/auto")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    chosen = {name: targets[name] for name in args.names or targets}
    long, default = (
        bench.run(
            chosen, [*FIXED, "auto"], seeds=args.seeds, path=args.out / f"{name}.json", **lengths
        ).table()
        for name, lengths in LENGTHS.items()
    )
    rows = {name: row(name, long.loc[name], default.loc[name]) for name in chosen}
    cells = [
        [name, *(f"{v:.1f}" for v in efficiency), *(f"{r:.2f}" for r in ratios), *counts]
        for name, (efficiency, ratios, counts) in rows.items()
    ]
    means = gmean([ratios for _, ratios, _ in rows.values()])
    header = ["target", *FIXED, "auto", "ESS/grad", "ESS/s long", "ESS/s default", "first call"]
    print_table(
        "ESS per 1,000 gradients, then auto as a multiple of the better fixed form",
        [*header, "most divergences", "failed runs"],
        [*cells, ["geometric mean", "", "", "", *(f"{mean:.2f}" for mean in means)]],
    )
    tails(args.seeds)


if __name__ == "__main__":
    main()
