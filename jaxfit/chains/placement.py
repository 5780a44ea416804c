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
from jax.sharding import Mesh, PartitionSpec

from jaxfit._engine.compiled import numbers_per_call, pack, resident, signature, submit, unwrapped
from jaxfit._engine.lapack import in_small_batches
from jaxfit._engine.process import cores, share
from jaxfit._engine.xla import as_one_kernel
from jaxfit.chains.loop import Chain, Transition, advance
from jaxfit.core.target import Target
from jaxfit.kernels.base import State
from jaxfit.kernels.step_size import FIELDS

METHODS = ("auto", "sequential", "vectorized", "parallel")
_FEW_CHAINS, _BUNDLE = 32, 16  # More chains than the first go to a thread in bundles of the second.

# Takes a slice of the chains, the index of their first new row, and those rows, with axes
# (chain, row, column).
Sink = Callable[[slice, int, np.ndarray], None]
# The chains' keys, their states as one matrix, and the leaves of their kernel's memory. Each array
# costs a call as much as a short block does.
Own = list[Any]
Shared = tuple[Transition, Any]  # With the counts that `advance` takes.


def _as_rows(chain: Chain, xp: Any) -> Own:
    key, state, step_size = chain
    scalars = xp.stack([state.logdensity, state.iteration], -1)
    columns = scalars, step_size, state.position, state.gradient
    return [key, xp.concatenate(columns, -1), *state.memory]


def _from_rows(key: Any, rows: Any, *memory: Any) -> Chain:
    first = 2 + len(FIELDS)
    dim = (rows.shape[-1] - first) // 2
    position, gradient = rows[..., first:-dim], rows[..., -dim:]
    state = State(position, rows[..., 0], gradient, rows[..., 1].astype(int), memory)
    return Chain(key, state, rows[..., 2:first])


def _advance(target: Target, shared: Shared, own: Own, *, rows: int) -> Any:
    chain, block = advance(target, *shared, _from_rows(*own), rows=rows)
    return block, *_as_rows(chain, jnp)[1:]


@functools.cache
def _in_turn(rows: int) -> Callable[..., Any]:
    def run(target: Target, shared: Shared, own: Own) -> Any:
        block = functools.partial(_advance, target, shared, rows=rows)
        if len(own[0]) > 1:
            return jax.lax.map(block, own)
        return jax.tree.map(lambda x: x[None], block(jax.tree.map(lambda x: x[0], own)))

    return run


@functools.cache
def _together(rows: int, devices: int) -> Callable[..., Any]:
    def run(target: Target, shared: Shared, own: Own) -> Any:
        return jax.vmap(functools.partial(_advance, target, shared, rows=rows))(own)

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
    return [x.take(rows, 0, mode="clip") for x in own]


class _Local:
    """Runs a block of every chain in this process, `rows` rows in each call.

    On a CPU, threads call one compiled chain, so that no chain waits for another's trajectory.
    Elsewhere one call runs them all, under `vmap` on each device.

    Args:
        wrap: Marks the loop on a CPU, as `submit` takes it.
    """

    longest = sys.maxsize  # The most rows in a block.

    def __init__(self, method: str, target: Target, shared: Shared, own: Own, wrap: Any) -> None:
        count, devices = len(own[0]), jax.local_device_count()
        over_cores = method == "auto" or (method == "parallel" and devices == 1)
        if method == "sequential" or (over_cores and jax.default_backend() == "cpu"):
            self.size = 1 if count <= _FEW_CHAINS else _BUNDLE
            self.workers = 1 if method == "sequential" else min(cores(), count)
            self.name = "parallel" if self.workers > 1 else "sequential"
            rows = numbers_per_call(target) // target.dim
            self.rows = int(np.clip(rows, 4 * self.size, 2048)) // self.size
            start = functools.partial(submit, _in_turn(self.rows), wrap=wrap)
        else:
            devices = 1 if method == "vectorized" else min(devices, count)
            self.size, self.workers = -(-count // devices) * devices, 1
            self.name = "parallel" if devices > 1 else "vectorized"
            self.rows = int(np.clip(2**21 // (count * target.dim), 4, 256))
            start = functools.partial(submit, _together(self.rows, devices))
        self.compiled = start(target, shared, _take(own, 0, self.size), gradient_only=True)

    def __call__(self, target: Target, shared: Shared, own: Own, sink: Sink) -> tuple[Any, float]:
        """Returns the new states and memory, and the seconds that the block took."""
        run, count, begin = self.compiled.result(), len(own[0]), time.perf_counter()
        packed, (transition, (length, thin)) = resident(target), shared
        parts = {row: min(self.rows, length - row) for row in range(0, length, self.rows)}
        given = {rows: pack((transition, np.array([rows, thin]))) for rows in set(parts.values())}

        def bundle(start: int) -> Any:
            (keys, *state), used = _take(own, start, self.size), min(self.size, count - start)
            for row, rows in parts.items():
                out = run(packed, given[rows], pack([keys, *state]))
                block, *state = map(np.asarray, out[: len(own)])
                sink(slice(start, start + used), row, block[:used, :rows])
            return [x[:used] for x in state]

        states = share(bundle, range(0, count, self.size), self.workers, "chains")
        return [*map(np.concatenate, zip(*states, strict=True))], time.perf_counter() - begin


class _Hosts:
    """Deals the chains out to the processes of `jax.distributed`, and shares every block.

    Each process then holds all draws, and makes the same decisions in warm-up.
    """

    def __init__(self, method: str, target: Target, shared: Shared, own: Own, wrap: Any) -> None:
        self.size = -(-len(own[0]) // jax.process_count())
        self.local = _Local(method, target, shared, _take(own, 0, self.size), wrap)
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

    def __call__(self, target: Target, shared: Shared, own: Own, sink: Sink) -> tuple[Any, float]:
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
        return _take(state, 0, len(own[0])), float(np.max(seconds))


class Placement:
    """The arrangement that `chain_method` asks for, with its compilation under way.

    Args:
        needs_runtime: Whether the kernel calls a library, so that its loop cannot be fused.
    """

    def __init__(
        self, method: str, target: Target, transition: Transition, chain: Chain, needs_runtime: bool
    ) -> None:
        self.kernel_signature = signature(transition.kernel)
        kind = _Hosts if jax.process_count() > 1 else _Local
        shared, wrap = (transition, np.ones(2, int)), unwrapped if needs_runtime else as_one_kernel
        self._run = run = kind(method, target, shared, _as_rows(chain, np), wrap)
        self.name, self.longest, self.compiled = run.name, run.longest, run.compiled

    def __call__(
        self, target: Target, transition: Transition, chain: Chain, rows: int, thin: int, sink: Sink
    ) -> tuple[Chain, float]:
        """Runs a block of `rows * thin` transitions. Also returns the seconds that it took."""
        shared = transition, np.array([rows, thin])
        state, seconds = self._run(target, shared, _as_rows(chain, np), sink)
        return _from_rows(chain.key, *state), seconds
