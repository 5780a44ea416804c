"""Makes the stored references again, from long runs. Each takes a minute or so.

    python -m benchmarks.references [TARGET ...]

The runs use standard NUTS with small steps in fixed coordinates, so that no reference rests on the
`auto` coordinates that it is used to test. Each is compared with the one that it replaces.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

import jaxfit
from benchmarks.whitening import BY_HAND
from jaxfit.references import stored

FORMS = dict.fromkeys(["radon", "crossed_poisson", "item_response"], "noncentered") | BY_HAND
SETTINGS: dict[str, Any] = {"chains": 4, "warmup": 2000, "draws": 40_000, "target_accept": 0.95}
# The scores' own probabilities are among them, so that scoring needs no interpolation.
PROBABILITIES = [0.0001, 0.001, 0.004, 0.01, 0.025, 0.05, 0.1, 0.17, 0.25, 0.37, 0.5]
PROBABILITIES += [round(1 - p, 4) for p in reversed(PROBABILITIES[:-1])]


@np.errstate(invalid="ignore")
def describe(draws: np.ndarray) -> dict[str, Any]:
    x = np.moveaxis(draws, (0, 1), (-2, -1))
    tails = array_stats.ess(x, method="tail", prob=(0.05, 0.95))
    figures = {
        "mean": x.mean((-2, -1)),
        "sd": x.std((-2, -1)),
        "mean_error": array_stats.mcse(x, method="mean"),
        "sd_error": array_stats.mcse(x, method="sd"),
        "cdf_error": 0.5 / np.sqrt(np.minimum(array_stats.ess(x, method="bulk"), tails)),
        "grid": np.moveaxis(np.quantile(x, PROBABILITIES, axis=(-2, -1)), 0, -1),
    }
    fixed = np.ptp(x, (-2, -1)) == 0  # As the corner of a Cholesky factor is.
    figures |= {key: np.where(fixed, 0.0, figures[key]) for key in figures if "error" in key}
    rounded = np.vectorize(lambda value: float(f"{value:.5g}"))
    return {key: rounded(value).tolist() for key, value in figures.items()}


def long_run(name: str) -> dict[str, Any]:
    post = jaxfit.load(name, form := FORMS[name])
    fit = jaxfit.sample(post, seed=1, kernel="nuts", adaptation="standard", **SETTINGS)
    print(name, diagnosis := jaxfit.diagnose(fit), flush=True)
    assert diagnosis.ok
    method = "long run of NUTS, {form}: {chains} chains of {draws} draws"
    return {
        "model": post.model.name,
        "method": method.format(form="whitened by hand" if name in BY_HAND else form, **SETTINGS),
        "fingerprint": stored.fingerprint(jaxfit.load(name, "centered")),
        "parameters": {key: describe(fit["posterior"][key].values) for key in post.supports},
    }


def largest_change(old: dict[str, Any], new: dict[str, Any], figure: str) -> float:
    """Of any element's mean or sd, in Monte Carlo errors."""

    def flat(run: dict[str, Any], key: str) -> np.ndarray:
        return np.concatenate([np.ravel(each[key]) for each in run["parameters"].values()])

    error = np.hypot(flat(old, f"{figure}_error"), flat(new, f"{figure}_error"))
    return np.max(np.abs(flat(new, figure) - flat(old, figure))[error > 0] / error[error > 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help=", ".join(FORMS))
    names = parser.parse_args().names or FORMS
    if unknown := sorted(set(names) - set(FORMS)):
        parser.error(f"{unknown[0]!r} has no stored reference. Choose from {', '.join(FORMS)}.")
    targets = json.loads(stored.FILE.read_text("utf-8"))["targets"]
    for name in names:
        old, targets[name] = targets.get(name), (new := long_run(name))
        if old and np.allclose(old["fingerprint"], new["fingerprint"]):
            mean, sd = (largest_change(old, new, figure) for figure in ("mean", "sd"))
            print(f"Means moved by at most {mean:.1f} errors, and sds by {sd:.1f}.", flush=True)
        content = {"probabilities": PROBABILITIES, "targets": targets}
        Path(str(stored.FILE)).write_text(json.dumps(content, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
