"""Puts other functions in the place of some primitives, also inside loops and branches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxfit._engine.jaxpr import bind, bodies, call_with, equations, interpret


def _never(eqn: JaxprEqn) -> bool:
    return False


@dataclass(frozen=True)
class Substitution:
    """`rule` gives the results of each equation that it `applies` to."""

    applies: Callable[[JaxprEqn], Any]
    rule: Callable[[JaxprEqn, list[Any]], list[Any]]

    def affects(self, program: Any) -> bool:
        return any(map(self.applies, equations(program)))

    def __call__(self, fn: Callable[..., Any], *args: Any) -> Any:
        return call_with(self._evaluate, fn, args, _never)

    def _evaluate(self, eqn: Any, args: list[Any]) -> list[Any]:
        if self.applies(eqn):
            return self.rule(eqn, args)
        inner = {key: self._rewrite(value) for key, value in eqn.params.items() if bodies(value)}
        return bind(eqn.replace(params=eqn.params | inner), args)

    def _rewrite(self, param: Any) -> Any:
        """An equation's parameter, with the substitution made in any jaxprs that it holds."""
        if isinstance(param, tuple):
            return getattr(param, "_make", type(param))(map(self._rewrite, param))
        if not (isinstance(param, ClosedJaxpr) and self.affects(param)):
            return param
        rewritten = jax.make_jaxpr(lambda *args: interpret(param, args, self._evaluate, _never))
        return rewritten(*param.in_avals)
