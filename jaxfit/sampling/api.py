"""`sample` and `adapt`."""

import functools
import importlib
import time
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine.process import WARNINGS, serial_blas
from jaxfit._engine.progress import bar
from jaxfit.diagnostics import SamplingNote, SamplingWarning, screen
from jaxfit.posterior import Posterior
from jaxfit.results.write import Draws, remember, to_datatree
from jaxfit.sampling.atlas import CHARTS
from jaxfit.sampling.run import Options, Run
from jaxfit.sampling.warmup import MIN_TUNED

if TYPE_CHECKING:
    from xarray import DataTree


def sample(
    post: Posterior,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    seed: Any = 0,
    *,
    init: Any = None,
    target_accept: float | None = None,
    max_depth: int = 10,
    metric: str = "auto",
    chain_method: str = "auto",
    kernel: str = "nuts",
    max_modes: int = CHARTS,
    progress: bool | None = None,
) -> "DataTree":
    """Draws from a posterior with BlackJAX's NUTS kernel.

    In `auto` coordinates, warm-up fits them and chooses the metric, the step size and the
    trajectory's length. On most targets that is short HMC of a fixed length. Any other
    parametrization gets standard NUTS with window adaptation.

    Args:
        post: The posterior.
        chains: How many chains.
        warmup: Iterations of each chain that are spent adapting.
        draws: Iterations of each chain that are kept.
        seed: An integer or a JAX key. The same seed gives the same draws.
        init: Starting points: a dict of some or all natural parameters, or a flat vector. A leading
            axis gives each chain its own. By default the chains start apart, at random. With a
            search for modes, the search starts there too, and the chains start at the modes.
        target_accept: The mean acceptance rate to aim for: by default 0.9 in `auto` coordinates
            and 0.8 in others. Higher means smaller steps.
        max_depth: The most times that a trajectory may double.
        metric: "diag", "dense" or "low_rank". "auto" is "low_rank", with a rank that may be zero,
            in `auto` coordinates, and "diag" in others.
        chain_method: "sequential", "vectorized", or "parallel": over devices, or over cores when
            there is one CPU device. "auto" uses every core, or every accelerator.
        kernel: "nuts", or "chees" for ChEES-HMC, which suits many chains on an accelerator.
        max_modes: For a model with a `guess`, such as a robust line: the most modes to jump
            between. 0 turns the search off.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Returns:
        An ArviZ DataTree. After Ctrl-C it holds the draws so far, and `attrs["interrupted"]` is 1.

    Warns:
        SamplingWarning: If the run cannot be trusted. `diagnose` tells more.
        SamplingNote: If the posterior has several modes, or piles up against a bound.
    """
    options = Options(
        chains, warmup, draws, target_accept, max_depth, metric, chain_method, max_modes, kernel
    )
    fit = draw(post, options, seed, init, progress)
    for message, category in _warnings(fit):
        with WARNINGS:
            warnings.warn(message, category, stacklevel=2)
    return fit


def _warnings(fit: "DataTree") -> list[tuple[str, type[Warning]]]:
    if fit.attrs["interrupted"]:
        done, draws = fit["posterior"].sizes["draw"], fit.attrs["draws"]
        return [(f"Sampling was interrupted after {done} of {draws} draws.", SamplingWarning)]
    if not (diagnosis := screen(fit)).ok:
        return [(str(diagnosis), SamplingWarning)]
    return [(f"{note.reason} {note.advice}", SamplingNote) for note in diagnosis.notes]


def draw(
    post: Posterior, options: Options, seed: Any, init: Any, progress: bool | None
) -> "DataTree":
    """`sample` without its verdict and warnings."""
    run, draws = Run(post, options, seed, init), options.draws
    kept = Draws(post, options.chains, draws)

    clock = [time.perf_counter()]
    jobs = [*run.compile(), kept.compile(post.target)]
    importlib.import_module("xarray")  # While the other core compiles.
    for job in jobs:
        job.result()
    clock.append(time.perf_counter())

    fitted, interrupted, warmup_gradients = post, False, None
    try:
        with serial_blas(), bar(progress, "warm-up", options.warmup) as run.chains.report:
            fitted = run.warm_up()
        clock.append(time.perf_counter())
        warmup_gradients = run.chains.gradients
        with serial_blas(), bar(progress, "draws", draws * run.chains.thin) as run.chains.report:
            run.chains.run(draws, run.chains.thin, functools.partial(kept.add, fitted.target))
    except KeyboardInterrupt:
        interrupted = True
    clock += [time.perf_counter()] * (4 - len(clock))
    warmup_gradients = run.chains.gradients if warmup_gradients is None else warmup_gradients

    attrs = run.describe() | {
        "warmup_gradients": warmup_gradients,
        "draw_gradients": run.chains.gradients - warmup_gradients,
        **dict(zip(("compile_time", "warmup_time", "draw_time"), np.diff(clock), strict=True)),
        "interrupted": int(interrupted),
    }
    fit = to_datatree(fitted, kept, attrs)
    remember(fit, post)
    return fit


def adapt(
    post: Posterior,
    seed: Any = 0,
    *,
    chains: int = 4,
    warmup: int = 1000,
    init: Any = None,
    progress: bool | None = None,
) -> Posterior:
    """Fits the `auto` or `partial` coordinates and freezes them, for use in any sampler.

    A posterior with nothing left to fit is returned as it is. Of several modes, the coordinates
    suit the heaviest. The arguments are `sample`'s.
    """
    inputs.count("warmup", warmup, MIN_TUNED)
    run = Run(post, Options(chains, warmup, 1, None, 10, "auto", "auto", 1), seed, init)
    if post.learned is not None or post.parametrization not in {"auto", "partial"}:
        return post
    run.compile()
    with serial_blas(), bar(progress, "warm-up", warmup) as run.chains.report:
        return run.warm_up()
