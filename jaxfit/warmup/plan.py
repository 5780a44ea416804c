"""From the arguments of `sample` to chains and their whole warm-up."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine.process import serial_blas
from jaxfit._engine.progress import bar
from jaxfit.chains.chains import Chains
from jaxfit.chains.options import Options
from jaxfit.chains.starts import Init
from jaxfit.kernels.base import Kernel, SelfTuning
from jaxfit.kernels.metric import Metric
from jaxfit.kernels.nuts import NUTS
from jaxfit.modes.census import Census
from jaxfit.modes.jumps import ModeJumps
from jaxfit.modes.search import MAX_DIM
from jaxfit.posterior import Posterior, freeze
from jaxfit.warmup.recipes import Adaptation, standard
from jaxfit.warmup.stage import Jobs, Sequence, Stage
from jaxfit.warmup.starting import starting

_LOW_RANK = 32  # The most directions.
_LEAST_STRETCH = 1.25  # A low-rank metric leaves out directions that it would stretch by less.
_MAX_DENSE = 2000
_LEAST_SELF_TUNING = 80  # Iterations of an adaptation that ends in a kernel's own tuning.


def _unit_metric(kind: str, dim: int, adaptation: Adaptation) -> Metric:
    if kind == "dense":
        if dim > _MAX_DENSE:
            raise ValueError(
                f'A dense metric takes at most {_MAX_DENSE} dimensions, not {dim}. Use "low_rank".'
            )
        return Metric.identity(dim, dim)
    low_rank = kind == "low_rank" or (kind == "auto" and adaptation.low_rank)
    return Metric.identity(dim, min(dim, _LOW_RANK) * low_rank, _LEAST_STRETCH)


def _jumps(post: Posterior, options: Options, metric: Metric) -> ModeJumps | None:
    if post.model.guess is None or not options.max_modes:
        return None
    if post.dim > MAX_DIM:
        raise ValueError(
            f"The search for modes takes at most {MAX_DIM} dimensions, not {post.dim}. "
            "Pass max_modes=0."
        )
    elements = sum(support.size for support in post.supports.values())
    return ModeJumps.inactive(metric)._replace(census=Census.blank(elements))


def require_compatible(kernel: Kernel, adaptation: Adaptation, options: Options) -> None:
    """Refuses options that this kernel cannot take."""
    name = kernel.describe()["kernel"]
    if options.target_accept and kernel.target_accept is None:
        raise ValueError(f"target_accept does not apply to {name}, whose step size is not tuned.")
    if isinstance(kernel, SelfTuning):
        inputs.count(f'Under "{name}", chains', options.chains, kernel.least_chains)
        least = round(_LEAST_SELF_TUNING / adaptation.share)
        inputs.count(f'Under "{name}" and "{adaptation.name}", warmup', options.warmup, least)


@dataclass(frozen=True)
class Plan:
    """Chains that have not started, their warm-up, and the compilation that is under way."""

    chains: Chains
    warmup: Stage
    name: str  # Of the adaptation.
    jobs: Jobs

    @classmethod
    def create(
        cls,
        post: Posterior,
        options: Options,
        kernel: Kernel,
        adaptation: Adaptation,
        seed: Any,
        init: Init,
    ) -> Self:
        require_compatible(kernel, adaptation, options)
        if isinstance(kernel, NUTS) and not kernel.halvings and adaptation.stage == standard():
            kernel = replace(kernel, halvings=None)  # Those windows never refine a step.
        metric = _unit_metric(options.metric, post.dim, adaptation)
        chains = Chains.create(post, options, kernel, metric, _jumps(post, options, metric), seed)
        first = starting(chains, init)
        warmup = Sequence(*first, adaptation.stage, shares=[0] * len(first) + [1])
        jobs = [chains.placement.compiled, chains.evaluator.compiled]
        return cls(chains, warmup, adaptation.name, jobs + warmup.prepare(chains, options.warmup))

    def run(self, progress: bool | None) -> Chains:
        """The chains, ready to draw. Their `posterior` is in the coordinates that they end in."""
        length = self.chains.options.warmup
        # Early windows may overflow, and the fits discard what is not finite.
        with serial_blas(), bar(progress, "warm-up", length) as report, np.errstate(all="ignore"):
            chains = self.warmup(self.chains.replace(report=report), length).frozen()
        if chains.target is chains.posterior.target:
            return chains
        post = freeze(chains.posterior, chains.target.bijector, chains.learned or {})
        return chains.replace(posterior=post)
