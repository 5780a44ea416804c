"""One run from compilation to the end of warm-up, which `sample` and `adapt` share."""

import functools
import numbers
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxfit import _inputs
from jaxfit._compiled import submit
from jaxfit.auto.variational import fit_centering
from jaxfit.bijectors import NonCentered
from jaxfit.posterior import Learned, Posterior
from jaxfit.sampling import rng, starts, trajectory, warmup
from jaxfit.sampling.chains import Chains
from jaxfit.sampling.kernel import Settings
from jaxfit.sampling.metric import Metric
from jaxfit.sampling.placement import METHODS
from jaxfit.sampling.refit import Refitter, layers_of

_LOW_RANK = 32
_MAX_DENSE = 2000

_thread_pools = functools.cache(ThreadpoolController)


@dataclass(frozen=True)
class Options:
    """The checked arguments of `sample`."""

    chains: int
    warmup: int
    target_accept: float | None
    max_depth: int
    metric: str
    chain_method: str

    def __post_init__(self) -> None:
        vars(self).update(
            chains=_inputs.count("chains", self.chains, 1),
            warmup=_inputs.count("warmup", self.warmup, 0),
            max_depth=_inputs.count("max_depth", self.max_depth, 1, 20),
        )
        _inputs.choice("metric", self.metric, ["auto", "diag", "dense", "low_rank"])
        _inputs.choice("chain_method", self.chain_method, METHODS)
        accept = self.target_accept
        if accept is not None and not (isinstance(accept, numbers.Real) and 0 < accept < 1):
            raise ValueError(f"target_accept must lie strictly between 0 and 1, not {accept!r}.")


class Run:
    """Chains on a posterior. Creating it checks the arguments and compiles nothing."""

    def __init__(self, post: Posterior, options: Options, seed: Any, init: Any) -> None:
        if not isinstance(post, Posterior):
            raise ValueError(f"Expected a jaxfit.Posterior, not {type(post).__name__}.")
        if options.metric == "dense" and post.dim > _MAX_DENSE:
            raise ValueError(
                f'A dense metric takes at most {_MAX_DENSE} dimensions, not {post.dim}. Use "low_rank".'
            )
        self.post, self.options = post, options
        self.rng = rng.generator(seed)
        self.init = starts.read_init(post, init, options.chains)
        self.tuned = post.parametrization == "auto" and options.warmup >= warmup.MIN_TUNED
        default = trajectory.TARGET_ACCEPT if self.tuned else warmup.TARGET_ACCEPT
        self.target_accept = float(options.target_accept or default)

    def compile(self) -> list[Future[Any]]:
        """Traces every function that warm-up needs. They compile in the background."""
        post, options = self.post, self.options
        low_rank = min(post.dim, _LOW_RANK)
        capacity = {"diag": 0, "low_rank": low_rank, "dense": post.dim}.get(
            options.metric, low_rank if self.tuned else 0
        )
        settings = Settings(
            metric=Metric.identity(post.dim, capacity),
            depth=options.max_depth,
            max_step=np.inf,
            harmonic=False,
            adapt=True,
            target_accept=self.target_accept,
        )
        keys = self.rng.integers(2**32, size=(options.chains, 2), dtype=np.uint32)
        self.chains = Chains(post.target, settings, keys, options.chain_method, options.max_depth)
        self.refit, self.variational = None, None
        jobs = [self.chains.placement.compiled, self.chains.evaluate.compiled]
        if post.learned is None and self.tuned and layers_of(post.target):
            self.refit = Refitter(self.chains)
            jobs += [self.refit.unfit.compiled, self.refit.survey.compiled]
        if post.learned is None and post.parametrization == "partial":
            self.variational = submit(fit_centering, post.target, np.empty(post.dim), keys[0])
            jobs.append(self.variational)
        return jobs

    def warm_up(self) -> Posterior:
        """Starts and adapts the chains. Returns the posterior in the coordinates they end in."""
        chains, post, learned = self.chains, self.post, {}
        if self.variational:
            starts.start(post, chains, self.init, self.rng)
            seed = self.rng.integers(2**32, size=2, dtype=np.uint32)
            args = post.target, chains.state.position[0], seed
            bijector = jax.device_get(self.variational.result()(*jax.tree.leaves(args)))
            for part in bijector.parts:
                if isinstance(part, NonCentered):
                    learned[part.name] = Learned(part.centering, np.nan * part.centering)
            post = post._frozen(bijector, learned)
            chains.target = post.target
        starts.start(post, chains, self.init, self.rng)

        # Idle BLAS threads spin, and would take the cores from the chains. Early windows may
        # overflow, and the fits discard what is not finite.
        with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
            if self.tuned:
                warmup.tuned(chains, self.options.warmup, self.options.metric, self.refit)
            else:
                warmup.standard(chains, self.options.warmup, self.options.metric)
        chains.step_size = chains.step_size
        chains.configure(adapt=False)
        return post._frozen(chains.target.bijector, self.refit.learned) if self.refit else post
