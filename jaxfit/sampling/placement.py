"""Where chains run: on threads, vectorised on each device, and over several processes."""

import functools
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxfit._engine.compiled import numbers_per_call, pack, resident, submit
from jaxfit._engine.lapack import in_small_batches
from jaxfit._engine.process import cores, pool
from jaxfit._engine.xla import as_one_kernel
from jaxfit.core.target import Target
from jaxfit.sampling.kernel import Kernel, Settings, State, Step, advance

METHODS = ("auto", "sequential", "vectorized", "parallel")
_FEW_CHAINS, _BUNDLE = 32, 16  # More chains than the first go to a thread in bundles of the second.

# Takes a slice of the chains, the index of their first new row, and those rows, with axes
# (chain, row, column).
Sink = Callable[[slice, int, np.ndarray], None]
Own = tuple[Any, Any]  # The chains' keys and states, with a row for each chain.


def _as_rows(state: State, xp: Any) -> Any:
    """One array, since each costs a call as much as a short block does."""
    position, logdensity, gradient, step, iteration = state
    return xp.concatenate([xp.stack([logdensity, iteration, *step], -1), position, gradient], -1)


def _from_rows(rows: Any) -> State:
    dim = (rows.shape[-1] - 7) // 2
    logdensity, iteration, size, average, count, error, goal = (rows[..., i] for i in range(7))
    step = Step(size, average, count.astype(int), error, goal)
    return State(rows[..., 7:-dim], logdensity, rows[..., -dim:], step, iteration.astype(int))


def _advance(target: Target, shared: Any, key: Array, row: Array, **static: Any) -> Any:
    state, block = advance(target, shared[0], shared[1], key, _from_rows(row), **static)
    return _as_rows(state, jnp), block


@functools.cache
def _in_turn(kernel: Kernel, rows: int) -> Callable[..., Any]:
    def run(target: Target, shared: tuple[Settings, Array], own: Own) -> Any:
        block = functools.partial(_advance, kernel=kernel, rows=rows)
        if len(own[0]) > 1:
            return jax.lax.map(lambda one: block(target, shared, *one), own)
        result = block(target, shared, *jax.tree.map(lambda x: x[0], own))
        return jax.tree.map(lambda x: x[None], result)

    return run


@functools.cache
def _together(kernel: Kernel, rows: int, devices: int) -> Callable[..., Any]:
    def run(target: Target, shared: tuple[Settings, Array], own: Own) -> Any:
        return jax.vmap(functools.partial(_advance, target, shared, kernel=kernel, rows=rows))(*own)

    if devices == 1:
        return run
    return jax.shard_map(
        in_small_batches(run),
        mesh=Mesh(jax.local_devices()[:devices], ["chain"]),
        in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec("chain")),
        out_specs=PartitionSpec("chain"),
        check_vma=False,
    )


def _take(own: Any, start: int, size: int) -> Any:
    """`size` chains. Spare places repeat the last chain, and are discarded."""
    rows = np.arange(start, start + size)
    return tuple(x.take(rows, 0, mode="clip") for x in own)


class _Local:
    """Runs a block of every chain in this process, `rows` rows in each call.

    On a CPU, threads call one compiled chain, so that no chain waits for another's trajectory.
    Elsewhere one call runs them all, under `vmap` on each device.

    Args:
        shared: Examples of the settings and the counts that `advance` takes.
    """

    longest = sys.maxsize  # The most rows in a block.

    def __init__(self, method: str, kernel: Kernel, target: Target, shared: Any, own: Own) -> None:
        count, devices = len(own[0]), jax.local_device_count()
        over_cores = method == "auto" or (method == "parallel" and devices == 1)
        if method == "sequential" or (over_cores and jax.default_backend() == "cpu"):
            self.size = 1 if count <= _FEW_CHAINS else _BUNDLE
            self.workers = 1 if method == "sequential" else min(cores(), count)
            self.name = "parallel" if self.workers > 1 else "sequential"
            rows = numbers_per_call(target) // target.dim
            self.rows = int(np.clip(rows, 4 * self.size, 2048)) // self.size
            start = functools.partial(submit, _in_turn(kernel, self.rows), wrap=as_one_kernel)
        else:
            devices = 1 if method == "vectorized" else min(devices, count)
            self.size, self.workers = -(-count // devices) * devices, 1
            self.name = "parallel" if devices > 1 else "vectorized"
            self.rows = int(np.clip(2**21 // (count * target.dim), 4, 256))
            start = functools.partial(submit, _together(kernel, self.rows, devices))
        self.compiled = start(target, shared, _take(own, 0, self.size), gradient_only=True)

    def __call__(
        self, target: Target, shared: Any, own: Own, sink: Sink
    ) -> tuple[np.ndarray, float]:
        """Returns the new states, and the seconds that the block took."""
        run, count, begin = self.compiled.result(), len(own[0]), time.perf_counter()
        packed, (settings, (length, thin)) = resident(target), shared
        parts = {row: min(self.rows, length - row) for row in range(0, length, self.rows)}
        given = {rows: pack((settings, np.array([rows, thin]))) for rows in set(parts.values())}

        def bundle(start: int) -> np.ndarray:
            (keys, state), used = _take(own, start, self.size), min(self.size, count - start)
            for row, rows in parts.items():
                out = run(packed, given[rows], [keys.ravel(), state.ravel()])
                state, block = map(np.asarray, out[:2])
                sink(slice(start, start + used), row, block[:used, :rows])
            return state[:used]

        states = pool(self.workers, "chains").map(bundle, range(0, count, self.size))
        return np.concatenate(list(states)), time.perf_counter() - begin


class _Hosts:
    """Deals the chains out to the processes of `jax.distributed`, and shares every block.

    Each process then holds all draws, and makes the same decisions in warm-up.
    """

    def __init__(self, method: str, kernel: Kernel, target: Target, shared: Any, own: Own) -> None:
        self.size = -(-len(own[0]) // jax.process_count())
        self.local = _Local(method, kernel, target, shared, _take(own, 0, self.size))
        self.name, self.compiled = self.local.name, self.local.compiled
        self.longest = self.local.rows  # What is gathered at once.
        self._require_agreement(target, shared, own)

    def _gather(self, values: Any) -> Any:
        from jax.experimental.multihost_utils import process_allgather

        try:
            return process_allgather(values, tiled=True)
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            raise RuntimeError(f"Another process was lost while sampling: {error}") from error

    def _require_agreement(self, *values: Any) -> None:
        digest = zlib.crc32(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(values)))
        if np.ptp(self._gather(np.array([digest], np.uint32))):
            raise RuntimeError(
                "The processes disagree. Each must call sample with the same posterior, seed and "
                "options, on the same kind of machine."
            )

    def __call__(
        self, target: Target, shared: Any, own: Own, sink: Sink
    ) -> tuple[np.ndarray, float]:
        self._require_agreement(target.bijector, shared, own)
        mine, length = _take(own, jax.process_index() * self.size, self.size), int(shared[1][0])
        blocks: dict[int, np.ndarray] = {}
        state, seconds = self.local(
            target, shared, mine, lambda chains, _, block: blocks.update({chains.start: block})
        )
        # Each shape compiles a gather of its own, so the lengths are rounded up.
        rows = range(4 ** (length.bit_length() // 2 + length.bit_length() % 2))
        block = np.concatenate([blocks[i] for i in sorted(blocks)]).take(rows, 1, mode="clip")
        state, block, seconds = self._gather((state, block, np.array([seconds])))
        sink(slice(None), 0, block[: len(own[0]), :length])
        return state[: len(own[0])], float(np.max(seconds))


class Placement:
    """The arrangement that `chain_method` asks for, with its compilation under way."""

    def __init__(
        self, method: str, kernel: Kernel, target: Target, shared: Any, keys: Any, state: State
    ) -> None:
        kind = _Hosts if jax.process_count() > 1 else _Local
        self._run = run = kind(method, kernel, target, shared, (keys, _as_rows(state, np)))
        self.name, self.longest, self.compiled = run.name, run.longest, run.compiled

    def __call__(
        self, target: Target, shared: Any, keys: Any, state: State, sink: Sink
    ) -> tuple[State, float]:
        rows, seconds = self._run(target, shared, (keys, _as_rows(state, np)), sink)
        return _from_rows(rows), seconds
