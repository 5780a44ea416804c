"""A user's functions as they are now, whatever happens later to the globals that they read.

Compiled code is cached by the identity of a `Model`. So each `Posterior` traces the functions
afresh, and takes a `Model` that replays those traces. Equal traces get the same `Model`.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from jaxfit._engine.jaxpr import bodies, equations
from jaxfit._engine.lapack import in_small_batches
from jaxfit._engine.pytree import Box
from jaxfit.core.model import Model

# JAX keeps the traces of jitted functions and of loop bodies. A new value of this misses them all,
# and the executables of any eager operations too, so it is used only where it is needed.
_OCCASION = jax.make_user_context()


def _trace(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, Any]:
    call = in_small_batches(lambda box: fn(*box.content))
    return jax.make_jaxpr(call, return_shape=True)(Box(args))


def _may_be_stale(eqn: Any) -> bool:
    """Whether it may hold a trace of the user's code that JAX had kept."""
    if eqn.primitive.name == "jit":
        source = eqn.params["jaxpr"].jaxpr.debug_info.func_filename
        return not Path(source or "").is_relative_to(Path(jax.__file__).parent)
    return eqn.primitive.name in {"scan", "while", "cond", "checkpoint", "remat2"}


def _seal(program: Any, digest: Any) -> None:
    """Copies the arrays that a jaxpr closes over, and hashes the numbers that its text omits."""
    constants = getattr(program, "consts", [])
    for i, constant in enumerate(constants):
        if jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
            constant = jax.random.key_data(constant)
        elif not isinstance(constant, jax.Array):
            constants[i] = np.array(constant)
        digest.update(np.asarray(constant).tobytes())
    for eqn in program.eqns:
        for atom in eqn.invars:
            if isinstance(atom, Literal):
                digest.update(np.asarray(atom.val).tobytes())
        for body in bodies(eqn.params):
            _seal(body, digest)


class Trace:
    """`fn`, as it is now, for arguments like `args`. Traces that compute the same are equal."""

    def __init__(self, fn: Callable[..., Any], *args: Any) -> None:
        self.fn, self.x64 = fn, jax.config.jax_enable_x64
        self.program, self.result = _trace(fn, args)
        if any(map(_may_be_stale, equations(self.program))):
            with _OCCASION(object()):
                self.program, self.result = _trace(fn, args)
        text = str(self.program)
        digest = hashlib.sha256(f"{self.x64} {self.result} {text}".encode())
        _seal(self.program, digest)
        if "custom_jvp" in text or "custom_vjp" in text:
            self._seal_derivative(args, digest)
        self.digest = digest.digest()

    def _seal_derivative(self, args: tuple[Any, ...], digest: Any) -> None:
        """JAX traces a custom rule only once it is needed."""

        def gradient(box: Box) -> Any:
            first, *rest = box.content
            result, pull_back = jax.vjp(lambda first: self(first, *rest), first)
            return pull_back(result)

        with contextlib.suppress(TypeError, ValueError, NotImplementedError):  # It may have none.
            program = jax.make_jaxpr(gradient)(Box(args))
            digest.update(str(program).encode())
            _seal(program, digest)

    def __call__(self, *args: Any) -> Any:
        if jax.config.jax_enable_x64 != self.x64:  # A trace holds for one precision.
            return self.fn(*args)
        out = jaxpr_as_fun(self.program)(*jax.tree.leaves(Box(args)))
        return jax.tree.unflatten(jax.tree.structure(self.result), out)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self.digest == other.digest

    def __reduce__(self) -> tuple[Any, ...]:
        """A jaxpr cannot be pickled, so another process gets the function."""
        return functools.partial, (self.fn,)


@functools.lru_cache(maxsize=256)
def snapshot(model: Model, bijector: Trace | None, **functions: Trace) -> Model:
    """`model` with traces for its functions. A user's bijector is part of its identity too."""
    fields: dict[str, Any] = vars(model) | functions
    return Model(**fields) if functions or bijector else model
