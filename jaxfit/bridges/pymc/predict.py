"""Simulates a PyMC model's observed variables.

JAX computes a distribution's arguments, and calls back to PyMC's own NumPy sampler for the draw.
PyTensor has JAX samplers for only a few distributions, and this way a `CustomDist` works too.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
from jax import Array
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from jaxfit.bridges.pymc.evaluation import Evaluation
from jaxfit.bridges.pymc.graphs import Graphs, Inputs, plain, shape_of
from jaxfit.bridges.pymc.operations import is_traced, jax_type
from jaxfit.bridges.pymc.rewrites import interpreted, simplified
from jaxfit.core.bijectors import Values

_SEED_WORDS = 4
_ONE_AT_A_TIME = threading.Lock()  # XLA's threads call back, and PyTensor's settings are global.


def _is_unimplemented(fn: Callable[..., Any], *args: Any) -> bool:
    """Any other error says only that these arguments do not suit it."""
    try:
        fn(*args)
    except Exception as error:
        return isinstance(error, NotImplementedError)
    return False


class _Sampler:
    """The random part of an observed variable's graph, as a function of the rest.

    Args:
        size: Its batch axes, where they are not as the model declares them.
    """

    def __init__(self, graphs: Graphs, name: str, size: tuple[int, ...] | None) -> None:
        rv = graphs.observed[name]
        with interpreted():
            # A copy, as the variable itself would be replaced by its value.
            rv = rv.owner.clone().outputs[rv.index] if size is None else change_dist_size(rv, size)
            (draw,) = simplified(graphs.on_values([plain(rv)]))
        self.name, self.dtype = name, jax_type(draw)
        self.generators = [x for x in graph_inputs([draw]) if isinstance(x.type, RandomType)]
        random = set(self.generators)
        fixed: dict[Any, None] = {}
        for node in toposort([draw]):
            if random.intersection(node.inputs):
                random.update(node.outputs)
                fixed |= dict.fromkeys(x for x in node.inputs if x not in random)
        self.arguments = [x for x in fixed or [draw] if not isinstance(x, Constant)]
        inputs = {x: x.type() for x in [*self.generators, *self.arguments]}
        with interpreted():
            self.draw = pytensor.function(list(inputs.values()), clone_replace(draw, inputs))

    def _on_host(self, args: list[Any], seed: Any, traced: dict[int, Any]) -> np.ndarray:
        args = [
            np.asarray(traced[i], self.arguments[i].dtype) if i in traced else arg
            for i, arg in enumerate(args)
        ]
        generators = np.random.default_rng(np.asarray(seed)).spawn(len(self.generators))
        with _ONE_AT_A_TIME, interpreted():
            return np.asarray(self.draw(*generators, *args), self.dtype)

    def __call__(self, known: Evaluation, key: Array, shape: tuple[int, ...]) -> Array:
        args = [known.compute(self.name, x) for x in self.arguments]
        traced = {i: x for i, x in enumerate(args) if is_traced(x)}
        on_host = functools.partial(self._on_host, [None if is_traced(x) else x for x in args])
        if _is_unimplemented(on_host, [0], {i: np.ones(x.shape) for i, x in traced.items()}):
            raise ValueError(
                f"The variable {self.name!r} cannot be predicted, as PyMC cannot draw from its "
                "distribution. Give a CustomDist a `random` or a `dist` function."
            )
        seed = jax.random.bits(key, (_SEED_WORDS,), jnp.uint32)
        return jax.pure_callback(
            on_host, jax.ShapeDtypeStruct(shape, self.dtype), seed, traced, vmap_method="sequential"
        )


_sampler = functools.lru_cache(maxsize=16)(_Sampler)  # `jaxfit.predict` traces several times.


def _behind(rv: Any, candidates: Collection[Any]) -> list[Any]:
    return [x for x in ancestors([rv]) if x in candidates]


def _refuse_new_parameters(graphs: Graphs, old: Evaluation, new: Evaluation, changed: Any) -> None:
    """A parameter with an element for each row has no posterior draws for other rows."""
    for name, rv in graphs.free.items():
        if sources := _behind(rv, changed):
            shape = shape_of(rv, old)
            rows = any(set(np.shape(old[x])[:1]) & set(shape) for x in sources)
            if rows or shape_of(rv, new) != shape:
                raise ValueError(
                    f"The parameter {name!r} has an element for each row of {sources[0].name!r}, "
                    "so the fit holds no draws of it for other rows."
                )


def _following(rv: Any, old: Evaluation, new: Evaluation, changed: Any) -> tuple[int, ...]:
    """The shape of an observed variable for new data.

    PyMC gives it that of the observations unless the model says otherwise. Then each axis follows
    the data behind the variable that had the same length.
    """
    shape = shape_of(rv, old)
    if (declared := shape_of(rv, new)) != shape:
        return declared
    shapes = (zip(old[x].shape, new[x].shape, strict=True) for x in _behind(rv, changed))
    lengths = {before: after for pairs in shapes for before, after in pairs if before != after}
    return tuple(lengths.pop(size, size) for size in shape)


def predict(
    graphs: Graphs, given: Inputs, params: Values, data: Any, key: Array, /, **new: Any
) -> Values:
    """One draw of each observed variable and, for new data, the deterministic values."""
    values = given.with_data(new).values
    changed = {x for x, value in values.items() if not _same(value, given.values[x])}
    old, known = Evaluation(given.values), Evaluation(values)
    _refuse_new_parameters(graphs, old, known, changed)
    known.values |= {graphs.values[name]: jnp.asarray(x) for name, x in params.items()}
    results, resized = {}, set[Any]()
    for i, (name, rv) in enumerate(graphs.observed.items()):
        if stale := _behind(rv, resized):
            raise ValueError(
                f"The variable {name!r} is built for the old length of {stale[0].name!r}. Give "
                "that a shape which follows its data, such as shape=x.shape."
            )
        shape, size = _following(rv, old, known, changed), None
        if shape != shape_of(rv, known):
            size = shape[: rv.ndim - rv.owner.op.ndim_supp]
            resized.add(rv)
        results[name] = _sampler(graphs, name, size)(known, jax.random.fold_in(key, i), shape)
        known.values[graphs.values[name]] = results[name]
    for name, graph in graphs.sites.derived.items() if new else ():
        if not _behind(graphs.deterministics[name], resized):
            with contextlib.suppress(ValueError):  # It also needs the old rows, as a residual does.
                results[name] = known.array(name, graph)
    return results


def _same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second)
