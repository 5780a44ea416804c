"""Assembles the `auto` and `partial` parametrizations of a target, before any fitting."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxfit._engine import inputs
from jaxfit.auto.conditional import Conditional, Factored, Whiten
from jaxfit.auto.fields import find_fields
from jaxfit.auto.groups import Field, Group
from jaxfit.auto.layer import Layer
from jaxfit.auto.likelihood import Likelihood
from jaxfit.auto.matrices import SMALL
from jaxfit.auto.rescale import Rescale
from jaxfit.auto.search import find_groups, structure_of
from jaxfit.auto.spectral import Spectral
from jaxfit.auto.warp import Warp
from jaxfit.core.bijectors import Bijector, Compose, Constrain, NonCentered, Supports
from jaxfit.core.supports import Real, Support
from jaxfit.core.target import Target

# Limits on the dense parts of the map, which keep its cost linear in the dimension.
_MAX_SCALES = 8
_MAX_ELEMENTS = 32


@dataclass(frozen=True, init=False)
class Auto:
    """Asks for coordinates that are fitted during warm-up. `Auto()` is the same as `"auto"`.

    Args:
        *groups: The groups to reparametrize, instead of all that can be found. Each is a name, or
            a `NonCentered` that gives its location and scale.
        base: A bijector to fit on top of, such as `Angle()`.
        layers: Your own, for warm-up to fit. The built-in ones leave their parameters to them.
    """

    groups: tuple[str | NonCentered, ...]
    base: Bijector
    layers: tuple[Layer, ...]

    def __init__(
        self, *groups: str | NonCentered, base: Bijector | None = None, layers: Sequence[Layer] = ()
    ) -> None:
        if not isinstance(layers, Sequence) or not all(isinstance(x, Layer) for x in layers):
            raise ValueError(f"layers must be a list of jaxfit.Layer objects, not {layers!r}.")
        base = Compose() if base is None else base
        vars(self).update(groups=groups, base=base, layers=tuple(layers))


def prepend(target: Target, *layers: Bijector) -> Target:
    """`target`, with more bijectors on the sampler's side."""
    return replace(target, bijector=Compose(*layers, target.bijector))


def partially_centered(target: Target, weight: float | None) -> Target:
    """Every group that can be found, with one centering weight for each element, or with none.

    A group whose elements are coupled has no weights, and is wholly non-centered.
    """
    groups = find_groups(target)
    if not groups:
        raise ValueError("No location-scale group was found in log_prior, so none can be moved.")
    layers = [
        NonCentered(
            group.name,
            loc=Partial(Group.loc, group),
            scale=Partial(Group.scale, group),
            centering=None if weight is None else np.full(group.shape, weight),
        )
        if group.independent
        else Whiten.of(group)
        for group in groups
        if not group.is_standard
    ]
    return prepend(target, *layers)


def _within_budget(names: Iterable[str], sizes: dict[str, int], budget: int) -> tuple[str, ...]:
    """The smallest of `names`, for as long as they fit together."""
    ranked = sorted(names, key=sizes.__getitem__)
    totals = np.cumsum([sizes[name] for name in ranked])
    return tuple(name for name, total in zip(ranked, totals, strict=True) if total <= budget)


def _is_location(support: Support) -> bool:
    """Whether it suits a mean or a coefficient, even between bounds: no scale or correlation."""
    low, high = map(np.asarray, support.bounds)
    return bool(np.all((low < 0) & (high - low > 2)))


def _taken(layers: Iterable[Layer], sizes: dict[str, int]) -> list[str]:
    """The parameters that a user's layers move."""
    taken: list[str] = []
    for layer in layers:
        if not layer.moved:
            raise ValueError(f"{type(layer).__name__}.moved must name at least one parameter.")
        for name in layer.moved:
            inputs.choice(f"parameter in {type(layer).__name__}:", name, sizes)
            if name in taken:
                raise ValueError(f"Only one layer may move {name!r}.")
            taken.append(name)
    return taken


class _Roles(NamedTuple):
    """What the parameters that are no group are taken for.

    Attributes:
        skewed: Scales and whatever else is constrained.
        noise, scales: The few of them that other layers may follow, and the scales among those.
    """

    locations: list[str]
    skewed: tuple[str, ...]
    noise: tuple[str, ...]
    scales: tuple[str, ...]


def _roles(target: Target, groups: list[Group], sizes: dict[str, int], taken: list[str]) -> _Roles:
    supports = _supports(target)
    top = [name for name in sizes if all(name != group.name for group in groups)]
    spreads = {name for group in groups for name in group.scales}
    spreads |= {n for n in structure_of(target).logarithms if isinstance(supports[n], Real)}
    spreads |= {name for name in top if not _is_location(supports[name])}
    # A bounded location may also be the log of a scale. With no other scale, it is taken for one.
    constrained = {name for name in top if not isinstance(supports[name], Real)}
    spreads = spreads if spreads.intersection(top) else spreads | constrained
    skewed = tuple(name for name in top if name in spreads | constrained and name not in taken)
    shared = {name for group in groups for name in group.scales if sizes[name] < group.size}
    ranked = sorted(skewed, key=lambda name: name not in spreads)
    few = _within_budget((n for n in ranked if sizes[n] == 1 or n in shared), sizes, _MAX_SCALES)
    locations = [name for name in top if name not in spreads]
    return _Roles(locations, skewed, few, tuple(name for name in few if name in spreads))


def _supports(target: Target) -> Supports:
    constrain = target.bijector.parts[0]
    assert isinstance(constrain, Constrain)
    return constrain.supports


def _conditional(
    target: Target, fields: list[Field], index: int, roles: _Roles, sizes: dict[str, int]
) -> Conditional:
    """The layer of one field. Its Gaussian approximation covers the data and the fields below."""
    field, upper = fields[index], {g.name: g for each in fields[:index] for g in each.groups}
    effects = filter(None, (group.effect for group in (*upper.values(), *field.groups)))
    felt = structure_of(target).felt.difference(*(effect.hidden for effect in effects))
    felt = felt.union(*(lower.parents for lower in fields[index + 1 :]))
    above = [name for name in [*roles.locations, *upper] if name in felt]
    small = _within_budget(above, sizes, _MAX_ELEMENTS)
    whole = tuple(upper.get(name, name) for name in small)
    averaged = tuple(upper.get(name, name) for name in above if name not in small)
    noise = tuple(name for name in roles.noise if name in felt)

    predictors = sum(sizes[name] for name in small) + len(averaged)
    likelihood = Likelihood.flat(field, predictors, sum(sizes[name] for name in noise))
    if field.layout.length > SMALL or any(group.intrinsic for group in field.groups):
        likelihood = likelihood.standard()  # Its prior alone may be improper, or reach very far.
    layer = Conditional(field, whole, averaged, noise, likelihood)
    if field.layout.length > SMALL and not field.layout.is_banded:
        return Spectral.of(layer, target.data) or Factored(**vars(layer))
    # A support that says where each element lies implies data that pin each one down.
    located = any(np.size(getattr(_supports(target)[n], "loc", 0)) > 1 for n in field.names)
    return layer.centered() if located else layer


def automatic(target: Target, auto: Auto) -> Target:
    """`target` behind unfitted layers."""
    groups = find_groups(target, auto.groups)
    sizes = {name: math.prod(shape) for name, shape in target.layout}
    taken = _taken(auto.layers, sizes)
    roles = _roles(target, groups, sizes, taken)

    layers: list[Layer] = []
    free = (name for name in roles.locations if name not in taken)
    if roles.scales and (names := _within_budget(free, sizes, _MAX_ELEMENTS)):
        layers.append(Rescale.initial(names, roles.scales, sizes))
    if roles.skewed:
        layers.append(Warp.initial(roles.skewed, sizes))

    # A user's layer takes the place of the last field that it moves, or goes before all fields.
    fields = find_fields(target, groups, taken)
    places = {name: i for i, field in enumerate(fields) for name in field.names}
    placed = [(max(places.get(name, -1) for name in own.moved), own) for own in auto.layers]
    layers += [own for place, own in placed if place < 0]
    for i, field in enumerate(fields):
        if field.names[0] in taken:
            layers += [own for place, own in placed if place == i]
        else:
            layers.append(_conditional(target, fields, i, roles, sizes))
    return prepend(target, *layers)
