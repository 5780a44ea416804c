"""Latent Gaussian models under `auto`, each written centered (c) and non-centered (n).

    python -m benchmarks.latent [MODEL ...] [--baseline CHECKOUT]

Speeds are medians over the seeds, at the default length. ESS is the smallest bulk or tail ESS of
the centered way's parameters, which both ways report. Seconds include warm-up and its fits, but
not compilation. The baseline is another checkout of jaxfit, which runs each model in turn.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.latent.measure import HERE, Figures, measure
from benchmarks.latent.models import CASES
from benchmarks.latent.ways import WAYS

COLUMNS = {
    "model": "<17",
    "structure": "<12",
    "ESS/1000 gradients": ">18",
    "ratio": ">6",
    "µs/gradient": ">14",
    "ESS/s": ">14",
    "failed": ">7",
    "divergent/10,000": ">17",
    "first call (s)": ">15",
}
AGAINST_BASELINE = {
    "| ESS/1000 gradients": ">20",
    "better ESS/s": ">13",
    "failed": ">7",
    "| gain: c, n": ">14",
    "worse": ">6",
    "first call": ">11",
}
LEGEND = """\
Pairs are c, n. * marks a likelihood that is not log-concave.
After the first | is the baseline. After the second are ESS/s over that of the baseline's better
way, and the first call's seconds over those of the baseline, written the same way.
"""


def pair(values: Sequence[float], form: str) -> str:
    return " ".join(format(value, form) for value in values)


def own_cells(name: str, ways: Figures) -> list[str]:
    """`ways` holds an array over the ways in each field."""
    case, efficiency = CASES[name], ways.ess_per_1000_gradients
    return [
        name,
        case.structure + "*" * (not case.log_concave),
        pair(efficiency, "6.1f"),
        f"{efficiency.max() / efficiency.min():.2f}",
        pair(ways.microseconds, "6.1f"),
        pair(ways.ess_per_second, "6.0f"),
        pair(ways.failed, ".0f"),
        pair(10_000 * ways.divergences / ways.draws, "6.1f"),
        pair(ways.first_call, "5.1f"),
    ]


def gains(ways: Figures, baseline: Figures) -> np.ndarray:
    """ESS/s of each way and of the worse way, over that of the baseline's better way."""
    return np.append(ways.ess_per_second, ways.ess_per_second.min()) / baseline.ess_per_second.max()


def baseline_cells(ways: Figures, baseline: Figures) -> list[str]:
    *each, worse = gains(ways, baseline)
    return [
        pair(baseline.ess_per_1000_gradients, "6.1f"),
        f"{baseline.ess_per_second.max():.0f}",
        pair(baseline.failed, ".0f"),
        pair(each, "6.2f"),
        f"{worse:.2f}",
        pair(ways.first_call / baseline.first_call, ".2f"),
    ]


def print_row(cells: Sequence[str]) -> None:
    forms = [*COLUMNS.values(), *AGAINST_BASELINE.values()]
    print(*map(format, cells, forms), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if unknown := sorted(set(args.names) - set(CASES)):
        parser.error(f"There is no model {unknown[0]!r}. Choose from {', '.join(CASES)}.")
    if args.baseline and not (args.baseline / "jaxfit" / "__init__.py").is_file():
        parser.error(f"{args.baseline} is not a checkout of jaxfit.")

    checkouts, structured = [HERE, args.baseline] if args.baseline else [HERE], []
    print(LEGEND if args.baseline else LEGEND.splitlines()[0])
    print_row([*COLUMNS, *(AGAINST_BASELINE if args.baseline else [])])
    for name in args.names or [name for name, case in CASES.items() if not case.optional]:
        runs = [[measure(each, name, way, args.seeds) for each in checkouts] for way in WAYS]
        ways, *baseline = (Figures(*fields) for fields in np.transpose(runs, (1, 2, 0)))
        print_row(own_cells(name, ways) + (baseline_cells(ways, *baseline) if baseline else []))
        if baseline and CASES[name].structure != "independent":
            structured.append(gains(ways, *baseline))
    if structured:
        *each, worse = gmean(structured)
        print(
            f"\nThe geometric mean gain on {len(structured)} correlated, sequential and dense "
            f"models: {pair(each, '.2f')}, and {worse:.2f} for the worse way."
        )


if __name__ == "__main__":
    main()
