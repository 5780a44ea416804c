"""What all fits in a process share: its threads, BLAS's threads, and JAX's backend."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from jax._src.xla_bridge import backends_are_initialized
from threadpoolctl import ThreadpoolController

# Held around `warnings.catch_warnings`, which is not safe on threads, and around our own warnings.
WARNINGS = threading.RLock()

T = TypeVar("T")
_forked = False


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Pool(ThreadPoolExecutor):
    """Runs each job in its caller's precision, which `jax.enable_x64` sets for one thread only."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        x64 = jax.config.jax_enable_x64

        def job() -> Any:
            with jax.enable_x64(x64):
                return fn(*args, **kwargs)

        return super().submit(job)


@functools.cache
def pool(workers: int, purpose: str) -> ThreadPoolExecutor:
    """Threads that live as long as the process."""
    return _Pool(workers, thread_name_prefix=f"jaxfit-{purpose}")


def share(fn: Callable[[Any], T], items: Sequence[Any], workers: int, purpose: str) -> list[T]:
    """`map` on several threads. The caller is one of them, which saves waking one and waiting."""
    results, waiting = {}, iter(list(enumerate(items)))

    def work() -> None:
        try:
            while (job := next(waiting, None)) is not None:
                results[job[0]] = fn(job[1])
        finally:
            list(waiting)  # After an error or Ctrl-C, no thread starts another item.

    helpers = [pool(workers - 1, purpose).submit(work) for _ in range(workers - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return [results[index] for index in range(len(items))]


def _after_fork() -> None:
    global _forked
    _forked = _started_at_fork
    pool.cache_clear()  # A child inherits no threads.


def _before_fork() -> None:
    global _started_at_fork
    _started_at_fork = backends_are_initialized()


_started_at_fork = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def require_unforked() -> None:
    """JAX would wait for ever on threads that only the parent has."""
    if _forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start "
            'workers with multiprocessing.get_context("spawn"), or use threads.'
        )


@functools.cache
def _libraries(scipy_is_loaded: bool) -> ThreadpoolController:
    """Finding them is slow. JAX loads SciPy's BLAS when it first compiles linear algebra."""
    return ThreadpoolController()


class _SerialBlas:
    """Keeps BLAS to one thread from the start of the first fit to the end of the last.

    Idle BLAS threads spin, and would take the cores from the chains.
    """

    def __init__(self) -> None:
        self.lock, self.fits, self.limits = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            blas = _libraries("scipy.linalg" in sys.modules).select(user_api="blas")
            if any(library.num_threads != 1 for library in blas.lib_controllers):
                self.limits.enter_context(blas.limit(limits=1))
                # threadpoolctl 3.8 would ignore a fit that ends last on another thread.
                for library in blas.lib_controllers:
                    getattr(library, "clear_controlling_thread", lambda: None)()
            self.fits += 1
        try:
            yield
        finally:
            with self.lock:
                self.fits -= 1
                if not self.fits:
                    self.limits.close()


serial_blas = _SerialBlas()
