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
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean

import jaxfit
from benchmarks.targets import HIERARCHIES, Problem
from jaxfit.cli import print_table
from jaxfit.study import Score, score, to_json

FIXED = ("centered", "noncentered")
LENGTHS = {"long": {"warmup": 2000, "draws": 10_000}, "default": {"warmup": 1000, "draws": 1000}}

# A target, a parameter, a threshold, and the exact probability below it.
TAILS = [
    ("efron_morris", "sigma", 0.01, 0.03149),
    ("eight_schools", "sigma", 1.0, 0.19993),
    ("funnel", "v", -4.0, 0.091211),
]


def first_call(name: str, form: str) -> None:
    """Prints the seconds from a model to its first default fit. It needs a process of its own."""
    warnings.simplefilter("ignore")
    model, data = HIERARCHIES[name]()
    start = time.perf_counter()
    jaxfit.sample(jaxfit.Posterior(model, data, form), progress=False)
    print(time.perf_counter() - start)


def time_first_call(name: str, form: str) -> float:
    code = f"from benchmarks.auto import first_call; first_call({name!r}, {form!r})"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def run(problem: Problem, seeds: int) -> dict[str, dict[str, list[Score]]]:
    """Scores by length and form. The forms take turns, so that they share the machine's noise."""
    posts = {form: jaxfit.Posterior(*problem, form) for form in (*FIXED, "auto")}
    runs: dict[str, Any] = {length: {form: [] for form in posts} for length in LENGTHS}
    for length, settings in LENGTHS.items():
        for seed in range(seeds):
            for form, post in posts.items():
                runs[length][form].append(score(post, seed=seed, progress=False, **settings)[1])
    return runs


def summarise(runs: Mapping[str, Mapping[str, list[Score]]]) -> dict[str, Any]:
    def medians(length: str, figure: str) -> dict[str, float]:
        return {
            f: float(np.median([getattr(s, figure) for s in r])) for f, r in runs[length].items()
        }

    def gain(by_form: dict[str, float]) -> float:
        return by_form["auto"] / max(by_form[form] for form in FIXED)

    efficiency = medians("long", "ess_per_1000_gradients")
    divergences = [s.divergences for s in runs["long"]["auto"]]
    return efficiency | {
        "better": max(FIXED, key=efficiency.__getitem__),
        "per_gradient": gain(efficiency),
        "per_second_long": gain(medians("long", "ess_per_second")),
        "per_second_default": gain(medians("default", "ess_per_second")),
        "divergences": divergences,
        "failed": sum(not s.ok for length in LENGTHS for s in runs[length]["auto"]),
    }


def report(rows: Mapping[str, Mapping[str, Any]]) -> None:
    ratios = ["per_gradient", "per_second_long", "per_second_default", "first_call"]
    header = ["target", *FIXED, "auto", "ESS/grad", "ESS/s long", "ESS/s default", "first call"]
    cells = [
        [
            name,
            *(f"{row[form]:.1f}" for form in (*FIXED, "auto")),
            *(f"{row.get(ratio, np.nan):.2f}" for ratio in ratios),
            " ".join(map(str, row["divergences"])),
            str(row["failed"]),
        ]
        for name, row in rows.items()
    ]
    means = [f"{gmean([row.get(ratio, np.nan) for row in rows.values()]):.2f}" for ratio in ratios]
    print_table(
        "ESS per 1,000 gradients, then auto as a multiple of the better fixed form",
        [*header, "divergences by seed", "failed runs"],
        [*cells, ["geometric mean", "", "", "", *means]],
    )


def tails(seeds: int) -> list[dict[str, Any]]:
    rows = []
    for name, parameter, threshold, exact in TAILS:
        fits = (score(jaxfit.load(name), seed=s, **LENGTHS["long"])[0] for s in range(seeds))
        shares = [float((fit["posterior"][parameter] < threshold).mean()) for fit in fits]
        event = f"{name}: P({parameter} < {threshold:g})"
        rows.append({"event": event, "exact": exact, "shares": shares})
    cells = [
        (r["event"], *(f"{v:.4f}" for v in (r["exact"], *np.quantile(r["shares"], [0.5, 0, 1]))))
        for r in rows
    ]
    print_table("Tails under auto", ["event", "exact", "median", "least", "most"], cells)
    return rows


def main(targets: Mapping[str, Callable[[], Problem]] = HIERARCHIES) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(targets))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="where to write every run's score")
    args = parser.parse_args()
    runs, rows = {}, {}
    for name in args.names or targets:
        print(name, file=sys.stderr)
        runs[name] = run(targets[name](), args.seeds)
        rows[name] = row = summarise(runs[name])
        if name in HIERARCHIES:
            row["first_call"] = time_first_call(name, "auto") / time_first_call(name, row["better"])
    report(rows)
    content = {"benchmark": "auto", "summary": rows, "tails": tails(args.seeds), "runs": runs}
    if args.json:
        args.json.write_text(to_json(content))


if __name__ == "__main__":
    main()
