"""Rewrites of a traced function: hoisting constants, faster gamma functions, dropping terms."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr
from jax.scipy.special import betaln

from jaxfit._engine import special
from jaxfit._engine.xla import QUICK_COMPILE

# Rearrangements cost nothing where XLA fuses them, and memory traffic where it cannot.
_FREE = {"broadcast_in_dim", "iota"}

# Primitives that are linear in all their floating-point operands together.
_ADDITIVE = {
    "add", "add_any", "sub", "neg", "reduce_sum", "concatenate", "stack",
    "broadcast_in_dim", "reshape", "squeeze", "transpose", "convert_element_type", "copy",
}  # fmt: skip

T = TypeVar("T")
Rule = Callable[[JaxprEqn, list[Any]], Iterable[Any]]


def bind(eqn: JaxprEqn, args: Iterable[Any]) -> list[Any]:
    with eqn.ctx.manager:
        out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def _is_jit(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == "jit"


def is_call(eqn: JaxprEqn) -> bool:
    """Whether it runs one inner jaxpr once, on its own operands."""
    return eqn.primitive.name in {"jit", "custom_jvp_call", "custom_vjp_call"}


def bodies(params: Any) -> list[Any]:
    """The jaxprs, with their constants, in an equation's parameters or in one of them."""
    return [leaf for leaf in jax.tree.leaves(params) if isinstance(leaf, Jaxpr | ClosedJaxpr)]


def equations(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, and of every jaxpr inside it."""
    for eqn in program.eqns:
        yield eqn
        for body in bodies(eqn.params):
            yield from equations(body)


def interpret(
    closed: Any, args: Iterable[Any], rule: Rule, enters: Callable[[JaxprEqn], bool] = _is_jit
) -> list[Any]:
    """Evaluates a closed jaxpr with `rule` in place of each primitive, looking inside `jit`."""
    jaxpr = closed.jaxpr
    env = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))

    def read(atoms: Iterable[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else env[atom] for atom in atoms]

    for eqn in jaxpr.eqns:
        if enters(eqn):
            out: Iterable[Any] = interpret(bodies(eqn.params)[0], read(eqn.invars), rule, enters)
        else:
            out = rule(eqn, read(eqn.invars))
        env.update(zip(eqn.outvars, out, strict=True))
    return read(jaxpr.outvars)


def call_with(
    rule: Rule, fn: Callable[..., Any], args: tuple[Any, ...], enters: Callable[[JaxprEqn], bool]
) -> Any:
    """`fn(*args)`, traced and then interpreted."""
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    out = interpret(closed, jax.tree.leaves(args), rule, enters)
    return jax.tree.unflatten(jax.tree.structure(shapes), out)


def pruned(program: Any, wanted: Sequence[bool]) -> Any:
    """The open jaxpr of some of a program's results, with all its inputs and constants."""
    return dce_jaxpr(program.jaxpr, list(wanted), instantiate=True)[0]


def only_needed(fn: Callable[[Any], Array]) -> Callable[[Any], Array]:
    """`fn`, without the work that its result does not depend on."""

    def call(argument: Any) -> Array:
        program = jax.make_jaxpr(fn)(argument)
        leaves = jax.tree.leaves(argument)
        return jax.core.eval_jaxpr(pruned(program, [True]), program.consts, *leaves)[0]

    return call


def constant_results(fn: Callable[[Any], dict[str, Any]], example: Any) -> dict[str, Any]:
    """The entries of `fn`'s result that do not depend on its argument, as NumPy arrays."""
    program, shapes = jax.make_jaxpr(fn, return_shape=True)(example)
    owners = [name for name in sorted(shapes) for _ in jax.tree.leaves(shapes[name])]
    constant = {
        name: shape
        for name, shape in shapes.items()
        if not any(dce_jaxpr(program.jaxpr, [owner == name for owner in owners])[1])
    }
    jaxpr = pruned(program, [owner in constant for owner in owners])
    evaluate = functools.partial(jax.core.eval_jaxpr, jaxpr)
    run = jax.jit(evaluate, compiler_options=QUICK_COMPILE) if jaxpr.eqns else evaluate
    results = run(program.consts, *jax.tree.leaves(example))
    return jax.tree.unflatten(jax.tree.structure(constant), map(np.asarray, results))


def hoist(fn: Callable[[Array], Any], example: Any) -> Callable[[Array], Any]:
    """`fn`, with whatever does not depend on its argument computed once, now.

    XLA leaves such work inside a loop, so a `gammaln(counts + 1)` would run for every gradient.
    """
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(example)
    pending = object()
    known: list[list[Any] | None] = []

    def early(eqn: JaxprEqn, args: list[Any]) -> list[Any]:
        ready = not eqn.effects and all(arg is not pending for arg in args)
        out = bind(eqn, args) if ready else [pending] * len(eqn.outvars)
        known.append(out if ready and eqn.primitive.name not in _FREE else None)
        return out

    interpret(closed, [pending], early)

    def hoisted(x: Array) -> Any:
        results = iter(known)
        out = interpret(closed, [x], lambda eqn, args: next(results) or bind(eqn, args))
        return jax.tree.unflatten(jax.tree.structure(shapes), out)

    return hoisted


def _replacement(eqn: Any) -> Callable[..., Array] | None:
    name = eqn.params["name"] if _is_jit(eqn) else eqn.primitive.name
    if name not in {"lgamma", "_betaln"} or any(x.aval.dtype != jnp.float64 for x in eqn.invars):
        return None
    if not _is_jit(eqn):
        return special.lgamma
    # A user's function may have that name, and so has a derivative. Only JAX's has its program.
    own = jax.make_jaxpr(betaln)(*(x.aval for x in eqn.invars)).eqns if len(eqn.invars) == 2 else ()
    same = any(str(other.params.get("jaxpr")) == str(eqn.params["jaxpr"]) for other in own)
    return special.betaln if same else None


def _is_whole(exponent: Any) -> bool:
    """A power of `2.0` is slower than one of `2`, and at zero its third derivative is NaN."""
    constant = not isinstance(exponent, jax.core.Tracer) and not np.ndim(exponent)
    return constant and float(exponent).is_integer()


def with_replacements(fn: Callable[..., Any], *args: Any) -> Any:
    """`fn(*args)`, with the functions of `special` in place of JAX's."""

    def rule(eqn: Any, args: list[Any]) -> list[Any]:
        if eqn.primitive.name == "pow" and _is_whole(args[1]):
            return [jax.lax.integer_pow(args[0], int(args[1])).astype(eqn.outvars[0].aval.dtype)]
        return [own(*map(jnp.asarray, args))] if (own := _replacement(eqn)) else bind(eqn, args)

    return call_with(rule, fn, args, lambda eqn: _is_jit(eqn) and not _replacement(eqn))


def without_rejoining(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, in which arrays that are joined and then split again stay apart."""

    def call(*args: Any) -> Any:
        joined: list[tuple[Any, list[Any]]] = []

        def rule(eqn: Any, args: list[Any]) -> list[Any]:
            if eqn.primitive.name == "split":
                shapes = [var.aval.shape for var in eqn.outvars]
                for whole, parts in joined:
                    if whole is args[0] and list(map(np.shape, parts)) == shapes:
                        return parts
            results = bind(eqn, args)
            if eqn.primitive.name == "concatenate":
                joined.append((results[0], args))
            return results

        return call_with(rule, fn, args, _is_jit)

    return call


class Tagged:
    """A value, with the names of the inputs behind it."""

    def __init__(self, value: Any, names: frozenset[str]) -> None:
        self.value, self.names = value, names


def untag(arg: Any) -> Any:
    return arg.value if isinstance(arg, Tagged) else arg


def names_of(arg: Any) -> frozenset[str]:
    return arg.names if isinstance(arg, Tagged) else frozenset()


def is_linear(eqn: JaxprEqn, varying: list[bool]) -> bool:
    match eqn.primitive.name:
        case "mul" | "dot_general":
            return not all(varying)
        case "div":
            return not varying[1]
        case "select_n":
            return not varying[0]
        case name:
            return name in _ADDITIVE


def drop_terms(
    fn: Callable[[dict[str, Array]], Array], values: dict[str, Array], names: Collection[str]
) -> Array:
    """`fn(values)`, a sum of terms, without the terms that are not linear in `names`.

    Those inputs are set to zero, and so is the result of any other operation on them.
    """

    def rule(eqn: Any, args: list[Any]) -> list[Any]:
        dropped = [isinstance(arg, Tagged) for arg in args]
        if not any(dropped):
            return bind(eqn, args)
        if is_linear(eqn, dropped):
            out = bind(eqn, map(untag, args))
        else:
            out = [jnp.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        return [Tagged(value, frozenset(names)) for value in out]

    inputs = [
        Tagged(jnp.zeros_like(value), frozenset(names)) if name in names else value
        for name, value in sorted(values.items())
    ]
    return untag(*interpret(jax.make_jaxpr(fn)(values), inputs, rule))


def is_table(constant: Any) -> bool:
    """Whether it is an array of several numbers, unlike a single number or random keys."""
    dtype = getattr(constant, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and np.size(constant) > 1


def operands(eqn: JaxprEqn, args: list[T]) -> list[T]:
    """Those of an equation's arguments that are not indices."""
    name = eqn.primitive.name
    if name in {"gather", "dynamic_slice"}:
        return args[:1]
    if name == "dynamic_update_slice":
        return args[:2]
    return [args[0], args[2]] if name.startswith("scatter") else args


def dependencies(fn: Callable[[dict[str, Array]], Any], values: dict[str, Any]) -> frozenset[str]:
    """The keys of `values` that the result of `fn` is computed from."""

    def rule(eqn: JaxprEqn, args: list[Any]) -> list[Any]:
        return [Tagged(None, frozenset().union(*map(names_of, args)))] * len(eqn.outvars)

    inputs = [Tagged(None, frozenset([name])) for name in sorted(values)]
    return frozenset().union(*map(names_of, interpret(jax.make_jaxpr(fn)(values), inputs, rule)))
