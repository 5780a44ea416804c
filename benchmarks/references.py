"""Makes the stored references again, from long runs. It takes about five minutes.

    python -m benchmarks.references

Where a fixed parametrization passes its verdict, the run uses that and standard NUTS with small
steps, so that the reference does not rest on the `auto` coordinates that it is used to test.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

import jaxfit
from jaxfit.references import stored

FORMS = {
    "radon": "noncentered",
    "crossed_poisson": "noncentered",
    "horseshoe": "auto",
    "item_response": "noncentered",
    "stochastic_volatility": "auto",
}
SETTINGS: dict[str, Any] = {"chains": 4, "warmup": 2000, "draws": 40_000, "target_accept": 0.95}
# The scores' own probabilities are among them, so that scoring needs no interpolation.
PROBABILITIES = [0.0001, 0.001, 0.004, 0.01, 0.025, 0.05, 0.1, 0.17, 0.25, 0.37, 0.5]
PROBABILITIES += [round(1 - p, 4) for p in reversed(PROBABILITIES[:-1])]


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
    rounded = np.vectorize(lambda value: float(f"{value:.5g}"))
    return {key: rounded(value).tolist() for key, value in figures.items()}


def main() -> None:
    targets = {}
    for name, form in FORMS.items():
        post = jaxfit.load(name, form)
        fit = jaxfit.sample(post, seed=1, **SETTINGS)
        print(name, diagnosis := jaxfit.diagnose(fit), flush=True)
        assert diagnosis.ok
        method = "long run of NUTS, {form}: {chains} chains of {draws} draws"
        targets[name] = {
            "model": post.model.name,
            "method": method.format(form=form, **SETTINGS),
            "fingerprint": stored.fingerprint(jaxfit.load(name, "centered")),
            "parameters": {key: describe(fit["posterior"][key].values) for key in post.supports},
        }
    content = {"probabilities": PROBABILITIES, "targets": targets}
    Path(str(stored.FILE)).write_text(json.dumps(content, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
