"""Samplers as the runner sees them: something that prepares, and then runs once for each seed."""

import abc
import contextlib
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxfit._engine.rows import Rows
from jaxfit.chains.options import Options
from jaxfit.core.target import Target
from jaxfit.diagnostics import SamplingNote, SamplingWarning
from jaxfit.kernels.names import read_kernel
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.sampling import adapt, sample
from jaxfit.warmup.plan import require_compatible
from jaxfit.warmup.recipes import read_adaptation

if TYPE_CHECKING:
    from xarray import DataTree

Build = Callable[[Parametrization], Posterior]


class Settings(NamedTuple):
    chains: int
    warmup: int
    draws: int


class Outcome(NamedTuple):
    """A fit, and the seconds that its whole call took apart from compilation."""

    fit: "DataTree"
    seconds: float
    compile_time: float


def is_fitted(parametrization: str) -> bool:
    """Whether the coordinates of this name, or of this `repr`, are fitted during warm-up."""
    return parametrization in {"auto", "partial"} or parametrization.startswith("Auto(")


class Entrant(abc.ABC):
    """A sampler, and the parametrization in which it wants each target."""

    def __init__(self, parametrization: Parametrization) -> None:
        self.parametrization = parametrization

    def check(self, post: Posterior, settings: Settings) -> None:  # noqa: B027
        """Raises `ValueError` if the sampler cannot take these settings. It runs nothing."""

    @abc.abstractmethod
    def prepare(self, post: Posterior, settings: Settings) -> Callable[[int], Outcome]:
        """A function from a seed to a timed run."""


class Jaxfit(Entrant):
    """`jaxfit.sample` in a parametrization, with any of its options."""

    def __init__(self, parametrization: Parametrization = "auto", **options: Any) -> None:
        super().__init__(parametrization)
        self.options = options

    def check(self, post: Posterior, settings: Settings) -> None:
        options = Options(*settings, self.options.get("target_accept"))
        adaptation = read_adaptation(self.options.get("adaptation", "auto"), post, settings.warmup)
        require_compatible(read_kernel(self.options.get("kernel", "auto")), adaptation, options)

    def prepare(self, post: Posterior, settings: Settings) -> Callable[[int], Outcome]:
        def run(seed: int) -> Outcome:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SamplingWarning)
                warnings.simplefilter("ignore", SamplingNote)
                start = time.perf_counter()
                fit = sample(post, *settings, seed, progress=False, **self.options)
                seconds = time.perf_counter() - start
            if fit.attrs["interrupted"]:
                raise KeyboardInterrupt
            return Outcome(fit, seconds - fit.attrs["compile_time"], fit.attrs["compile_time"])

        return run


@contextlib.contextmanager
def _jax_compilation() -> Iterator[Callable[[], float]]:
    """Yields a function that gives the seconds which JAX has spent tracing and compiling."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **kwargs: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    def total() -> float:
        seconds, reached = 0.0, 0.0
        for start, end in sorted(spans):  # They nest.
            seconds, reached = seconds + max(0, end - max(start, reached)), max(reached, end)
        return seconds

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        yield total
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)


class External(Entrant):
    """Another library's sampler, with the model written in its own language.

    `compile` is timed apart, and so is any JAX compilation inside a run.
    """

    @abc.abstractmethod
    def compile(self, post: Posterior, settings: Settings) -> Callable[[int], Any]:
        """A function from a seed to the library's own result. It is timed whole."""

    @abc.abstractmethod
    def read(self, post: Posterior, result: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The natural parameters and any of `diverging` and `n_steps`, as (chain, draw, ...)."""

    def prepare(self, post: Posterior, settings: Settings) -> Callable[[int], Outcome]:
        start = time.perf_counter()
        call = self.compile(post, settings)
        unreported = [time.perf_counter() - start]

        def run(seed: int) -> Outcome:
            with _jax_compilation() as compiling:
                start = time.perf_counter()
                result = jax.block_until_ready(call(seed))
                seconds = time.perf_counter() - start - compiling()
            compile_time = compiling() + (unreported.pop() if unreported else 0)
            return Outcome(_as_fit(post, *self.read(post, result)), seconds, compile_time)

        return run


def _as_fit(post: Posterior, params: Mapping[str, Any], stats: Mapping[str, Any]) -> "DataTree":
    from arviz_base import from_dict

    own = {name: np.asarray(params[name]) for name in post.supports}
    groups = {"posterior": own, "sample_stats": {k: np.asarray(v) for k, v in stats.items()}}
    return from_dict({name: arrays for name, arrays in groups.items() if arrays})


class Own(External):
    """Your sampler: `sampler(logdensity, start, key, warmup, draws)`.

    `start` has the axes (chain, coordinate). It returns draws with the axes (chain, draw,
    coordinate), or those and a dict with `n_steps` and `diverging`, each (chain, draw).

    The "auto" and "partial" coordinates are fitted by `adapt`, once for all seeds. No figure of a
    run includes the time or the gradients that this takes.
    """

    def __init__(
        self, sampler: Callable[..., Any], parametrization: Parametrization = "auto"
    ) -> None:
        super().__init__(parametrization)
        self.sampler = sampler

    def prepare(self, post: Posterior, settings: Settings) -> Callable[[int], Outcome]:
        fitted = adapt(post, progress=False) if is_fitted(post.parametrization) else post
        return super().prepare(fitted, settings)

    def compile(self, post: Posterior, settings: Settings) -> Callable[[int], Any]:
        logdensity = post.logdensity

        def call(seed: int) -> Any:
            start = np.random.default_rng(seed).uniform(-2, 2, (settings.chains, post.dim))
            key = jax.random.key(seed)
            result = self.sampler(logdensity, start, key, settings.warmup, settings.draws)
            draws, stats = result if isinstance(result, tuple) else (result, {})
            if np.shape(draws) != (shape := (settings.chains, settings.draws, post.dim)):
                raise ValueError(f"The sampler must return shape {shape}, not {np.shape(draws)}.")
            return draws, stats

        return call

    def read(self, post: Posterior, result: Any) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        params = Rows(Target.params, post.target, width=post.dim, most=1024)
        return params(post.target, np.asarray(result[0], float)), result[1]
