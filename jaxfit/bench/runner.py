"""The one runner behind the command line, the studies and the benchmarks."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit._engine import inputs
from jaxfit._engine.progress import steps
from jaxfit.bench.entrants import Build, Entrant, Jaxfit, Outcome, Own, Settings
from jaxfit.bench.results import Results
from jaxfit.bench.scoring import score
from jaxfit.catalogue import ENTRIES
from jaxfit.posterior import Posterior
from jaxfit.references import Marginal, reference

if TYPE_CHECKING:
    from xarray import DataTree

Samplers = Mapping[str, Any] | Iterable[str]


def _builders(targets: Mapping[str, Any] | Iterable[str]) -> dict[str, Build]:
    builders: dict[str, Build] = {}
    for name in [targets] if isinstance(targets, str) else targets:
        target = targets[name] if isinstance(targets, Mapping) else name
        if isinstance(target, Posterior):
            target = target.with_parametrization
        elif not callable(target):
            inputs.choice("target", target, ENTRIES)
            target = ENTRIES[target].build
        builders[str(name)] = target
    return builders


def _entrants(samplers: Samplers) -> dict[str, Entrant]:
    def read(sampler: Any) -> Entrant:
        if isinstance(sampler, Entrant):
            return sampler
        return Own(sampler) if callable(sampler) else Jaxfit(sampler)

    named = samplers if isinstance(samplers, Mapping) else {form: form for form in samplers}
    return {str(name): read(sampler) for name, sampler in named.items()}


def _reference(build: Build) -> dict[str, Marginal] | None:
    with contextlib.suppress(ValueError):
        return reference(build("centered"))
    return None


def _resume(path: Path | None, settings: Settings) -> Results:
    fresh = Results(settings._asdict())
    if path is None or not path.exists():
        return fresh
    saved = Results.load(path)
    if (saved.settings, saved.environment) != (fresh.settings, fresh.environment):
        raise ValueError(
            f"{path} holds runs with other settings, versions or hardware. Choose another place."
        )
    return saved


def run(
    targets: Mapping[str, Any] | Iterable[str],
    samplers: Samplers | Callable[[str], Samplers] = ("auto",),
    *,
    seeds: int | Iterable[int] = 3,
    chains: int = 4,
    warmup: int = 2000,
    draws: int = 10_000,
    path: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    keep: Callable[[dict[str, Any], "DataTree"], None] | None = None,
) -> Results:
    """Runs each sampler on each target with each seed, and scores the runs.

    Samplers take turns within a seed, so that they share the machine's noise.

    Args:
        targets: Catalogue names, or by name a `Posterior` or a function from a parametrization to
            one.
        samplers: Parametrizations' names, or by name a `Jaxfit`, an `Own` or just its function.
            Or a function from a target's name to those.
        seeds: The seeds, or how many.
        path: A JSON file that is rewritten after each run. If it exists, its runs are not repeated.
        keep: Called with each run's figures and its fit.
    """
    counts = {"chains": (chains, 1), "warmup": (warmup, 0), "draws": (draws, 1)}
    settings = Settings(*(inputs.count(name, *value) for name, value in counts.items()))
    seeds = list(seeds if isinstance(seeds, Iterable) else range(inputs.count("seeds", seeds, 1)))
    builders, results = _builders(targets), _resume(None if path is None else Path(path), settings)
    entrants = {t: _entrants(samplers(t) if callable(samplers) else samplers) for t in builders}
    done = {(run["target"], run["seed"], run["sampler"]) for run in results.runs}
    jobs = [job for t in builders for job in itertools.product([t], map(int, seeds), entrants[t])]

    current, exact = None, None
    prepared: dict[str, Callable[[int], Outcome]] = {}
    for target, seed, sampler in steps(progress, "runs", [job for job in jobs if job not in done]):
        if target != current:
            current, prepared, exact = target, {}, _reference(builders[target])
        if sampler not in prepared:
            prepared[sampler] = entrants[target][sampler].prepare(builders[target], settings)
        outcome = prepared[sampler](seed)
        results.runs.append(
            {"target": target, "sampler": sampler, "seed": seed} | score(outcome, exact)
        )
        if path is not None:
            results.save(path)
        if keep:
            keep(results.runs[-1], outcome.fit)
    return results
