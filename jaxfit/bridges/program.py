"""Another library's model, traced once, with the arrays that it closes over turned into data.

Its own code runs on its own arguments, as it does under that library, so it may use NumPy or pandas
on them. Other data of the same shapes give an equal program, which compiles nothing.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit._engine.inputs import widened
from jaxfit._engine.jaxpr import interpret, is_call, is_table, operands, pruned
from jaxfit.core.bijectors import Values
from jaxfit.core.model import UNNAMED
from jaxfit.core.snapshot import Trace


class Sites(NamedTuple):
    """What a model computes from its natural parameters, each by name.

    Attributes:
        prior: The log-density of each parameter.
        likelihood: The pointwise log-density of each observed variable.
        factors: Further terms, which may belong to either.
        derived: Values to report.
    """

    prior: Values
    likelihood: Values
    factors: Values
    derived: Values


class Program:
    """`run`, as a function of its parameters and of `data`.

    Args:
        named: Arrays that `run` may close over. The others go under one key of their own.
    """

    def __init__(
        self, run: Callable[[Values], Sites], params: Any, named: Mapping[str, np.ndarray]
    ) -> None:
        self._arguments = run, params, named
        self.trace = Trace(run, params)
        self.sites: Sites = self.trace.result
        unnamed: list[np.ndarray] = []

        def source(constant: np.ndarray) -> str | int:
            same = (n for n, x in named.items() if np.array_equal(x, constant, equal_nan=True))
            if (name := next(same, None)) is None:
                unnamed.append(constant)
            return len(unnamed) - 1 if name is None else name

        constants = enumerate(self.trace.program.consts)
        self._sources = {i: source(widened(x)) for i, x in constants if is_table(x)}
        self.data: dict[str, Any] = {**named, **({UNNAMED: tuple(unnamed)} if unnamed else {})}

    def __reduce__(self) -> tuple[Any, ...]:
        """A jaxpr cannot be pickled, so another process traces the model itself."""
        return Program, self._arguments

    def evaluate(self, wanted: Sites, params: Values, data: Any) -> Sites:
        """The sites that are in `wanted`, and none of the work that only the others need."""
        if jax.config.jax_enable_x64 != self.trace.x64:  # A trace holds for one precision.
            pairs = zip(self.trace(params), wanted, strict=True)
            return Sites(*({name: sites[name] for name in names} for sites, names in pairs))
        program = self.trace.program
        constants = list(program.consts)
        for i, source in self._sources.items():
            array = data[source] if isinstance(source, str) else data[UNNAMED][source]
            constants[i] = array.astype(program.jaxpr.constvars[i].aval.dtype)
        pairs = zip(self.sites, wanted, strict=True)
        used = [name in names for sites, names in pairs for name in sorted(sites)]
        jaxpr = pruned(program, used)
        results = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(params))
        return jax.tree.unflatten(jax.tree.structure(wanted), results)

    def reads_data(self) -> Sites:
        """Whether each site is computed from a constant array, other than through an index."""
        data, other = object(), object()

        def is_data(value: Any) -> bool:
            return value is data or is_table(value)

        def rule(eqn: Any, args: list[Any]) -> list[Any]:
            return [data if any(map(is_data, operands(eqn, args))) else other] * len(eqn.outvars)

        program = self.trace.program
        results = interpret(program, [other] * len(program.in_avals), rule, is_call)
        return jax.tree.unflatten(jax.tree.structure(self.sites), map(is_data, results))
