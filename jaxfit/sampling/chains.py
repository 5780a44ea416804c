"""A set of chains, run in blocks: the host's side of warm-up and sampling."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxfit._engine.rows import Rows
from jaxfit.core.target import Target
from jaxfit.sampling.kernel import STATS, Kernel, Settings, State, Step
from jaxfit.sampling.placement import Placement, Sink

_BLOCK_SECONDS = 0.25  # How long a progress bar or Ctrl-C may have to wait...
_QUICK_ROWS = 10**6  # ...with up to this many rows of data, over all chains.
_WINDOW_ELEMENTS = 2**20  # How many numbers a warm-up window keeps.


class Window(NamedTuple):
    """Draws with axes (chain, draw, coordinate), and their statistics with axes (chain, draw)."""

    draws: np.ndarray
    stats: dict[str, np.ndarray]

    @classmethod
    def of(cls, rows: np.ndarray) -> "Window":
        stats = {name: rows[..., i] for i, name in enumerate(STATS, -len(STATS))}
        return cls(rows[..., : -len(STATS)], stats)


def subsample(draws: np.ndarray, total: int) -> np.ndarray:
    """About `total` of the draws, evenly spaced and ending with each chain's latest."""
    chains, length, _ = draws.shape
    count = min(length, max(4, total // chains))
    return draws[:, np.linspace(length - 1, 0, count).astype(int)[::-1]]


def _value_and_grad(target: Target, x: Any) -> Any:
    return target.value_and_grad(x)


class Chains:
    """Chains that share a target and settings. Each has its own position, key and step size.

    The draws do not depend on where blocks end, so those can follow the clock.

    Attributes:
        report: Called after each block with its iterations and its divergences.
        gradients: How many the trajectories have used.
        restarts: How many times warm-up has moved a chain that was lost.
        thin: How many transitions warm-up has chosen to make for each kept draw.
    """

    def __init__(
        self, target: Target, settings: Settings, keys: np.ndarray, method: str, max_depth: int
    ) -> None:
        self.target, self.settings, self.keys = target, settings, keys
        self.report: Callable[[int, int], None] = lambda iterations, divergences: None
        self.gradients, self.restarts, self.thin = 0, 0, 1
        self._pace = 32 if target.width < 10_000 else 1  # Iterations that should fit in a block.
        # However short a block is, each chain first does the work that depends on the data alone.
        self._seconds = _BLOCK_SECONDS * max(1, len(keys) * target.width / _QUICK_ROWS)
        zeros, flat = np.zeros(len(keys)), np.zeros((len(keys), target.dim))
        self.state = State(flat, zeros, flat, _restart(zeros + 1), zeros.astype(int))
        self.method = method
        self.placement = self.place(Kernel("nuts", max_depth))
        self.evaluate = Rows(_value_and_grad, target, width=target.dim, most=128)

    def _arguments(self, length: int, thin: int) -> tuple[Target, Any, Any, State]:
        return self.target, (self.settings, np.array([length, thin])), self.keys, self.state

    def place(self, kernel: Kernel) -> Placement:
        return Placement(self.method, kernel, *self._arguments(1, 1))

    def configure(self, **changes: Any) -> None:
        self.settings = self.settings._replace(**changes)

    def move(self, position: np.ndarray, logdensity: np.ndarray, gradient: np.ndarray) -> None:
        self.state = self.state._replace(
            position=position, logdensity=logdensity, gradient=gradient
        )

    @property
    def step_size(self) -> np.ndarray:
        """Each chain's averaged step size. Setting it starts the adaptation afresh."""
        log_cap = np.log(self.settings.max_step)
        return np.exp(np.minimum(self.state.step.log_step_size_avg, log_cap))

    @step_size.setter
    def step_size(self, size: Any) -> None:
        self.state = self.state._replace(step=_restart(np.broadcast_to(size, len(self.keys))))

    def run(self, rows: int, thin: int, sink: Sink) -> None:
        """Runs `rows * thin` iterations, and hands every `thin`th to `sink`, on its own thread."""
        done = 0
        while done < rows:
            length = min(rows - done, self.placement.longest, max(1, self._pace // thin))
            rate = length * thin / self._block(done, length, thin, sink)
            self._pace = max(1, int(rate * self._seconds))
            done += length

    def _block(self, done: int, length: int, thin: int, sink: Sink) -> float:
        """Returns the seconds that it took."""
        counts = []

        def receive(chains: slice, start: int, block: np.ndarray) -> None:
            sink(chains, done + start, block)
            stats = Window.of(block).stats
            counts.append((stats["n_steps"].sum(), stats["diverging"].sum()))

        self.state, seconds = self.placement(*self._arguments(length, thin), receive)
        gradients, divergences = np.sum(counts, 0)
        self.gradients += int(gradients)
        self.report(length * thin, int(divergences))
        return seconds

    def skip(self, length: int) -> None:
        """Runs `length` iterations and keeps none."""
        self.run(length, 1, lambda *_: None)

    def window(self, length: int) -> Window:
        """Runs `length` iterations and keeps as many as a fixed amount of memory allows."""
        count, dim = self.state.position.shape
        thin = -(-length // max(8, _WINDOW_ELEMENTS // (count * dim)))
        rows = np.empty((count, length // thin, dim + len(STATS)))

        def keep(chains: slice, start: int, block: np.ndarray) -> None:
            rows[chains, start : start + block.shape[1]] = block

        self.skip(length % thin)
        self.run(length // thin, thin, keep)
        return Window.of(rows)


def _restart(size: np.ndarray) -> Step:
    """BlackJAX's initial state, built on the host so that it compiles nothing."""
    log_size = np.log(size)
    count, error = np.ones(len(size), int), np.zeros(len(size))
    return Step(log_size, log_size, count, error, log_size + np.log(10))
