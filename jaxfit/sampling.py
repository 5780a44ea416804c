"""`sample` and `adapt`."""

import functools
import importlib
import json
import time
import warnings
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit._engine import inputs, keys
from jaxfit._engine.compiled import per_object
from jaxfit._engine.process import WARNINGS, serial_blas
from jaxfit._engine.progress import bar
from jaxfit._engine.store import is_foreign
from jaxfit._version import VERSIONS
from jaxfit.chains.chains import Chains
from jaxfit.chains.options import Options
from jaxfit.chains.starts import read_init, superchains
from jaxfit.core.model import Model
from jaxfit.diagnostics import SamplingNote, SamplingWarning, screen
from jaxfit.diagnostics.tails import refuse_improper
from jaxfit.kernels.base import DEFAULT_DEPTH, Kernel
from jaxfit.kernels.names import read_kernel
from jaxfit.modes.mixture import COMPONENTS
from jaxfit.posterior import Posterior, require_posterior
from jaxfit.results.draws import Draws
from jaxfit.results.write import remember, to_datatree
from jaxfit.warmup.plan import Plan
from jaxfit.warmup.recipes import LEAST_TUNED, read_adaptation
from jaxfit.warmup.stage import Stage

if TYPE_CHECKING:
    from xarray import DataTree

# What `attrs` says of a kernel that has no doublings, no leapfrogs or no integrator.
_KERNEL_ATTRS = {"depth_cap": 0, "stride": 1, "integrator": "none"}


def sample(
    post: Posterior,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    seed: Any = 0,
    *,
    kernel: str | Kernel = "auto",
    adaptation: str | Stage = "auto",
    init: Any = None,
    target_accept: float | None = None,
    max_depth: int | None = None,
    metric: str = "auto",
    chain_method: str = "auto",
    max_modes: int = COMPONENTS,
    progress: bool | None = None,
) -> "DataTree":
    """Draws from a posterior.

    The parametrization, the kernel and the adaptation are three separate choices, and none changes
    the posterior. By default `auto` coordinates get the tuned warm-up, which on most targets ends
    in short HMC of a fixed length. Any other parametrization gets standard NUTS.

    Args:
        post: The posterior.
        chains: How many chains.
        warmup: Iterations of each chain that are spent adapting.
        draws: Iterations of each chain that are kept.
        seed: An integer or a JAX key. The same seed gives the same draws.
        kernel: "nuts", "hmc", "chees", "mams" or a `kernels.Kernel`. "auto" is NUTS, whose
            trajectories the tuned warm-up may cap, or fix in length.
        adaptation: "standard" for Stan's windows, "tuned" for a metric from gradients and trials
            of the trajectory, or a `warmup.Stage`. "auto" is "tuned" in `auto` coordinates, and
            "standard" in others. Those coordinates are fitted under any of them.
        init: Starting points: a dict of some or all natural parameters, or a flat vector. A leading
            axis gives each chain its own. By default the chains start apart, at random. With a
            search for modes, the search starts there too, and the chains start at the modes.
        target_accept: The mean acceptance rate to aim for: by default 0.9 for a tuned trajectory
            and for "mams", and otherwise 0.8. Higher means smaller steps.
        max_depth: The most times that a trajectory may double: by default the kernel's own, or 10.
        metric: "diag", "dense" or "low_rank". "auto" is "low_rank", with a rank that may be zero,
            under "tuned", and "diag" under "standard".
        chain_method: "sequential", "vectorized", or "parallel": over devices, or over cores when
            there is one CPU device. "auto" uses every core, or every accelerator.
        max_modes: For a model with a `guess`, such as a robust line: the most modes to jump
            between. 0 turns the search off. For any other, 0 or 1 turns off the survey for hidden
            mass.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.

    Returns:
        An ArviZ DataTree. After Ctrl-C it holds the draws so far, and `attrs["interrupted"]` is 1.

    Warns:
        SamplingWarning: If the run cannot be trusted. `diagnose` tells more.
        SamplingNote: If the posterior has several modes, or piles up against a bound.
    """
    kernel = read_kernel(kernel)
    if max_depth is None:
        max_depth = getattr(kernel, "max_depth", DEFAULT_DEPTH)
    options = Options(
        chains, warmup, draws, target_accept, max_depth, metric, chain_method, max_modes
    )
    fit = draw(post, options, kernel, adaptation, seed, init, progress)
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


def _plan(
    post: Posterior,
    options: Options,
    kernel: str | Kernel,
    adaptation: str | Stage,
    seed: Any,
    init: Any,
) -> Plan:
    """Checks the arguments, and starts to compile."""
    kernel = read_kernel(kernel).with_max_depth(options.max_depth)
    stages = read_adaptation(adaptation, post, options.warmup)
    starts = read_init(post, init, options.chains)
    if post.is_prior and not _is_bundled(post.model):
        refuse_improper(post.target)
    return Plan.create(post, options, kernel, stages, keys.entropy(seed), starts)


def draw(
    post: Posterior,
    options: Options,
    kernel: str | Kernel,
    adaptation: str | Stage,
    seed: Any,
    init: Any = None,
    progress: bool | None = False,
) -> "DataTree":
    """`sample` without its verdict and warnings."""
    require_posterior(post)
    kept = Draws(post, options.chains, options.draws)

    clock = [time.perf_counter()]
    plan = _plan(post, options, kernel, adaptation, seed, init)
    jobs = [*plan.jobs, kept.compile(post.target)]
    importlib.import_module("xarray")  # While the other core compiles.
    for job in jobs:
        job.result()
    clock.append(time.perf_counter())

    warm = chains = plan.chains
    try:
        warm = chains = plan.run(progress)
        clock.append(time.perf_counter())
        with serial_blas(), bar(progress, "draws", options.draws * warm.thin) as report:
            keep = functools.partial(kept.add, warm.target)
            for latest in warm.replace(report=report).blocks(options.draws, warm.thin, keep):
                chains = latest
        interrupted = False
    except KeyboardInterrupt:
        interrupted = True
    clock += [time.perf_counter()] * (4 - len(clock))

    attrs = _describe(chains) | {
        "adaptation": plan.name,
        "seed": str(keys.entropy(seed)),
        "superchains": superchains(options.chains) if init is None else 0,
        "warmup_gradients": warm.gradients,
        "draw_gradients": chains.gradients - warm.gradients,
        **dict(zip(("compile_time", "warmup_time", "draw_time"), np.diff(clock), strict=True)),
        "interrupted": int(interrupted),
    }
    fit = to_datatree(chains.posterior, kept, attrs)
    remember(fit, post)
    return fit


@per_object
def _is_bundled(model: Model) -> bool:
    return not is_foreign(model)


def _describe(chains: Chains) -> dict[str, Any]:
    """The versions, the settings and what warm-up chose, as values that netCDF can hold."""
    post, tuned_for = chains.posterior, chains.averaging.target_accept
    fixed = [name for name, shape in post.target.layout if 0 in shape]
    return {
        **VERSIONS,
        **asdict(chains.options),
        **_KERNEL_ATTRS | chains.kernel.describe(),
        **(chains.jumps.describe() if chains.jumps else {}),
        **({"unreached": json.dumps(chains.unreached)} if chains.unreached else {}),
        **({"fixed": json.dumps(fixed)} if fixed else {}),
        **({"prior": 1} if post.is_prior else {}),
        "inference_library": "jaxfit",
        "backend": jax.default_backend(),
        "model": post.model.name,
        "bundled": int(_is_bundled(post.model)),
        "parametrization": post.parametrization,
        "bijector": repr(chains.target.bijector),
        "target_accept": np.nan if chains.kernel.target_accept is None else tuned_for,
        "chain_method": chains.placement.name,
        "processes": jax.process_count(),
        "metric_rank": int(chains.metric.rank),
        "thin": chains.thin,
        "leaps": len(chains.leaps.axes) if chains.leaps else 0,
        "restarts": chains.restarts,
    }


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
    require_posterior(post)
    options = Options(chains, inputs.count("warmup", warmup, LEAST_TUNED), draws=1, max_modes=1)
    if post.learned is not None or post.parametrization not in {"auto", "partial"}:
        return post
    return _plan(post, options, "auto", "auto", seed, init).run(progress).posterior
