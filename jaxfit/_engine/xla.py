"""What it takes to have XLA's CPU backend compile a NUTS loop quickly, and as one kernel."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

# The last JAX for Python 3.11 needs more help than later ones.
OLD_JAX = jax.__version_info__ < (0, 11)
_MAX_COST = 2000  # Beyond it, dispatch costs little beside the arithmetic.
LIBRARY_SUM = 4096  # A sum of this many numbers goes to a library, which one kernel cannot call.
_NEEDS_RUNTIME = re.compile("custom_call|sort|top_k|fft|convolution|cholesky|triangular_solve")

# For programs that run a few times.
QUICK_COMPILE = {"xla_backend_optimization_level": 0}


def compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    # These compile faster and run no slower.
    options: dict[str, Any]
    options = {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 1}
    if jax.config.read("jax_enable_x64"):
        # A sum in stages takes a pass over memory for each, and 64 bits do not need its accuracy.
        options["xla_disable_hlo_passes"] = "tree_reduction_rewriter"
    if OLD_JAX:
        # Otherwise no loop with a scatter, such as the gradient of `effect[group]`, is one kernel.
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def needs_runtime(jitted: Any, *args: Any) -> bool:
    """Whether `as_one_kernel` must be kept from a loop that calls this function."""
    return OLD_JAX and bool(_NEEDS_RUNTIME.search(jitted.lower(*args).as_text()))


def _fits_one_kernel(target: Any) -> bool:
    """Whether a loop over this target's gradient both needs `as_one_kernel` and allows it."""
    if not OLD_JAX or jax.default_backend() != "cpu" or target.cost > _MAX_COST:
        return False
    return not needs_runtime(type(target).value_and_grad, target, np.zeros(target.dim))


def as_one_kernel(fn: Callable[..., Any], target: Any) -> Callable[..., Any]:
    """Marks `fn`, a loop over the gradient of `target`, as XLA marks a small loop.

    The flag that importing jaxfit sets does the same, but only if no backend has started by then,
    and importing BlackJAX starts one. `fn` is a whole program that returns a tuple.
    """
    if not _fits_one_kernel(target):
        return fn

    @jax.jit
    def touching(*args: Any) -> tuple[Any, ...]:
        # XLA aborts on a marked call with a dead operand, so each leaves a trace in the result.
        return *fn(*args), jnp.concatenate([x[:1].astype(float) for x in jax.tree.leaves(args)])

    def marked(*args: Any) -> tuple[Any, ...]:
        *results, trace = touching(*args)
        return *results, set_xla_metadata(trace, xla_cpu_small_call="true", inlineable="false")

    return marked
