"""What `auto`'s coordinates give alone, and what its tuned sampler adds.

    python -m benchmarks.coordinates

A fitted bijector that is given as the parametrization gets standard NUTS, as the fixed forms do.
"""

import jaxfit
from benchmarks.auto import FIXED, LENGTHS
from benchmarks.targets import HIERARCHIES
from jaxfit import bench
from jaxfit.cli.output import print_table

NAMES = "efron_morris", "mixed", "strong"


def row(name: str) -> list[str]:
    fitted = jaxfit.adapt(HIERARCHIES[name]("auto")).bijector
    samplers = {form: form for form in [*FIXED, "auto"]} | {"fitted": bench.Jaxfit(fitted)}
    table = bench.run({name: HIERARCHIES[name]}, samplers, seeds=5, **LENGTHS["long"]).table()
    found = table.loc[name]["ess_per_1000_gradients"]
    figures = found[FIXED].max(), found["fitted"], found["auto"]
    return [name, *(f"{figure:.0f}" for figure in figures), f"{figures[1] / figures[0]:.1f}"]


if __name__ == "__main__":
    header = [
        "target",
        "better fixed form",
        "auto's coordinates",
        "and its sampler",
        "coordinates' ratio",
    ]
    print_table("ESS per 1,000 gradients", header, [row(name) for name in NAMES])
