"""Every process-wide setting that jaxfit changes: on import, and in `enable_cache`.

A setting that the user made in the environment wins. Nothing here starts a backend.
"""

import contextlib
import os
import re
from typing import Any

import jax
import numpy as np

_LOOP_THRESHOLD = "xla_cpu_small_while_loop_byte_threshold"
_EXTRA_OPTIONS = "--xla_backend_extra_options="
CACHE_BYTES = 128 * 2**20  # For JAX's cache, and again for `executables`.

executables = ""  # The folder that `store` uses, if any.


def enable_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keeps compiled code on disk for later processes. Call it before the first fit.

    By default it goes to the user's own cache folder, and the least used goes once there is 256 MB.
    A cache that JAX has been given already stays as it is, and a folder that cannot be written to
    means no cache.
    """
    global executables
    from platformdirs import user_cache_dir

    if folder is None and jax.config.jax_compilation_cache_dir:
        return
    folder = os.fspath(folder or user_cache_dir("jaxfit"))
    with contextlib.suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        executables = os.path.abspath(os.path.join(folder, "jaxfit-executables"))


def float_limits() -> Any:
    """Of the floats that JAX computes in now. `jnp.finfo(float)` is always of 64 bits."""
    return np.finfo(jax.dtypes.canonicalize_dtype(float))


def with_single_kernel_loops(flags: str) -> str:
    """`XLA_FLAGS` that let XLA's CPU backend compile a whole NUTS loop as one kernel.

    Above the threshold XLA dispatches each operation by itself, at several times the cost.
    """
    option = f"{_LOOP_THRESHOLD}=1000000"
    names_a_file = flags.strip() and not flags.lstrip().startswith("--")
    if _LOOP_THRESHOLD in flags or names_a_file:
        return flags
    if _EXTRA_OPTIONS in flags:  # Its value may be quoted.
        return re.sub(f"{_EXTRA_OPTIONS}['\"]?", rf"\g<0>{option},", flags)
    return f"{flags} {_EXTRA_OPTIONS}{option}".strip()


os.environ["XLA_FLAGS"] = with_single_kernel_loops(os.environ.get("XLA_FLAGS", ""))

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
