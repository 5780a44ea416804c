"""`jaxfit fit` as a whole process, with its figures and files: the first time, and again.

python -m benchmarks.command_line
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.targets import counts, mixture
from jaxfit.cli.output import print_table

KINDS = {
    "line": (mixture, ["x", "y", "y_err"], (50, 20_000)),
    "binomial": (counts, ["successes", "trials"], (30, 3000)),
}


def seconds(kind: str, folder: str) -> float:
    command, start = [sys.executable, "-m", "jaxfit", "fit", kind, "data.csv"], time.perf_counter()
    env = os.environ | {"XDG_CACHE_HOME": folder}
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    rows = []
    for kind, (build, columns, sizes) in KINDS.items():
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                table = pd.DataFrame(build(size).data, columns=columns)
                table.to_csv(Path(folder, "data.csv"), index=False)
                rows.append([kind, f"{size:,}", *(f"{seconds(kind, folder):.1f}" for _ in "12")])
    print_table("Seconds", ["kind", "rows", "first time", "with its cache"], rows)


if __name__ == "__main__":
    main()
