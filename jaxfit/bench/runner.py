"""The one runner behind the command line, the studies and the benchmarks."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine.progress import steps
from jaxfit.auto.build import Auto
from jaxfit.bench.crossing import Choices, cross, labelled
from jaxfit.bench.entrants import Build, Entrant, Jaxfit, Outcome, Own, Settings
from jaxfit.bench.results import Results
from jaxfit.bench.scoring import score
from jaxfit.catalogue import ENTRIES
from jaxfit.kernels import NAMES as KERNELS
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.references import Marginal, reference
from jaxfit.references.stored import fingerprint
from jaxfit.warmup import NAMES as ADAPTATIONS
from jaxfit.warmup.recipes import read_adaptation

if TYPE_CHECKING:
    from xarray import DataTree

Samplers = Mapping[str, Any] | Iterable[str]


class _Entry(NamedTuple):
    """A sampler, and one target in its parametrization."""

    entrant: Entrant
    post: Posterior

    def describe(self, fit: "DataTree") -> dict[str, str | None]:
        """What ran. Only jaxfit's own sampler has a kernel and an adaptation to report."""
        requested = self.entrant.parametrization
        custom = isinstance(requested, Auto)  # A posterior calls all of these "auto".
        return {
            "parametrization": repr(requested) if custom else self.post.parametrization,
            "kernel": fit.attrs.get("kernel"),
            "adaptation": fit.attrs.get("adaptation"),
        }


def _in_form(post: Posterior, form: Parametrization) -> Posterior:
    """Under its own name, `post` keeps its coordinates: they may be fitted, or a custom `Auto`."""
    return post if form == post.parametrization else post.with_parametrization(form)


def _builders(targets: Mapping[str, Any] | Iterable[str]) -> dict[str, Build]:
    builders: dict[str, Build] = {}
    for name in [targets] if isinstance(targets, str) else targets:
        target = targets[name] if isinstance(targets, Mapping) else name
        if isinstance(target, Posterior):
            target = functools.partial(_in_form, target)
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


@contextlib.contextmanager
def _naming(target: str, sampler: str) -> Iterator[None]:
    """Says which combination a `ValueError` belongs to."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{sampler!r} on {target}: {error}") from error


def _entries(
    target: str, build: Build, samplers: Samplers, choices: Mapping[str, Any], settings: Settings
) -> dict[str, _Entry]:
    """Every combination on one target, by label. Each has been checked."""
    entries = {}
    for name, entrant in _entrants(samplers).items():
        with _naming(target, name):
            post = build(entrant.parametrization)
        default = read_adaptation("auto", post, settings.warmup).name
        for label, variant in cross(name, entrant, choices, default):
            if label in entries:
                raise ValueError(f"Two samplers would have the label {label!r}. Rename one.")
            with _naming(target, label):
                variant.check(post, settings)
            entries[label] = _Entry(variant, post)
    return entries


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


def _require_unchanged(results: Results, entries: Mapping[str, Mapping[str, _Entry]]) -> None:
    """A model that was edited between two calls must not be credited with the earlier runs."""
    for run in results.runs:
        entry = entries.get(run["target"], {}).get(run["sampler"])
        if entry and "fingerprint" in run:
            saved = np.array(run["fingerprint"], float)  # What was not finite is NaN.
            now = np.nan_to_num(fingerprint(entry.post), nan=np.nan, posinf=np.nan, neginf=np.nan)
            if not np.allclose(saved, now, rtol=1e-9, atol=0, equal_nan=True):
                raise ValueError(
                    f"The saved runs of {run['target']} are of another model, other data or other "
                    "coordinates. Choose another place for the results."
                )


def run(
    targets: Mapping[str, Any] | Iterable[str],
    samplers: Samplers | Callable[[str], Samplers] = ("auto",),
    *,
    kernels: Choices = ("auto",),
    adaptations: Choices = ("auto",),
    seeds: int | Iterable[int] = 3,
    chains: int = 4,
    warmup: int = 2000,
    draws: int = 10_000,
    path: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    keep: Callable[[dict[str, Any], "DataTree"], None] | None = None,
) -> Results:
    """Runs each sampler on each target with each seed, and scores the runs.

    Samplers take turns within a seed, so that they share the machine's noise. A bad name, or a
    kernel or an adaptation with too few chains or too short a warm-up, is refused before any run.

    Args:
        targets: Catalogue names, or by name a `Posterior` or a function from a parametrization to
            one. A `Posterior` keeps its own coordinates, fitted or not, for the samplers that ask
            for its parametrization by name.
        samplers: Parametrizations' names, or by name a `Jaxfit`, an `Own` or just its function.
            Or a function from a target's name to those.
        kernels: Names that `sample` takes, or by label a name or a kernel. Each of jaxfit's
            samplers runs under each, unless it sets its own.
        adaptations: The same for warm-up. A kernel or an adaptation joins a sampler's label only
            where it changes what runs: "centered", "centered, tuned", "auto, standard", "auto".
        seeds: The seeds, or how many.
        path: A JSON file that is rewritten after each run. If it exists, its runs are not repeated,
            and a target whose log-density has changed since is refused.
        keep: Called with each run's figures and its fit.
    """
    counts = {"chains": (chains, 1), "warmup": (warmup, 0), "draws": (draws, 1)}
    settings = Settings(*(inputs.count(name, *value) for name, value in counts.items()))
    seeds = list(seeds if isinstance(seeds, Iterable) else range(inputs.count("seeds", seeds, 1)))
    builders, results = _builders(targets), _resume(None if path is None else Path(path), settings)
    choices = {
        "kernel": labelled("kernel", kernels, KERNELS),
        "adaptation": labelled("adaptation", adaptations, ADAPTATIONS),
    }
    entries = {
        t: _entries(t, build, samplers(t) if callable(samplers) else samplers, choices, settings)
        for t, build in builders.items()
    }
    _require_unchanged(results, entries)
    done = {(run["target"], run["seed"], run["sampler"]) for run in results.runs}
    jobs = [job for t in builders for job in itertools.product([t], map(int, seeds), entries[t])]

    current, exact = None, None
    prepared: dict[str, Callable[[int], Outcome]] = {}
    for target, seed, sampler in steps(progress, "runs", [job for job in jobs if job not in done]):
        if target != current:
            current, prepared, exact = target, {}, _reference(builders[target])
        entry = entries[target][sampler]
        with _naming(target, sampler):
            if sampler not in prepared:
                prepared[sampler] = entry.entrant.prepare(entry.post, settings)
            outcome = prepared[sampler](seed)
        job = {"target": target, "sampler": sampler, "seed": seed}
        results.runs.append(job | entry.describe(outcome.fit) | score(outcome, exact))
        if path is not None:
            results.runs[-1]["fingerprint"] = fingerprint(entry.post)
            results.save(path)
        if keep:
            keep(results.runs[-1], outcome.fit)
    return results
