"""Compiled functions, kept for the shapes they were compiled for."""

import functools
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxfit._engine import store
from jaxfit._engine.lapack import in_small_batches, may_deadlock
from jaxfit._engine.process import pool, require_unforked
from jaxfit._engine.pytree import Box
from jaxfit._engine.xla import compiler_options

T = TypeVar("T")
_SMALL = 4096


def signature(tree: Any) -> Hashable:
    """A pytree's structure, shapes and types. Compiled code takes any pytree that has the same."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(x), np.result_type(x).char) for x in leaves)


class _Signature:
    """Arguments that are equal when their signatures are, and JAX's precision."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.args, self.key = args, (signature(args), jax.config.jax_enable_x64)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self.key == other.key


def per_signature(fn: Callable[..., T]) -> Callable[..., T]:
    """Caches a function whose result depends only on its arguments' structure and shapes."""

    @functools.lru_cache(maxsize=256)
    def cached(signature: _Signature) -> T:
        return fn(*vars(signature).pop("args"))  # The cache must not keep the data alive.

    return functools.wraps(fn)(lambda *args: cached(_Signature(args)))


def per_object(fn: Callable[[Any], T]) -> Callable[[Any], T]:
    """Caches a function for as long as its one argument lives. No signature has to be found."""
    cache: WeakKeyDictionary[Any, dict[bool, T]] = WeakKeyDictionary()

    @functools.wraps(fn)
    def cached(argument: Any) -> T:
        results, x64 = cache.setdefault(argument, {}), jax.config.jax_enable_x64
        return results[x64] if x64 in results else results.setdefault(x64, fn(argument))

    return cached


def _joined(leaves: list[np.ndarray]) -> list[list[int]]:
    """Which leaves share each buffer: the small ones of one type. A large one has its own."""
    buffers: dict[Any, list[int]] = {}
    for i, leaf in enumerate(leaves):
        buffers.setdefault(leaf.dtype.kind if leaf.size <= _SMALL else i, []).append(i)
    return list(buffers.values())


def pack(tree: Any) -> list[np.ndarray]:
    """A pytree as a few vectors. Passing an array costs a call as much as ten gradients do."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    return [np.concatenate([leaves[i] for i in each], axis=None) for each in _joined(leaves)]


def _unpack(example: Any, buffers: list[jax.Array]) -> Any:
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, example))
    parts = {}
    for buffer, each in zip(buffers, _joined(leaves), strict=True):
        start = 0
        for i in each:
            part = jax.lax.slice(buffer, [start], [start := start + leaves[i].size])
            parts[i] = jax.lax.reshape(part, leaves[i].shape)
    return jax.tree.unflatten(structure, [parts[i] for i in range(len(leaves))])


def resident(target: Any) -> list[Any]:
    """A target, packed and on the device, for the many calls that warm-up makes with it."""
    return _resident(target, jax.config.jax_enable_x64)


@functools.lru_cache(maxsize=2)
def _resident(target: Any, x64: bool) -> list[Any]:
    on_cpu = jax.default_backend() == "cpu"
    return [x if on_cpu and x.size <= _SMALL else jax.device_put(x) for x in pack(target)]


def unwrapped(fn: Callable[..., Any], target: Any) -> Callable[..., Any]:
    return fn


def _on_packed(fn: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    return lambda *packed: fn(*map(_unpack, args, packed))


def _gradient_text(target: Any) -> str | None:
    """The program of a target's gradient, if its text says all that it does."""
    args = target, np.zeros(target.dim)
    packed = [pack(arg) for arg in args]
    gradient = jax.jit(_on_packed(type(target).value_and_grad, args), keep_unused=True)
    text = gradient.lower(*packed).as_text()
    # A callback is only named, and so is a constant that JAX passes as an argument.
    inputs = text.partition("@main(")[2].partition("\n")[0].count("%arg")
    return text if inputs == sum(map(len, packed)) and "callback" not in text else None


@per_signature
def _submit(job: Box, *args: Any) -> Future[Any]:
    fn, wrap, gradient_only = job.content

    def foreign_text() -> str | None:
        """The gradient's text stands for a user's model, but not for a user's kernel."""
        only_the_model = not store.has_foreign_structure(jax.tree.structure(args[1:]))
        return _gradient_text(args[0]) if gradient_only and only_the_model else None

    path = store.locate((job.content, _Signature(args).key), foreign_text)
    if path and (stored := store.load(path)):
        return pool(2, "compile").submit(lambda: stored)

    def trace(on_packed: Callable[..., Any]) -> Any:
        run = wrap(on_packed, args[0])
        return jax.jit(store.afresh(run) if path else run).trace(*map(pack, args))

    if may_deadlock((traced := trace(_on_packed(fn, args))).jaxpr):
        traced = trace(in_small_batches(_on_packed(fn, args)))
    lowered, options = traced.lower(), compiler_options()

    def compile() -> Any:
        compiled = lowered.compile(options)
        if path:
            store.save(path, compiled)
        return compiled

    return pool(2, "compile").submit(compile)


def submit(
    fn: Callable[..., Any],
    *args: Any,
    wrap: Callable[..., Any] = unwrapped,
    gradient_only: bool = False,
) -> Future[Any]:
    """Traces `fn` for arguments like `args`, once, and compiles it in the background.

    The compiled function takes each argument as `pack` gives it. The first is a target.

    Args:
        wrap: Takes that function and the target, and returns the one to compile.
        gradient_only: Whether `fn` calls nothing of the target but `value_and_grad`.
    """
    require_unforked()
    return _submit(Box((fn, wrap, gradient_only)), *args)


@per_signature
def _jitted(fn: Box, target: Any) -> Callable[..., Any]:
    like = jax.tree.map(lambda x: np.broadcast_to(np.result_type(x).type(), np.shape(x)), target)
    return jax.jit(lambda packed, x: fn.content(_unpack(like, packed), x.astype(float)))


@functools.lru_cache(maxsize=8)
def _bound(fn: Callable[..., Any], target: Any) -> Callable[..., Any]:
    return functools.partial(_jitted(Box(fn), target), pack(target))


def call(fn: Callable[..., T], target: Any, x: Any) -> T:
    """`jax.jit(fn)(target, x)`, without the cost of passing the target's many arrays."""
    require_unforked()
    return _bound(fn, target)(x if isinstance(x, jax.Array | np.ndarray) else jnp.asarray(x, float))


def numbers_per_call(target: Any) -> int:
    """What a call should return on a CPU: few enough to stay in the cache.

    But each call first does the work that depends on the data alone, which must be worth it.
    """
    return max(2**17, 4 * target.cost)
