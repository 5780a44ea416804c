"""Every process-wide setting that importing jaxfit changes.

A setting that the user made in the environment wins. Nothing here starts a backend.
"""

import os

import jax

_LOOP_THRESHOLD = "xla_cpu_small_while_loop_byte_threshold"
_EXTRA_OPTIONS = "--xla_backend_extra_options="


def with_single_kernel_loops(flags: str) -> str:
    """`XLA_FLAGS` that let XLA's CPU backend compile a whole NUTS loop as one kernel.

    Above the threshold XLA dispatches each operation by itself, at several times the cost.
    """
    option = f"{_EXTRA_OPTIONS}{_LOOP_THRESHOLD}=1000000"
    if _LOOP_THRESHOLD in flags:
        return flags
    if _EXTRA_OPTIONS in flags:
        return flags.replace(_EXTRA_OPTIONS, f"{option},")
    return f"{flags} {option}".strip()


os.environ["XLA_FLAGS"] = with_single_kernel_loops(os.environ.get("XLA_FLAGS", ""))

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)
