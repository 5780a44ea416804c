"""One run from compilation to the end of warm-up, which `sample` and `adapt` share."""

import numbers
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from typing import Any

import jax
import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine import keys as random
from jaxfit._engine.compiled import pack, submit
from jaxfit._engine.rows import Rows
from jaxfit._engine.store import is_foreign
from jaxfit._version import VERSIONS
from jaxfit.auto.variational import fit_centering, with_weights
from jaxfit.posterior import Learned, Posterior, freeze
from jaxfit.sampling import chees, search, starts, trajectory, warmup
from jaxfit.sampling.atlas import CHARTS, Atlas
from jaxfit.sampling.chains import Chains
from jaxfit.sampling.kernel import Settings
from jaxfit.sampling.metric import Metric
from jaxfit.sampling.placement import METHODS
from jaxfit.sampling.refit import Refitter, layers_of
from jaxfit.sampling.rescue import Rescuer, round_trip

_LOW_RANK = 32
_MAX_DENSE = 2000
_UNTUNED_STEP = 0.1


@dataclass(frozen=True)
class Options:
    """The checked arguments of `sample`."""

    chains: int
    warmup: int
    draws: int
    target_accept: float | None
    max_depth: int
    metric: str
    chain_method: str
    max_modes: int
    kernel: str = "nuts"

    def __post_init__(self) -> None:
        vars(self).update(
            chains=inputs.count("chains", self.chains, 1),
            warmup=inputs.count("warmup", self.warmup, 0),
            draws=inputs.count("draws", self.draws, 1),
            max_depth=inputs.count("max_depth", self.max_depth, 1, 20),
            max_modes=inputs.count("max_modes", self.max_modes, 0, CHARTS),
        )
        inputs.choice("metric", self.metric, ["auto", "diag", "dense", "low_rank"])
        inputs.choice("chain_method", self.chain_method, METHODS)
        inputs.choice("kernel", self.kernel, ["nuts", "chees"])
        if self.kernel == "chees":
            inputs.count('Under "chees", chains', self.chains, chees.MIN_CHAINS)
            inputs.count('Under "chees", warmup', self.warmup, chees.MIN_WARMUP)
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
                f"A dense metric takes at most {_MAX_DENSE} dimensions, not {post.dim}. "
                'Use "low_rank".'
            )
        self.searches = post.model.guess is not None and options.max_modes > 0
        if self.searches and post.dim > search.MAX_DIM:
            raise ValueError(
                f"The search for modes takes at most {search.MAX_DIM} dimensions, not {post.dim}. "
                "Pass max_modes=0."
            )
        self.post, self.options = post, options
        self.seed = random.entropy(seed)
        self.rng = np.random.default_rng(self.seed)
        self.init = starts.read_init(post, init, options.chains)
        self.tuned = post.parametrization == "auto" and options.warmup >= warmup.MIN_TUNED
        default = trajectory.TARGET_ACCEPT if self.tuned else warmup.TARGET_ACCEPT
        self.target_accept = float(options.target_accept or default)

    def compile(self) -> list[Future[Any]]:
        """Traces every function that warm-up needs. They compile in the background."""
        post, options = self.post, self.options
        keys = self.rng.integers(2**32, size=(options.chains, 2), dtype=np.uint32)
        settings = Settings(
            metric=self._unit_metric(),
            depth=options.max_depth,
            max_step=np.inf,
            harmonic=False,
            adapt=True,
            slack=0,
            target_accept=self.target_accept,
            atlas=Atlas.unused(self._unit_metric()) if self.searches else None,
        )
        self.chains = Chains(post.target, settings, keys, options.chain_method, options.max_depth)
        self.refit, self.variational, self.chees = None, None, None
        jobs = [self.chains.placement.compiled, self.chains.evaluate.compiled]
        if self.searches:
            self.search = search.Search(post.target, self.chains.evaluate)
            jobs += [self.search.guess.compiled] if self.search.guess else []
        if post.learned is None and self.tuned and layers_of(post.target):
            self.refit = Refitter(self.chains)
            self.rescue = Rescuer(self.chains, self.refit.round_trip, self._start)
            jobs += [self.refit.unfit.compiled, self.refit.survey.compiled]
        else:
            there_and_back = Rows(round_trip, post.target, width=post.dim, most=4)
            self.rescue = Rescuer(self.chains, there_and_back, self._start)
            jobs.append(there_and_back.compiled)
        if post.learned is None and post.parametrization == "partial":
            self.variational = submit(fit_centering, post.target, (np.empty(post.dim), keys[0]))
            jobs.append(self.variational)
        if options.kernel == "chees":
            accept = options.target_accept or warmup.TARGET_ACCEPT
            self.chees = chees.Chees(self.chains, options.warmup, options.max_depth, float(accept))
            jobs += [self.chees.compiled, self.chees.placement.compiled]
        return jobs

    def warm_up(self) -> Posterior:
        """Starts and adapts the chains. Returns the posterior in the coordinates they end in."""
        chains, options = self.chains, self.options
        goal = trajectory.Goal(self.target_accept, options.max_depth, options.draws)
        if self.variational:
            self._learn_centering(self.variational.result())
        self._start(self.init)
        if options.warmup and self.init is not None:
            self.rescue.at_start()
        # Early windows may overflow, and the fits discard what is not finite.
        with np.errstate(all="ignore"):
            length = options.warmup - (self.chees.iterations if self.chees else 0)
            if self.searches and self._find_modes():
                self.chees = None  # It has one metric, where an atlas has one for each chart.
                warmup.charted(chains, options.warmup, goal if self.tuned else None, self.rng)
            elif self.tuned:
                warmup.tuned(chains, length, goal, options.metric, self.rescue, self.refit)
            else:
                warmup.standard(chains, length, options.metric, self.rescue)
        if self.chees:
            self.chees()
        chains.step_size = chains.step_size
        chains.configure(adapt=False)
        if self.refit:
            return freeze(self.post, chains.target.bijector, self.refit.learned)
        return self.post

    def describe(self) -> dict[str, Any]:
        """The versions, the settings and what warm-up chose, as values that netCDF can hold."""
        settings = self.chains.settings
        return {
            **VERSIONS,
            **asdict(self.options),
            "inference_library": "jaxfit",
            "backend": jax.default_backend(),
            "model": self.post.model.name,
            "bundled": int(not is_foreign(self.post.model)),
            "parametrization": self.post.parametrization,
            "bijector": repr(self.chains.target.bijector),
            "seed": str(self.seed),
            "target_accept": self.target_accept,
            "chain_method": self.chains.placement.name,
            "kernel": "chees" if self.chees else "nuts",
            "processes": jax.process_count(),
            "superchains": starts.superchains(self.options.chains) if self.init is None else 0,
            "metric_rank": int(settings.metric.rank),
            "depth_cap": int(settings.depth),
            "stride": int(settings.stride),
            "integrator": "harmonic" if settings.harmonic else "leapfrog",
            "thin": self.chains.thin,
            "restarts": self.chains.restarts,
        }

    def _unit_metric(self) -> Metric:
        dim, low_rank = self.post.dim, min(self.post.dim, _LOW_RANK)
        capacities = {"auto": low_rank * self.tuned, "diag": 0, "low_rank": low_rank, "dense": dim}
        return Metric.identity(dim, capacities[self.options.metric])

    def _start(self, init: starts.Init = None) -> None:
        """Forgets whatever warm-up has learned, and moves the chains to starting points."""
        self.chains.target = self.post.target
        self.chains.configure(metric=self._unit_metric())
        self.chains.step_size = 1.0 if self.options.warmup else _UNTUNED_STEP
        starts.start(self.post, self.chains, init, self.rng)

    def _find_modes(self) -> bool:
        """Spreads the chains over the modes, and returns whether they need to jump."""
        given = self.chains.state.position[: 1 if self.init is None else 8]
        atlas = self.search(self.rng, given, self._unit_metric(), self.options.max_modes)
        if atlas is None:
            return False
        # A chain that was started in a mode of no weight could never jump out of it.
        if self.init is None or self.options.warmup:
            starts.disperse(self.chains, atlas, self.rng)
        self.chains.configure(atlas=atlas)
        return bool(atlas.jumps)

    def _learn_centering(self, fit: Callable[..., Any]) -> None:
        self._start(self.init)
        seed = self.rng.integers(2**32, size=2, dtype=np.uint32)
        given = self.chains.state.position[0].astype(float), seed
        weights = jax.device_get(fit(pack(self.post.target), pack(given)))
        learned = {name: Learned(w, np.full_like(w, np.nan)) for name, w in weights.items()}
        self.post = freeze(self.post, with_weights(self.post.target, weights).bijector, learned)
