"""Where chains run: one at a time on threads, or vectorised on each device."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from jaxfit._compiled import leaves_of, pool, submit
from jaxfit._xla import as_one_kernel, fits_one_kernel
from jaxfit.sampling.kernel import Settings, State, advance
from jaxfit.target import Target

METHODS = ("auto", "sequential", "vectorized", "parallel")

# Takes a slice of the chains and their block, with axes (chain, row, column).
Sink = Callable[[slice, np.ndarray], None]


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _one_chain(rows: int, max_depth: int) -> Callable[..., Any]:
    def run(target: Target, settings: Settings, counts: Array, key: Array, state: State) -> Any:
        block: Callable[..., Any] = functools.partial(advance, rows=rows, max_depth=max_depth)
        if fits_one_kernel(target):
            block = as_one_kernel(block)
        return block(target, settings, counts, key, state)

    return run


@functools.cache
def _all_chains(rows: int, max_depth: int, devices: int) -> Callable[..., Any]:
    block = functools.partial(advance, rows=rows, max_depth=max_depth)
    vectorized = jax.vmap(block, in_axes=(None, None, None, 0, 0))
    if devices == 1:
        return vectorized
    shared, split = PartitionSpec(), PartitionSpec("chain")
    return jax.shard_map(
        vectorized,
        mesh=Mesh(jax.local_devices()[:devices], ["chain"]),
        in_specs=(shared, shared, shared, split, split),
        out_specs=split,
        check_vma=False,
    )


class Threads:
    """Calls one compiled chain from a pool of threads, so that no chain waits for another.

    Args:
        shared: Examples of the arguments of `advance` that all chains share.
    """

    def __init__(self, workers: int, max_depth: int, shared: Any, keys: Any, state: State) -> None:
        self.name = "parallel" if workers > 1 else "sequential"
        self.workers = workers
        self.rows = int(np.clip(2**17 // state.position.shape[1], 4, 4096))
        first = jax.tree.map(lambda x: x[0], (keys, state))
        self.compiled = submit(_one_chain(self.rows, max_depth), *shared, *first)

    def __call__(self, shared: Any, keys: Any, state: State, sink: Sink) -> State:
        run, constants = self.compiled.result(), leaves_of(shared[0]) + jax.tree.leaves(shared[1:])
        leaves, structure = jax.tree.flatten(state)

        def chain(i: int) -> list[np.ndarray]:
            new, block = run(*constants, keys[i], *(leaf[i, ...] for leaf in leaves))
            sink(slice(i, i + 1), np.asarray(block)[None])
            return [np.asarray(leaf) for leaf in jax.tree.leaves(new)]

        results = pool(self.workers, "chains").map(chain, range(len(keys)))
        return jax.tree.unflatten(structure, map(np.array, zip(*results, strict=True)))


class Devices:
    """Vectorises the chains on each device. Spare places repeat a chain, and are discarded."""

    def __init__(self, devices: int, max_depth: int, shared: Any, keys: Any, state: State) -> None:
        self.name = "parallel" if devices > 1 else "vectorized"
        self.places = np.resize(np.arange(len(keys)), -(-len(keys) // devices) * devices)
        self.rows = int(np.clip(2**23 // state.position.size, 4, 256))
        self.compiled = submit(
            _all_chains(self.rows, max_depth, devices), *shared, *self._pad(keys, state)
        )

    def _pad(self, keys: Any, state: State) -> Any:
        return jax.tree.map(lambda x: x[self.places], (keys, state))

    def __call__(self, shared: Any, keys: Any, state: State, sink: Sink) -> State:
        out = self.compiled.result()(*jax.tree.leaves((shared, self._pad(keys, state))))
        state, block = jax.tree.map(lambda x: np.asarray(x)[: len(keys)], out)
        sink(slice(None), block)
        return state


def place(method: str, max_depth: int, shared: Any, keys: Any, state: State) -> Threads | Devices:
    """The arrangement that `chain_method` asks for."""
    on_cpu, devices = jax.default_backend() == "cpu", jax.local_device_count()
    if method == "sequential":
        return Threads(1, max_depth, shared, keys, state)
    if on_cpu and (method == "auto" or (method == "parallel" and devices == 1)):
        return Threads(min(cores(), len(keys)), max_depth, shared, keys, state)
    used = 1 if method == "vectorized" else min(devices, len(keys))
    return Devices(used, max_depth, shared, keys, state)
