"""What must be known of a user's kernel before it is compiled, found by tracing it once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.store import has_foreign_structure
from jaxfit._engine.xla import needs_runtime
from jaxfit.core.snapshot import Trace
from jaxfit.kernels.base import Density, Info, Kernel, State
from jaxfit.kernels.metric import Metric


class Inspection(NamedTuple):
    """The defaults are those of the built-in kernels, which are not traced for this.

    Attributes:
        fingerprint: Changes whenever a user's kernel computes something else, as after an edit to
            a global that it reads. Compiled code is kept under it.
        memory: Zeros like the leaves of one chain's.
        needs_runtime: Whether it calls a library, such as LAPACK.
    """

    fingerprint: str = ""
    memory: tuple[np.ndarray, ...] = ()
    needs_runtime: bool = False


def _first_transition(kernel: Kernel, words: Array, x: Array) -> tuple[Any, State, Info]:
    key, name = kernel.make_key(words), type(kernel).__name__
    normal = Density(lambda x: (-jnp.sum(x**2) / 2, -x), Metric.identity(len(x)))
    start = State(x, *normal.value_and_grad(x), jnp.zeros((), int))
    start = start._replace(memory=jax.tree.map(jnp.asarray, kernel.init(key, start, normal)))
    match kernel.step(key, start, normal, jnp.ones(())):
        case State() as end, Info() as info:
            pass
        case _:
            raise ValueError(f"{name}.step must return a State and an Info.")
    before, after = (jax.tree.map(jnp.shape, state) for state in (start, end))
    if before != after:
        raise ValueError(f"{name}.step must keep the state's shapes {before}, not give {after}.")
    if any(jnp.ndim(value) for value in jax.tree.leaves(info)):
        raise ValueError(f"{name}.step must report scalars in its Info.")
    return start.memory, end, info


def inspect(kernel: Kernel, dim: int) -> Inspection:
    if not has_foreign_structure(jax.tree.structure(kernel)):
        return Inspection()
    args = kernel, np.zeros(2, np.uint32), np.zeros(dim)
    trace = Trace(_first_transition, *args)
    memory, _, info = trace.result
    name = kernel.describe()["kernel"]
    if info.acceptance_rate is None and kernel.target_accept is not None:
        raise ValueError(
            f"{name} reports no acceptance_rate, so its step size cannot be tuned. Give "
            "from_blackjax a step_size, or a kernel of your own target_accept = None."
        )
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(memory)):
        raise ValueError(f"The memory of {name} cannot hold a key. Keep its jax.random.key_data.")
    zeros = tuple(np.zeros(x.shape, x.dtype) for x in jax.tree.leaves(memory))
    return Inspection(trace.digest.hex(), zeros, needs_runtime(jax.jit(trace), *args))
