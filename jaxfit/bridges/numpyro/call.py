"""A NumPyro model with its arguments, which can be replaced by name."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
from numpyro import handlers

from jaxfit._engine import inputs
from jaxfit.core.bijectors import Values

Site = dict[str, Any]


def _copied(argument: Any) -> Any:
    """With its own arrays and tables, which a later edit of the user's does not reach."""
    if type(argument) is dict:
        return {key: _copied(value) for key, value in argument.items()}
    editable = hasattr(argument, "shape") and not isinstance(argument, jax.Array)
    return copy.deepcopy(argument) if editable else argument


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def name_of(site: Site) -> str:
    """Results cannot hold the slash that `handlers.scope` puts in a name."""
    return site["name"].replace("/", ".")


@dataclass(frozen=True)
class Call:
    """`model(*args, **kwargs)`."""

    model: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Self:
        if not callable(model):
            raise ValueError(f"A NumPyro model is a function, not {type(model).__name__}.")
        try:
            inspect.signature(model).bind(*args, **kwargs)
        except TypeError as error:
            raise ValueError(f"The model cannot take these arguments: {error}.") from None
        return cls(model, tuple(map(_copied, args)), _copied(kwargs))

    @property
    def name(self) -> str:
        return getattr(getattr(self.model, "func", self.model), "__name__", "model")

    @property
    def _positions(self) -> dict[str, int]:
        """Where each argument that was given by position is in `args`."""
        given = list(inspect.signature(self.model).parameters.values())[: len(self.args)]
        return {p.name: i for i, p in enumerate(given) if p.kind < p.VAR_POSITIONAL}

    @property
    def arguments(self) -> dict[str, Any]:
        """All that have names, including those that were left at their defaults."""
        parameters = inspect.signature(self.model).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        return defaults | {n: self.args[i] for n, i in self._positions.items()} | self.kwargs

    def with_arguments(self, **new: Any) -> Self:
        args, kwargs = list(self.args), dict(self.kwargs)
        for name, value in new.items():
            inputs.choice("argument of the model:", name, self.arguments)
            was_array = hasattr(self.arguments[name], "shape") and isinstance(value, list | tuple)
            value = inputs.array(name, value) if was_array else _copied(value)
            if name in self._positions:
                args[self._positions[name]] = value
            else:
                kwargs[name] = value
        return replace(self, args=tuple(args), kwargs=kwargs)

    def trace(self, value: Callable[[Site], Any], key: Any = 0) -> dict[str, Site]:
        """The sites, each with the value that a function of it gives, if that is not None."""
        model = handlers.seed(handlers.substitute(self.model, substitute_fn=value), key)
        sites = handlers.trace(model).get_trace(*self.args, **self.kwargs).values()
        return {name_of(site): site for site in sites}

    def at(self, params: Values, key: Any = 0) -> dict[str, Site]:
        """The sites at these natural parameters."""
        return self.trace(lambda site: params.get(name_of(site)) if is_latent(site) else None, key)
