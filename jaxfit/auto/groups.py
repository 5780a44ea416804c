"""Groups: parameters whose prior is normal given others, and what can be read of them.

Everything here is on the unconstrained scale, so a log-normal group is a normal one.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine.jaxpr import only_needed
from jaxfit._engine.pytree import Box, Pytree
from jaxfit.auto import effects
from jaxfit.auto.layer import gather, scatter
from jaxfit.auto.layout import Layout
from jaxfit.auto.matrices import Band, Matrix
from jaxfit.auto.terms import Density, Key, keep_terms
from jaxfit.core import bijectors
from jaxfit.core.bijectors import Constrain, NonCentered, Values
from jaxfit.core.supports import Real
from jaxfit.core.target import Target


def log_prior(target: Target, data: Any, values: Values) -> Array:
    """That of a target's unconstrained values."""
    params, log_det = target.bijector.forward(values, data)
    return jnp.add(replace(target, data=data).log_prior(params), log_det)


def log_likelihood(target: Target, data: Any, values: Values) -> Array:
    terms = replace(target, data=data).terms(target.bijector.forward(values, data)[0])
    return sum(map(jnp.sum, terms.values()), jnp.zeros(()))


def some_terms(target: Target, data: Any, keys: tuple[Key, ...] | None) -> Density:
    """Those of the log prior, or for None the log likelihood."""
    if keys is None:
        return functools.partial(log_likelihood, target, data)
    return functools.partial(keep_terms, functools.partial(log_prior, target, data), keys=keys)


class Effect(NamedTuple):
    """What the data see of a group, where that is not the group itself.

    Attributes:
        terms: Where the cuts are: see `some_terms`.
        standard: Whether the group's own prior follows no parameter: it is non-centered by hand.
        hidden: The parents that reach the data only through it.
        order: The permutation that puts each effect in the place of its own elements, if needed.
        diagonal: Whether each follows one element.
        recurrent: Whether its inverse is banded, as that of a running sum is.
    """

    terms: tuple[Key, ...] | None
    cuts: tuple[effects.Cut, ...]
    standard: bool
    hidden: tuple[str, ...]
    order: np.ndarray | None = None
    diagonal: bool = True
    recurrent: bool = False


@dataclass(frozen=True, eq=False)
class Group(Pytree):
    """A parameter with a normal prior given its parents, or one that is peaked like it.

    Attributes:
        base: The unconstrained target, without its data.
        parents: The parameters that its prior and its effect are computed from.
        scales: Those of them that change more than a location.
        terms: Its prior: those terms of the model's, or the location and scale that a user gave.
        pivot: The parameter at whose value the prior is expanded, or None for zero. Any point
            serves for a normal prior. Other shapes, such as Student's t, need their centre.
        independent: Whether its elements are, in the prior.
        mixed: Whether a constant matrix combines its effects before the data see them.
        intrinsic: Whether its prior ignores a shift of all elements, and so is improper.
    """

    name: str
    base: Target
    parents: tuple[str, ...]
    scales: tuple[str, ...]
    terms: tuple[Key, ...] | NonCentered
    pivot: str | None = None
    layout: Layout = Layout()
    independent: bool = True
    mixed: bool = False
    intrinsic: bool = False
    effect: Effect | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return dict(self.base.layout)[self.name]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether it is centered, with a location and a scale for each element."""
        return self.independent and self.effect is None

    @property
    def is_standard(self) -> bool:
        """Whether it is non-centered as it is written."""
        return self.effect is not None and self.effect.standard

    @property
    def unit(self) -> np.ndarray:
        """One unconstrained unit of each effect, in a `Real` parameter's own units."""
        constrain = self.base.bijector.parts[0]
        support = constrain.supports[self.name] if isinstance(constrain, Constrain) else None
        scale = support.scale if isinstance(support, Real) and not self.effect else None
        return np.broadcast_to(1.0 if scale is None else scale, self.shape)

    def log_prior(self, values: Values, data: Any) -> Array:
        """Up to a term that does not depend on the group."""
        if not isinstance(hint := self.terms, NonCentered):
            return only_needed(some_terms(self.base, data, hint))(values)
        params, _ = self.base.bijector.forward(values, data)
        loc, scale = (bijectors.evaluate(term, params, data) for term in (hint.loc, hint.scale))
        return -jnp.sum(((values[self.name] - loc) / scale) ** 2) / 2

    def effects(self, values: Values, data: Any) -> Array:
        """As a flat vector."""
        if self.effect is None:
            return values[self.name].ravel()
        terms, cuts, order = self.effect.terms, self.effect.cuts, self.effect.order
        fn = functools.partial(
            effects.evaluate, some_terms(self.base, data, terms), self.name, cuts
        )
        found = only_needed(fn)(values)
        return found if order is None else found.at[order].get(unique_indices=True)

    def loc(self, values: Values, data: Any) -> Array:
        """That of each element's prior, if they are independent."""
        prior = Field((self,), Layout()).read(values, data)
        return (prior.information / prior.precision.diagonal).reshape(self.shape)

    def scale(self, values: Values, data: Any) -> Array:
        precision = Field((self,), Layout()).read(values, data).precision
        return jax.lax.rsqrt(precision.diagonal).reshape(self.shape)


class Reading(NamedTuple):
    """A field x, given its parents. Its prior is exp(h'x - x'Q x / 2), and its effects A x + c.

    Attributes:
        precision, information: Q and h.
        loading, offset: A and c. None stands for the identity, and for zero.
        recurrence: The inverse of A, in place of A.
    """

    precision: Matrix
    information: Array
    loading: Matrix | None = None
    offset: Array | None = None
    recurrence: Band | None = None


@dataclass(frozen=True, eq=False)
class Field(Pytree):
    """Groups that get one map, end to end. Several are coupled only between their counterparts.

    Attributes:
        coupled: Whether the likelihood couples the elements of a block.
        probe: If there is one, a reading holds Q and A times this, as diagonals.
    """

    groups: tuple[Group, ...]
    layout: Layout
    coupled: bool = False
    probe: np.ndarray | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.groups)

    @property
    def parents(self) -> tuple[str, ...]:
        found = (name for group in self.groups for name in group.parents)
        return tuple(dict.fromkeys(name for name in found if name not in self.names))

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    def elements(self, values: Values) -> Array:
        return self.layout.arrange(gather(values, self.names))

    def with_elements(self, values: Values, x: Array) -> Values:
        return scatter(values, self.names, self.layout.flatten(x))

    def read(self, values: Values, data: Any) -> Reading:
        return _read(self, {name: values[name] for name in self.parents}, Box(data))

    def _products(self, linear: Callable[[Any], Array], count: int | None) -> Array:
        probes = self.layout.probes(self.size, count) if self.probe is None else self.probe[None]
        return linear(probes[0])[None] if len(probes) == 1 else jax.vmap(linear)(probes)


@jax.jit
def _read(field: Field, parents: Values, box: Box) -> Reading:
    groups, layout, data = field.groups, field.layout, box.content
    zeros = groups[0].base.split(jnp.zeros(groups[0].base.dim))  # Traced data cannot index NumPy's.
    values = zeros | parents
    related = any(name in group.parents for group in groups for name in field.names)

    def prior(x: Array) -> Array:
        own = scatter(values, field.names, x)
        return sum((group.log_prior(own, data) for group in groups), jnp.zeros(()))

    def effects(x: Array) -> Array:
        own = scatter(values, field.names, x)
        return jnp.concatenate([group.effects(own, data) for group in groups])

    pivots = {g.name: jnp.broadcast_to(values[g.pivot or g.name], g.shape) for g in groups}
    slope, hessian = jax.linearize(jax.grad(prior), pivot := gather(pivots, field.names))
    independent = all(group.independent for group in groups) and not related
    precision = layout.matrix(-field._products(hessian, 1 if independent else None))
    information = layout.arrange(slope)
    if any(group.pivot for group in groups):
        information += precision @ layout.arrange(pivot)
    if not (found := [group.effect for group in groups if group.effect]):
        return Reading(precision, information)

    offset, loading = jax.linearize(effects, jnp.zeros(field.size))
    reading = Reading(precision, information, offset=layout.arrange(offset))
    if found[0].recurrent and layout.is_banded:
        products = field._products(loading, layout.bands + 1)
        return reading._replace(recurrence=layout.recurrence(products))
    diagonal = all(effect.diagonal for effect in found) and not related
    products = field._products(loading, 1 if diagonal else None)
    return reading._replace(loading=layout.matrix(products))
