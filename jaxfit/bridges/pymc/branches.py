"""A switch whose gradient is that of the branch taken, even where the other is infinite.

JAX multiplies the other branch's derivative by zero, which then gives NaN. A censored or truncated
density has such branches. So each is computed again, from operands whose gradient is masked.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.tensor.elemwise import Elemwise

from jaxfit.bridges.pymc.operations import in_jax, is_traced, name_of

if TYPE_CHECKING:
    from jaxfit.bridges.pymc.evaluation import Evaluation

_MOST_NESTED = 4  # Each level of switches may double the work of tracing.


def only_where(used: Any, value: Any) -> Any:
    """The value, with no gradient from its other elements."""
    return jnp.where(used, value, jax.lax.stop_gradient(value)) if is_traced(value) else value


def taken(known: "Evaluation", switch: Any) -> Any:
    """The branch that all elements take whatever the parameters are, if there is one."""
    condition, first, second = switch.inputs
    if is_traced(mask := known[condition]):
        return None
    return first if np.all(mask) else None if np.any(mask) else second


def _is_elementwise(node: Any) -> bool:
    return node is not None and isinstance(node.op, Elemwise) and len(node.outputs) == 1


def _end_alike(known: "Evaluation", first: Any, second: Any) -> bool:
    """Whether both are one function of one array each, as a Bernoulli's log-probabilities are."""
    unary = all(_is_elementwise(x.owner) and len(x.owner.inputs) == 1 for x in (first, second))
    alike = unary and first.owner.op == second.owner.op and is_traced(known[first])
    return alike and np.shape(known[first]) == np.shape(known[second])


def select(known: "Evaluation", operands: Any, used: Any = True, depth: int = 0) -> jax.Array:
    """The switch with these operands, of which the switches around it take the `used` elements."""
    condition, first, second = operands
    if _end_alike(known, first, second):  # Then that function is computed once.
        inner = condition, *first.owner.inputs, *second.owner.inputs
        return in_jax(first.owner, [select(known, inner, used, depth)])[0]
    mask = known[condition].astype(bool)
    rejects = any(known.range(x).high == -np.inf for x in (first, second))
    if rejects and is_traced(mask) and not depth:  # A rejected point needs no gradient.
        return jnp.where(mask, known[first], known[second])
    chosen = _guarded(known, first, used & mask, depth, {})
    return jnp.where(mask, chosen, _guarded(known, second, used & ~mask, depth, {}))


def _guarded(known: "Evaluation", variable: Any, used: Any, depth: int, done: Any) -> Any:
    value, node = known[variable], variable.owner
    if not is_traced(value) or value.dtype.kind != "f":
        return value
    if variable in done:
        return done[variable]
    whole = np.broadcast_shapes(value.shape, used.shape) == value.shape
    risky = _is_elementwise(node) and not known.range(variable).is_finite
    if not (whole and risky and depth < _MOST_NESTED):
        result = only_where(used, value)
    elif name_of(node) != "Switch":
        args = [_guarded(known, x, used, depth, done) for x in node.inputs]
        result = known.arithmetic(node, args)[0]
    elif (branch := taken(known, node)) is None:
        result = select(known, node.inputs, used, depth + 1)
    else:
        result = _guarded(known, branch, used, depth, done)
    return done.setdefault(variable, result)
