"""One PyTensor operation on arrays: in NumPy, or in JAX."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.elemwise import Elemwise
from scipy.sparse import issparse

from jaxfit import densities
from jaxfit.bridges.pymc import special

# Where PyTensor's JAX form is missing, needs TensorFlow, or has a slow or undefined gradient.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "BetaInc": special.betainc,
    "Clip": special.clip,
    "Erfcinv": special.erfcinv,
    "Erfcx": special.erfcx,
    "Ive": special.ive,
    "Log1mexp": special.log1mexp,
    "Sigmoid": jax.nn.sigmoid,
    "Softplus": densities.softplus,
    "Cast": lambda x: x,  # Every result is cast.
}


def name_of(node: Any) -> str:
    """That of its operation's class. They differ between versions, so most are not imported."""
    if node is None:
        return ""
    return type(node.op.scalar_op if isinstance(node.op, Elemwise) else node.op).__name__


def is_traced(value: Any) -> bool:
    return isinstance(value, Array)


def jax_type(variable: Any) -> Any:
    """Every float has JAX's default precision, as the parameters do."""
    dtype = np.dtype(variable.dtype)
    return jax.dtypes.canonicalize_dtype(float if dtype.kind == "f" else dtype)


@functools.cache
def _dispatch() -> Any:
    """PyTensor's JAX backend, which sets JAX's precision when it is imported."""
    x64 = jax.config.jax_enable_x64
    module = importlib.import_module("pytensor.link.jax.dispatch")
    if jax.config.jax_enable_x64 != x64:
        jax.config.update("jax_enable_x64", x64)
    return module


def _jax_form(op: Any, node: Any) -> Callable[..., Any]:
    try:
        # The backend may rewrite an inner graph, which the user's model shares.
        return _dispatch().jax_funcify(op.clone() if hasattr(op, "fgraph") else op, node=node)
    except (AttributeError, ImportError) as error:  # It looks for SciPy's names in JAX.
        raise NotImplementedError(error) from error


def is_subgraph(op: Any) -> bool:
    """Whether it wraps a graph, and has no JAX form but that graph's."""
    if not isinstance(op, OpFromGraph):
        return False
    form = _dispatch().jax_funcify.dispatch
    return form(type(op)) is form(OpFromGraph)


def in_numpy(node: Any, args: Sequence[Any]) -> list[Any]:
    if name_of(node) == "AllocEmpty":  # Whatever was in memory would become data.
        return [np.zeros(tuple(args), node.op.dtype)]
    node = node.clone()  # Running it leaves things on it that cannot be pickled.
    cells = {x: [arg] for x, arg in zip(node.inputs, args, strict=True)}
    cells |= {x: [None] for x in node.outputs}
    ready = {x: [x not in node.outputs] for x in cells}
    node.op.make_thunk(node, cells, ready, [], impl="py")()
    return [cells[x][0] for x in node.outputs]


def _operand(value: Any) -> Any:
    """As the backend takes it: a sparse matrix in JAX's format, and an axis as a Python integer."""
    if issparse(value):
        return _dispatch().jax_typify(value)
    is_count = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu"
    return int(value) if is_count and not value.ndim else value


def _form(node: Any, args: Sequence[Any]) -> Any:
    op, name = node.op, name_of(node)
    match type(getattr(op, "core_op", op)).__name__:
        case "Elemwise":
            if (dtype := jax_type(node.outputs[0])).kind == "f":
                args = [x.astype(dtype) for x in args]  # JAX would keep to a float32 constant.
            return (_ELEMENTWISE.get(name) or _jax_form(op.scalar_op, node))(*args)
        case "PosDefMatrix":
            return jnp.isfinite(jnp.linalg.cholesky(args[0])).all((-2, -1))
        case "SplineWrapper" if len(op.spline.get_knots()) == len(
            op.spline.get_coeffs()
        ):  # Linear.
            return jnp.interp(args[0], op.spline.get_knots(), op.spline.get_coeffs(), 0.0, 0.0)
    if name == "Reshape":
        return args[0].reshape(tuple(args[1]))
    if name == "Split":
        return jnp.split(args[0], np.cumsum(args[-1])[:-1], int(getattr(op, "axis", args[1])))
    args = list(map(_operand, args))
    return _jax_form(op, node)(jnp.asarray(args[0]) if "Subtensor" in name else args[0], *args[1:])


def in_jax(node: Any, args: Sequence[Any]) -> list[Any]:
    """Operands that depend on no parameter stay in NumPy, as they may be shapes or masks."""
    outs = out if isinstance(out := _form(node, args), list | tuple) else [out]
    return [jnp.asarray(x).astype(jax_type(v)) for x, v in zip(outs, node.outputs, strict=True)]


def scan(op: Any, args: Sequence[Any], body: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """A PyTensor loop. Each recurrent result is a buffer that starts with its initial values."""
    info, args = op.info, list(args)
    if info.as_while or info.n_mit_mot:
        raise NotImplementedError("Only a loop of a fixed length, and no gradient of one.")
    steps = int(args[0])
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    buffers = [*op.outer_mitsot(args), *op.outer_sitsot(args)]
    starts = [jnp.asarray(x[: -min(lags)]) for x, lags in zip(buffers, taps, strict=True)]
    stacked = len(taps) + info.n_nit_sot

    def step(carry: Any, row: Any) -> Any:
        windows, states = carry
        past = [window[lag] for window, lags in zip(windows, taps, strict=True) for lag in lags]
        out = body([*row, *past, *states, *op.outer_non_seqs(args)])
        windows = [jnp.concatenate([w[1:], x[None]]) for w, x in zip(windows, out, strict=False)]
        return (windows, out[stacked:]), out[:stacked]

    rows = [x[:steps] for x in op.outer_seqs(args)]
    carry = starts, list(op.outer_untraced_sit_sot(args))
    (_, states), traces = jax.lax.scan(step, carry, rows, length=steps)
    filled = [jnp.concatenate(pair) for pair in zip(starts, traces, strict=False)]
    return [*filled, *traces[len(taps) :], *states]
