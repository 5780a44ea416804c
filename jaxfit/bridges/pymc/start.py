"""PyMC's initial point, for a density that is zero where chains would otherwise start."""

import functools
from collections.abc import Iterator, Mapping

import jax.numpy as jnp
import numpy as np
import pytensor
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import graph_inputs

from jaxfit.bridges.pymc.graphs import Graphs, Inputs, plain
from jaxfit.bridges.pymc.rewrites import interpreted, simplified
from jaxfit.core.bijectors import Supports


class InitialPoint(Mapping[str, np.ndarray]):
    """Each `initval`, or else a typical value of the prior. Few fits need it, so it is lazy."""

    def __init__(self, graphs: Graphs, given: Inputs, supports: Supports) -> None:
        self._graphs, self._given, self._supports = graphs, given, supports

    @functools.cached_property
    def _values(self) -> dict[str, np.ndarray]:
        with interpreted():
            point = make_initial_point_expression(
                free_rvs=list(self._graphs.free.values()),
                rvs_to_transforms={},
                initval_strategies=self._graphs.initvals,
            )
            point = simplified(list(map(plain, point)))
            # PyMC has cloned the shared variables, and a clone shares its original's container.
            held = {x.container: value for x, value in self._given.values.items()}
            shared = [x for x in graph_inputs(point) if isinstance(x, SharedVariable)]
            givens = {x: pytensor.shared(held[x.container]) for x in shared if x.container in held}
            values = pytensor.function([], point, givens=list(givens.items()))()
        return dict(zip(self._graphs.free, values, strict=True))

    def __getitem__(self, name: str) -> np.ndarray:
        support, value = self._supports[name], self._values[name]
        try:
            return support.admit(name, value)
        except ValueError:  # As for an ordered variable, whose typical elements are all equal.
            return np.asarray(support.constrain(jnp.zeros(support.free_shape))[0])

    def __iter__(self) -> Iterator[str]:
        return iter(self._supports)

    def __len__(self) -> int:
        return len(self._supports)
