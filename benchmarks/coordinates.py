"""What `auto`'s coordinates give under textbook NUTS, and what the tuned sampler adds to each form.

    python -m benchmarks.coordinates

Every figure is a median of five long runs.
"""

from benchmarks.auto import FIXED, LENGTHS
from benchmarks.targets import HIERARCHIES
from jaxfit import bench
from jaxfit.cli.research import report_gains

NAMES = "efron_morris", "mixed", "strong"

if __name__ == "__main__":
    targets = {name: HIERARCHIES[name] for name in NAMES}
    options = {"adaptations": ["standard", "tuned"], "seeds": 5, **LENGTHS["long"]}
    report_gains(bench.run(targets, [*FIXED, "auto"], **options))
