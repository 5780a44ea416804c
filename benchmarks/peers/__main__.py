"""ESS/s against every peer, side by side in one run.

    python -m benchmarks.peers [TARGET ...]

With the first seed, each peer runs in each of its chain arrangements and sensible parametrizations.
The fastest of those runs the other seeds. A run that is cut short resumes where it stopped.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
from scipy.stats import gmean

import jaxfit
from benchmarks import targets
from benchmarks.peers.samplers import NumPyro, Nutpie, Stan, blackjax_by_hand, has_stan
from jaxfit import bench
from jaxfit.cli.output import print_table
from jaxfit.cli.research import report, write

PEERS = "nutpie", "numpyro", "stan"


class Case(NamedTuple):
    build: Callable[[Any], jaxfit.Posterior] | str
    forms: tuple[str, ...]
    size: str = "small"
    vectorised: bool = True  # Off where it would take minutes. On a CPU it is never the fastest.


LENGTHS = {"small": {"warmup": 2000, "draws": 10_000}, "large": {"warmup": 500, "draws": 1000}}
SEEDS = {"small": 5, "large": 3}
EITHER = "centered", "noncentered"
CASES = {
    **{name: Case(name, ("angle",)) for name in ("line_normal", "line_student_t", "line_mixture")},
    "efron_morris": Case("efron_morris", ("noncentered",)),
    "eight_schools": Case("eight_schools", ("noncentered",)),
    "mixed_groups": Case("mixed_groups", ("centered",), vectorised=False),
    "crossed_poisson": Case("crossed_poisson", ("noncentered",), vectorised=False),
    "radon": Case("radon", ("noncentered",), vectorised=False),
    "binomial_300": Case(
        functools.partial(targets.counts, 300), ("noncentered",), vectorised=False
    ),
    "mixture_10000": Case(
        functools.partial(targets.mixture, 10_000), ("angle",), "large", vectorised=False
    ),
    "radon_12573": Case(
        functools.partial(targets.homes, 12_573, 386), EITHER, "large", vectorised=False
    ),
}


def entrants(case: Case) -> dict[str, Any]:
    found: dict[str, Any] = {"jaxfit": bench.Jaxfit()}
    for form in case.forms:
        found[f"nutpie {form}"] = Nutpie(form)
        found |= {f"stan {form}": Stan(form)} if has_stan() else {}
        found |= {f"numpyro {form} {m}": NumPyro(form, m) for m in ("parallel", "vectorized")}
        for arrangement in ("threads", "pmap", "vmap"):
            found[f"blackjax {form} {arrangement}"] = blackjax_by_hand(form, arrangement)
    return {
        n: e for n, e in found.items() if case.vectorised or not n.endswith(("vmap", "vectorized"))
    }


def fastest(results: bench.Results, target: str) -> dict[str, tuple[str, float]]:
    """Each library's fastest entrant, by its median ESS/s, whether or not its runs passed."""
    table = results.table().loc[target].sort_values(["runs", "ess_per_second"])
    return {name.split()[0]: (name, speed) for name, speed in table["ess_per_second"].items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, help=f"default: {SEEDS}")
    parser.add_argument("--out", type=Path, default="results/peers")
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", 4)  # For pmap. jaxfit makes no use of them.
    args.out.mkdir(parents=True, exist_ok=True)

    speeds, by_size = {}, {}
    for name in args.names or CASES:
        case, everyone = CASES[name], entrants(CASES[name])
        path = args.out / f"{case.size}.json"
        run = functools.partial(bench.run, {name: case.build}, path=path, **LENGTHS[case.size])
        finalists = [entrant for entrant, _ in fastest(run(everyone, seeds=1), name).values()]
        seeds = args.seeds or SEEDS[case.size]
        by_size[case.size] = results = run({n: everyone[n] for n in finalists}, seeds=seeds)
        speeds[name] = {library: speed for library, (_, speed) in fastest(results, name).items()}
    for size, results in by_size.items():
        report(size, results)
        write(args.out, size, results, {size: jaxfit.plots.benchmark(results)})

    ratios = {
        name: (s["jaxfit"] / max(s.get(peer, 0) for peer in PEERS), s["jaxfit"] / s["blackjax"])
        for name, s in speeds.items()
    }
    libraries = "jaxfit", *PEERS, "blackjax"
    rows = [
        [name, *(f"{s.get(n, 0):,.0f}" for n in libraries), *(f"{r:.1f}" for r in ratios[name])]
        for name, s in speeds.items()
    ]
    pooled = [
        r for n, r in ratios.items() if "angle" not in CASES[n].forms and CASES[n].size == "small"
    ]
    if pooled:
        rows.append(
            ["hierarchies, geometric mean", *[""] * 5, *(f"{r:.1f}" for r in gmean(pooled))]
        )
    print_table("ESS/s", ["target", *libraries, "over best peer", "over BlackJAX"], rows)


if __name__ == "__main__":
    main()
