"""Simulation-based calibration of each model family (Talts and others 2018).

    python -m benchmarks.calibration [FAMILY ...]

Parameters are drawn from the default priors, and data from them, by SciPy and NumPy alone. If the
model and the sampler are right, each true value's rank among the posterior draws is uniform. So is
that of the log likelihood, which notices faults that no single parameter shows.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

import jaxfit
from jaxfit import models
from jaxfit._engine.progress import steps
from jaxfit.cli.output import print_table

Rng = np.random.Generator
X, ERRORS, GROUP = np.linspace(3, 9, 24), np.linspace(0.3, 1, 24), np.arange(24) % 8
Y = 20 + 3 * np.sin(X)  # It only sets the default priors.

_LAWS = {
    "normal": stats.norm,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "half_normal": lambda scale: stats.halfnorm(0, scale),
    "log_normal": lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc)),
    "inverse_gamma": lambda shape, scale: stats.invgamma(shape, 0, scale),
}


def _line(p: Any, data: Any, rng: Rng) -> dict[str, Any]:
    (x0, sx), (y0, sy), x, size = data["x_frame"], data["y_frame"], X, len(X)
    new, error = {}, rng.normal(size=size)
    if "x_err" in data:
        x, across = rng.normal(p["x_mean"], p["x_sigma"], size), rng.normal(size=size)
        new["x"] = x + data["x_err"] * across
        error = data["rho"] * across + np.sqrt(1 - data["rho"] ** 2) * error
    line = y0 + sy * (p["alpha_p"] / np.cos(p["theta"]) + np.tan(p["theta"]) * (x - x0) / sx)
    noise = ERRORS * error + rng.normal(0, p["sigma"], size)
    if "nu" in p:
        noise /= np.sqrt(rng.chisquare(p["nu"], size) / p["nu"])
    if "q" in p:
        line = np.where(
            rng.random(size) < p["q"], rng.normal(p["bg_mean"], p["bg_sigma"], size), line
        )
    return new | {"y": line + noise}


def _groups(p: Any, data: Any, rng: Rng) -> dict[str, Any]:
    alpha = p["alpha"] = rng.normal(p["mu"], p["sigma"], 8)
    if "trials" in data:
        return {"successes": rng.binomial(data["trials"].astype(int), special.expit(alpha))}
    if "se" in data:
        return {"effect": rng.normal(alpha, data["se"])}
    return {"y": rng.normal(alpha[GROUP] + p["beta"] * (X - X.mean()), p["sigma_y"])}


FAMILIES: dict[str, Callable[[], jaxfit.Posterior]] = {
    "line_normal": lambda: models.line(X, Y, ERRORS, "normal"),
    "line_student_t": lambda: models.line(X, Y, ERRORS, "student_t"),
    "line_mixture": lambda: models.line(X, Y, ERRORS, "mixture"),
    "line_x_errors": lambda: models.line(X, Y, ERRORS, "normal", x_err=ERRORS[::-1], rho=0.6),
    "binomial": lambda: models.hierarchical_binomial(0, [3, 5, 10, 20, 30, 50, 100, 400]),
    "normal": lambda: models.hierarchical_normal(Y[:8], 3 * ERRORS[::3]),
    "regression": lambda: models.varying_intercepts(Y, GROUP, {"x": X}),
}


def calibrate(name: str, count: int, draws: int = 1000) -> tuple[dict[str, float], int]:
    """Each quantity's p-value for uniform ranks, and how many fits failed their verdict."""
    template, rng, ranks, failed = FAMILIES[name](), np.random.default_rng(0), [], 0
    for seed in steps(None, name, range(count)):
        truth = {
            key: _LAWS[prior.family](*prior.args).rvs(prior.args.shape[1:], rng)
            for key, prior in template.data["priors"].items()
        }
        simulated = (_line if "theta" in truth else _groups)(truth, template.data, rng)
        post = jaxfit.Posterior(template.model, template.data | simulated)  # The priors stay.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = jaxfit.sample(post, draws=draws, seed=seed, progress=False)
        failed += any(warning.category is jaxfit.SamplingWarning for warning in caught)
        below = {key: fit["posterior"][key].values < value for key, value in truth.items()}
        (terms,) = fit["log_likelihood"].data_vars.values()
        below["log likelihood"] = (
            terms.values.sum(-1) < post.log_likelihood(post.unconstrain(truth)).sum()
        )
        ranks.append({key: np.mean(b, (0, 1)).ravel()[0] for key, b in below.items()})
    uniform = {key: stats.kstest([r[key] for r in ranks], "uniform").pvalue for key in ranks[0]}
    return uniform, failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--count", type=int, default=500, help="data sets for each family")
    args, rows = parser.parse_args(), []
    for name in args.names or FAMILIES:
        p, failed = calibrate(name, args.count)
        worst = min(p, key=p.__getitem__)
        rows.append(
            [name, worst, f"{p[worst]:.3f}", f"{min(1, p[worst] * len(p)):.3f}", str(failed)]
        )
    header = ["family", "least uniform", "its p-value", "times the quantities", "warned"]
    print_table(
        f"Kolmogorov-Smirnov tests of the ranks, over {args.count} data sets", header, rows, 2
    )


if __name__ == "__main__":
    main()
