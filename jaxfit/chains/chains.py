"""A set of chains as a frozen value, which runs in blocks."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfit._engine.compiled import per_object, signature
from jaxfit._engine.pytree import Box
from jaxfit._engine.rows import Rows, rows_per_call
from jaxfit._engine.xla import LIBRARY_SUM
from jaxfit.auto.layer import Learned
from jaxfit.chains.loop import STATS, Chain, Transition
from jaxfit.chains.options import Options
from jaxfit.chains.placement import Placement, Sink
from jaxfit.chains.window import Window
from jaxfit.core.target import Target
from jaxfit.kernels.base import Kernel, State
from jaxfit.kernels.inspection import inspect
from jaxfit.kernels.metric import Metric
from jaxfit.kernels.step_size import DualAveraging, starting_at
from jaxfit.modes.jumps import ModeJumps
from jaxfit.modes.leaps import Leaps
from jaxfit.posterior import Posterior

_BLOCK_SECONDS = 0.25  # How long a progress bar or Ctrl-C may have to wait...
_QUICK_ROWS = 10**6  # ...with up to this many rows of data, over all chains.
_FIRST_PACE, _COSTLY = 32, 10_000  # A costlier target's first block is one iteration.
_WINDOW_NUMBERS, _FEWEST_ROWS = 2**20, 8  # What a window keeps.
_COUNTED = [list(STATS).index(name) - len(STATS) for name in ("n_steps", "diverging")]


def _value_and_grad(target: Target, x: Any) -> Any:
    return target.value_and_grad(x)


@per_object
def _evaluator(target: Target) -> Rows:
    return Rows(_value_and_grad, target, width=target.dim, most=rows_per_call(target))


def _silent(iterations: int, divergences: int) -> None:
    pass


class Unreached(NamedTuple):
    """Mass that warm-up saw around one element's `value`, and that the chains did not visit."""

    parameter: str
    element: int
    value: float
    mass: float


@dataclass(frozen=True, eq=False, repr=False)
class Chains:
    """Chains that share a target, a kernel and a metric. Each has its own point and step size.

    Nothing changes it: its methods return new chains. The draws do not depend on where blocks
    end, so those can follow the clock.

    Attributes:
        posterior: In the coordinates that the chains start in.
        target: Its log-density in the coordinates that they are in now.
        state: With a leading axis of chains.
        leaps: For the coordinates along which warm-up has found hidden mass.
        thin: How many transitions make one kept draw.
        learned: Of each group, once the coordinates are fitted.
        misfit: The Fisher divergence from a standard normal that the last fit left.
        gradients: How many the transitions have used.
        restarts: How many times warm-up has moved a chain that was lost.
        report: Called after each block with its iterations and its divergences.
    """

    posterior: Posterior
    options: Options
    target: Target
    kernel: Kernel
    metric: Metric
    jumps: ModeJumps | None
    averaging: DualAveraging
    keys: np.ndarray
    state: State
    step_state: np.ndarray
    block_seconds: float
    pace: int  # The iterations that should fit in a block.
    leaps: Leaps | None = None
    unreached: tuple[Unreached, ...] = ()
    thin: int = 1
    learned: dict[str, Learned] | None = None
    misfit: float = np.inf
    gradients: int = 0
    restarts: int = 0
    report: Callable[[int, int], None] = _silent
    fingerprint: str = ""
    placement: Placement = dataclasses.field(default=None)  # type: ignore[assignment]

    @classmethod
    def create(
        cls,
        posterior: Posterior,
        options: Options,
        kernel: Kernel,
        metric: Metric,
        jumps: ModeJumps | None,
        seed: Any,
    ) -> Self:
        """Chains that have no starting points yet. Their loop compiles in the background."""
        target, zeros = posterior.target, np.zeros(options.chains)
        flat = np.zeros((options.chains, target.dim))
        return cls(
            posterior,
            options,
            target,
            kernel,
            metric,
            jumps,
            DualAveraging(adapting=False, target_accept=np.nan),
            keys=np.random.default_rng(seed).integers(2**32, size=(len(flat), 2), dtype=np.uint32),
            state=State(flat, zeros, flat, zeros.astype(int)),
            step_state=starting_at(zeros + 1),
            # However short a block is, each chain first does the work on the data alone.
            block_seconds=_BLOCK_SECONDS * max(1, len(flat) * target.cost / _QUICK_ROWS),
            pace=_FIRST_PACE if target.cost < _COSTLY else 1,
        )._compiled_for_kernel()

    def _compiled_for_kernel(self) -> Self:
        found, count = inspect(self.kernel, self.target.dim), len(self.keys)
        memory = tuple(np.stack([x] * count) for x in found.memory)
        state = self.state._replace(iteration=np.zeros(count, int), memory=memory)
        new = self.replace(state=state, fingerprint=found.fingerprint)
        table = self.leaps.nodes if self.leaps else self.jumps.mixture.root if self.jumps else ()
        needs_runtime = found.needs_runtime or np.size(table) >= LIBRARY_SUM
        placement = Placement(self.options.chain_method, *new._arguments(), needs_runtime)
        return new.replace(placement=placement)

    def _arguments(self) -> tuple[Target, Transition, Chain]:
        jumps = self.leaps or self.jumps
        shared = self.kernel, self.metric, self.averaging, jumps, Box(self.fingerprint)
        return self.target, Transition(*shared), Chain(self.keys, self.state, self.step_state)

    def replace(self, **changes: Any) -> Self:
        """The same chains with other attributes. A kernel of another structure is compiled."""
        if unknown := changes.keys() - vars(self).keys():
            raise ValueError(f"Chains have no attribute {unknown.pop()!r}.")
        new = object.__new__(type(self))  # Ten times as fast as `dataclasses.replace`.
        vars(new).update(vars(self), **changes)
        same = new.kernel is self.kernel or signature(new.kernel) == self.placement.kernel_signature
        if same and new.leaps is self.leaps:
            return new
        if self.state.iteration.any():  # The count of iterations starts again, so the keys change.
            keys = self.rng("keys").integers(2**32, size=self.keys.shape, dtype=np.uint32)
            new = new.replace(keys=keys).moved_to(new.state.position)
        return new._compiled_for_kernel()

    def rng(self, purpose: str) -> np.random.Generator:
        """Random numbers for the host, which follow from the seed and from how far the run is."""
        progress = self.state.iteration[0], self.restarts
        return np.random.default_rng([*self.keys[0], *progress, *purpose.encode()])

    @property
    def evaluator(self) -> Rows:
        """`evaluate`, for the target in any coordinates of the same structure."""
        return _evaluator(self.posterior.target)

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-density and its gradient at any number of points."""
        return self.evaluator(self.target, x)

    def moved_to(self, position: np.ndarray) -> Self:
        return self.replace(state=self.state.at(position, *self.evaluate(position)))

    @property
    def target_accept(self) -> float:
        """The one that `sample` was given, or else the kernel's. NaN if there is none."""
        return float(self.options.target_accept or self.kernel.target_accept or np.nan)

    @property
    def step_size(self) -> np.ndarray:
        """Each chain's averaged step size."""
        return self.averaging.averaged(self.step_state)

    def with_step_size(self, size: Any, max_step: float = np.inf) -> Self:
        """At this step size, from which any dual averaging starts afresh."""
        return self.replace(
            step_state=starting_at(np.broadcast_to(size, len(self.keys))),
            averaging=self.averaging._replace(max_step=float(max_step)),
        )

    def adapting(self, target_accept: float | None = None) -> Self:
        """With dual averaging of the step size in every transition from now on."""
        target_accept = float(target_accept or self.target_accept)
        averaging = self.averaging._replace(adapting=True, target_accept=target_accept)
        return self.replace(averaging=averaging) if self.kernel.target_accept else self

    def frozen(self) -> Self:
        """With each chain fixed at its averaged step size."""
        fixed = self.replace(averaging=self.averaging._replace(adapting=False))
        return fixed.with_step_size(self.step_size)

    def blocks(self, rows: int, thin: int, sink: Sink) -> Iterator[Self]:
        """Makes `rows * thin` transitions, and yields the chains after each block of them.

        Every `thin`th goes to `sink`, on the chain's own thread.
        """
        chains, done = self, 0
        while done < rows:
            length = min(rows - done, self.placement.longest, max(1, chains.pace // thin))
            chains, seconds = chains._block(done, length, thin, sink)
            chains = chains.replace(pace=max(1, int(length * thin / seconds * self.block_seconds)))
            done += length
            yield chains

    def _block(self, done: int, length: int, thin: int, sink: Sink) -> tuple[Self, float]:
        """Also returns the seconds that it took."""
        counts: list[Any] = []

        def receive(chains: slice, start: int, block: np.ndarray) -> None:
            sink(chains, done + start, block)
            counts.append(block[..., _COUNTED].sum((0, 1)))

        chain, seconds = self.placement(*self._arguments(), length, thin, receive)
        gradients, divergences = map(int, np.sum(counts, 0))
        self.report(length * thin, divergences)
        total = self.gradients + gradients
        return self.replace(state=chain.state, step_state=chain.step_size, gradients=total), seconds

    def _run(self, rows: int, thin: int, sink: Sink) -> Self:
        return functools.reduce(lambda _, latest: latest, self.blocks(rows, thin, sink), self)

    def skip(self, length: int) -> Self:
        """After `length` transitions, of which none is kept."""
        return self._run(length, 1, lambda *_: None)

    def window(self, length: int, discard: int = 0) -> tuple[Self, Window]:
        """After `length` transitions, with as many of them as a fixed amount of memory allows.

        Args:
            discard: A few more that come first. That saves the block which `skip` would take.
        """
        count, dim = self.state.position.shape
        thin = max(1, -(-length // max(_FEWEST_ROWS, _WINDOW_NUMBERS // (count * dim))))
        total, odd = divmod(discard + length, thin)
        rows = np.empty((count, total, dim + len(STATS)))

        def keep(chains: slice, start: int, block: np.ndarray) -> None:
            rows[chains, start : start + block.shape[1]] = block

        return self.skip(odd)._run(total, thin, keep), Window.of(rows[:, total - length // thin :])
