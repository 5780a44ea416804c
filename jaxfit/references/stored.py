"""References from long runs. `python -m benchmarks.references` makes them again."""

import json
from importlib import resources

import numpy as np

from jaxfit.posterior import Posterior
from jaxfit.references.marginal import Marginal

FILE = resources.files(__package__) / "long_runs.json"


def fingerprint(post: Posterior) -> list[float]:
    """The log-density at two fixed points, which another model, prior or data set would change."""
    return [float(post.logdensity(np.sin(k * np.arange(post.dim)) / 2)) for k in (1, 2)]


def look_up(post: Posterior) -> dict[str, Marginal]:
    content = json.loads(FILE.read_text("utf-8"))
    for run in content["targets"].values():
        if run["model"] == post.model.name and np.allclose(
            run["fingerprint"], fingerprint(post), rtol=1e-9, atol=0
        ):
            marginals = {}
            for name, figures in run["parameters"].items():
                arrays = {key: np.array(value)[()] for key, value in figures.items()}
                below = np.broadcast_to(content["probabilities"], arrays["grid"].shape)
                marginals[name] = Marginal(run["method"], **arrays, below=below)
            return marginals
    raise ValueError(
        f"There is no reference for {post.model.name!r} with this data. Lines and one-level "
        "binomial and normal hierarchies have one for any data, and the catalogue for its own."
    )
