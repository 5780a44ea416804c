"""One run's figures: its efficiency, its verdict, and its error against the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfit.bench.entrants import Outcome
from jaxfit.diagnostics import diagnose
from jaxfit.diagnostics.verdict import MIN_DRAWS
from jaxfit.references import Marginal
from jaxfit.results.read import Parameter, group, parameters

MAX_Z = 6  # Standard errors: high, since a run makes five comparisons for each element.
_PROBABILITIES = 0.01, 0.05, 0.5, 0.95, 0.99
_BATCHES = 40


def _probability_errors(parameter: Parameter, exact: Marginal, p: float) -> tuple[Any, Any]:
    """The share of draws below the exact p-quantile, and its distance from p in standard errors."""
    below = parameter.draws < np.ravel(exact.quantile(p))
    chains, length, size = below.shape
    each = min(length, -(-_BATCHES // chains))
    batches = below[:, : length // each * each].reshape(chains * each, -1, size).mean(1)
    # Draws that never reach a tail have no spread there, so they get that of a good sampler.
    variance = np.maximum(batches.var(0, ddof=1) / len(batches), 2 * p * (1 - p) / chains / length)
    share = below.mean((0, 1))
    return share, np.abs(share - p) / np.sqrt(variance + np.ravel(exact.cdf_error) ** 2)


def accuracy(found: list[Parameter], reference: Mapping[str, Marginal]) -> dict[str, Any]:
    """The largest error of a mean, in posterior sds, and the probability that is furthest out."""
    result: dict[str, Any] = {"mean_error": np.nan, "z": -1.0}
    for parameter in found:
        exact = reference[parameter.name]
        sd = np.ravel(exact.sd)
        fixed = sd == 0  # As the corner of a Cholesky factor is.
        errors = np.abs(parameter.draws.mean((0, 1)) - np.ravel(exact.mean)) / (sd + fixed)
        result["mean_error"] = float(np.fmax.reduce(errors, initial=result["mean_error"]))
        for p in _PROBABILITIES:
            share, z = _probability_errors(parameter, exact, p)
            z[fixed] = 0
            if z[i := z.argmax()] > result["z"]:
                event = f"P({parameter.element(i)} < {np.ravel(exact.quantile(p))[i]:.3g})"
                result |= {"z": float(z[i]), "event": event, "found": float(share[i]), "exact": p}
    return result


def score(outcome: Outcome, reference: Mapping[str, Marginal] | None) -> dict[str, Any]:
    fit, diagnosis = outcome.fit, diagnose(outcome.fit)
    steps, found = group(fit, "sample_stats").get("n_steps"), parameters(fit)
    problems = [problem._asdict() for problem in diagnosis.problems]
    errors = (
        accuracy(found, reference) if reference and found[0].draws.shape[1] >= MIN_DRAWS else {}
    )
    if errors.get("z", 0) > MAX_Z:
        reason = "It misses the reference: {event} is {found:.4f}, not {exact}.".format(**errors)
        problems.append({"kind": "reference", "reason": reason, "advice": ""})
    gradients = np.nan if steps is None else float(steps.values.sum())
    return {
        "ok": not problems,
        "ess": diagnosis.ess,
        "ess_per_second": diagnosis.ess / outcome.seconds,
        "ess_per_1000_gradients": 1000 * diagnosis.ess / gradients if gradients else np.nan,
        "divergences": diagnosis.divergences,
        "r_hat": diagnosis.r_hat,
        "seconds": outcome.seconds,
        "compile_time": outcome.compile_time,
        **{key: float(fit.attrs.get(key, np.nan)) for key in ("warmup_time", "draw_time")},
        **errors,
        "problems": problems,
    }
