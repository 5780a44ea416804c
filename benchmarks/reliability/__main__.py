"""How often a default run fails its verdict, and how often it passes while it is wrong.

    python -m benchmarks.reliability [SUITE ...] [--only PATTERN] [--seeds N]

Where an event has an exact probability, a run is wrong if its share of the draws is off by half
of that probability or of its complement, or by 0.05. Plain NUTS is then run too: the centered
form, with the standard warm-up and no search for modes. Where there is a `jaxfit.reference`, a run
is wrong by the rule of `jaxfit.bench`. Only counts are reported, so the machine need not be idle.
"""

import argparse
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import jaxfit
from benchmarks.reliability.guessed import GUESSED
from benchmarks.reliability.hidden import HIDDEN
from benchmarks.reliability.small import SMALL
from benchmarks.reliability.units import AWKWARD, UNITS
from jaxfit.bench.scoring import MAX_Z, accuracy
from jaxfit.cli.output import print_table
from jaxfit.results.read import parameters

MOST_ERROR = 0.05
SIZES = 1e-6, 1e-3, 1e3, 1e6
CATALOGUE = {name: functools.partial(jaxfit.load, name) for name in jaxfit.catalog()}


class Count(NamedTuple):
    failed: int
    silent: int | None  # None if nothing says what is right.
    gradients: float  # The median, with warm-up's.

    def cells(self) -> list[str]:
        return [str(self.failed), "" if self.silent is None else str(self.silent)]


def count(
    post: jaxfit.Posterior, is_wrong: Callable[[Any], bool] | None, seeds: int, **options: Any
) -> Count:
    failed, silent, gradients = 0, 0, []
    for seed in range(seeds):
        fit = jaxfit.sample(post, seed=seed, progress=False, **options)
        passed = jaxfit.diagnose(fit).ok
        failed, silent = failed + (not passed), silent + bool(passed and is_wrong and is_wrong(fit))
        gradients.append(fit.attrs["warmup_gradients"] + fit.attrs["draw_gradients"])
    return Count(failed, silent if is_wrong else None, float(np.median(gradients)))


def against_event(build: Callable[[], Any], seeds: int) -> list[str]:
    post, event, exact = build()

    def is_wrong(fit: Any) -> bool:
        share = np.mean(event({name: x.values for name, x in fit["posterior"].items()}))
        return abs(share - exact) > min(exact / 2, (1 - exact) / 2, MOST_ERROR)

    plain = count(post.with_parametrization("centered"), is_wrong, seeds, max_modes=0)
    return [*count(post, is_wrong, seeds).cells(), *plain.cells()]


def against_reference(build: Callable[[], jaxfit.Posterior], seeds: int) -> list[str]:
    post = build()
    try:
        reference = jaxfit.reference(post)
    except ValueError:
        return count(post, None, seeds).cells()
    return count(post, lambda fit: accuracy(parameters(fit), reference)["z"] > MAX_Z, seeds).cells()


def against_hints(build: Callable[[float, bool], jaxfit.Posterior], seeds: int) -> Iterator[str]:
    pairs = [
        [count(build(size, hinted), None, seeds) for hinted in (False, True)] for size in SIZES
    ]
    yield str(sum(bare.failed for bare, _ in pairs))
    yield from (f"{bare.gradients / hinted.gradients:.2f}" for bare, hinted in pairs)


class Suite(NamedTuple):
    targets: Mapping[str, Any]
    row: Callable[[Any, int], Any]
    seeds: int
    header: list[str]


OURS = ["failed", "passed while wrong"]
BOTH = [*OURS, "plain NUTS failed", "plain NUTS passed while wrong"]
HINTS = ["failed in all", *(f"gradients over hinted, at {size:g}" for size in SIZES)]
SUITES = {
    "hidden": Suite(HIDDEN, against_event, 40, BOTH),
    "guessed": Suite(GUESSED, against_event, 20, BOTH),
    "catalogue": Suite(CATALOGUE, against_reference, 100, OURS),
    "small": Suite(SMALL, against_reference, 100, OURS),
    "awkward": Suite(AWKWARD, against_reference, 20, OURS),
    "units": Suite(UNITS, against_hints, 5, HINTS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--only", default="", help="a regular expression for the targets' names")
    parser.add_argument("--seeds", type=int, help="by default from 5 to 100, by the suite")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jaxfit.SamplingWarning)
    warnings.simplefilter("ignore", jaxfit.SamplingNote)
    for title in args.suites or SUITES:
        targets, row, seeds, header = SUITES[title]
        seeds, names = args.seeds or seeds, filter(re.compile(args.only).search, targets)
        rows = [[name, *row(targets[name], seeds)] for name in names]
        print_table(f"{title}: of {seeds} seeds", ["target", *header], rows)


if __name__ == "__main__":
    main()
