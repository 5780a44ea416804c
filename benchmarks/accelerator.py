"""jaxfit against NumPyro's vectorised chains, on whatever device JAX has.

python -m benchmarks.accelerator [CHAINS ...]
"""

import functools
import sys

from benchmarks import targets
from benchmarks.peers.samplers import NumPyro
from jaxfit import bench
from jaxfit.cli.research import report

TARGETS = {"efron_morris": "efron_morris", "counts_300": functools.partial(targets.counts, 300)}
SAMPLERS = {
    "jaxfit": bench.Jaxfit(),
    "jaxfit, ChEES": bench.Jaxfit(kernel="chees"),
    "numpyro": NumPyro("noncentered", "vectorized"),
}


def main() -> None:
    for chains in map(int, sys.argv[1:] or [4, 256]):
        for name, target in TARGETS.items():
            lengths = {"chains": chains, "warmup": 300, "draws": max(100, 2000 // chains)}
            report(name, bench.run({name: target}, SAMPLERS, seeds=2, **lengths))


if __name__ == "__main__":
    main()
