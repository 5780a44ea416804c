"""From a model, its data and a parametrization to a target, or to an error that names the cause."""

import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxfit._engine import inputs
from jaxfit._engine.store import is_foreign
from jaxfit.auto.build import Auto, automatic, partially_centered, prepend
from jaxfit.core.bijectors import Bijector, Compose
from jaxfit.core.model import Model, require_name
from jaxfit.core.snapshot import Trace, snapshot
from jaxfit.core.target import Target
from jaxfit.mistakes import refuse_mistakes

Parametrization = str | Bijector | Auto

_GENERAL: dict[str, Parametrization] = {
    "auto": Auto(),
    "centered": Compose(),
    "noncentered": "noncentered",
    "partial": "partial",
}


def build(model: Model, data: Any, requested: Parametrization) -> Target:
    if isinstance(requested, str):
        named = _GENERAL | dict(model.parametrizations)
        inputs.choice("parametrization", requested, named)
        requested = named[requested]
    if not isinstance(requested, Parametrization):
        raise ValueError(
            f"parametrization must be a name, a Bijector or Auto(...), not {requested!r}."
        )
    base = requested if isinstance(requested, Bijector) else getattr(requested, "base", Compose())
    checked = model.validate is not None and not is_foreign(model)  # The bundled families are.
    functions = {} if checked else _trace_functions(model, data)
    layers = requested.layers if isinstance(requested, Auto) else ()
    target, given = Target.build(model, data, base), Compose(*layers, base, model.base)
    bijector = _trace_bijector(prepend(target, *layers)) if given.parts else None
    frozen = snapshot(
        model,
        bijector if is_foreign(given) else None,
        **{name: trace for name, trace in functions.items() if is_foreign(trace.fn)},
    )
    if not checked:
        refuse_mistakes(replace(Target.build(model, data, Compose()), model=frozen))

    target = replace(target, model=frozen)
    if isinstance(requested, str):
        return partially_centered(target, 0.5 if requested == "partial" else None)
    return automatic(target, requested) if isinstance(requested, Auto) else target


def _trace(model: Model, name: str, *args: Any) -> Trace:
    try:
        fn = getattr(model, name)
        return fn if isinstance(fn, Trace) else Trace(fn, *args)
    except KeyError as error:
        raise ValueError(f"{name} reads {error}, which is not in the params or data.") from error
    except (TypeError, IndexError) as error:
        raise ValueError(f"{name} cannot be traced with this data: {error}") from error


def _require_array(name: str, result: Any, wanted: str, advice: str) -> tuple[int, ...]:
    """The shape of a function's result."""
    if not isinstance(result, jax.ShapeDtypeStruct):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise ValueError(f"{name} must return {wanted}, not {found}. {advice}")
    return result.shape


def _count_terms(result: Any) -> int:
    """Those of a log likelihood."""
    wanted = "an array of terms, or a dict of such arrays"
    advice = "Give the dict one entry for each observed variable."
    entries = result if isinstance(result, dict) and result else {"obs": result}
    for name in entries:
        require_name(name, "an entry of log_likelihood")
    shapes = [_require_array("log_likelihood", x, wanted, advice) for x in entries.values()]
    return sum(map(math.prod, shapes))


def _trace_functions(model: Model, data: Any) -> dict[str, Trace]:
    params = {name: np.zeros(support.shape) for name, support in model.supports(data).items()}
    traces = {
        name: _trace(model, name, params, data)
        for name in ("log_prior", "log_likelihood", "derived")
        if getattr(model, name) is not None
    }
    count = _count_terms(traces["log_likelihood"].result) if model.log_likelihood else 0
    if model.total:
        traces["total"] = _trace(model, "total", params, data, np.ones(count))
    if model.guess:
        key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
        traces["guess"] = _trace(model, "guess", key, data)
    for name in traces.keys() & {"log_prior", "total"}:
        if shape := _require_array(name, traces[name].result, "a scalar", "Sum its terms."):
            raise ValueError(f"{name} must return a scalar, not shape {shape}. Sum its terms.")
    return traces


def _trace_bijector(target: Target) -> Trace:
    try:
        values = target.split(np.zeros(target.dim))
        trace = Trace(lambda v, t: t.bijector.forward(v, t.data), values, target)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"The bijector cannot be applied to this model: {error!r}") from error
    found = {name: value.shape for name, value in trace.result[0].items()}
    wanted = {name: support.shape for name, support in target.model.supports(target.data).items()}
    if found != wanted:
        raise ValueError(f"The bijector must return the shapes {wanted}, but returns {found}.")
    return trace
