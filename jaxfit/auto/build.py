"""Assembles the `auto` and `partial` parametrizations of a target, before any fitting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from jax.tree_util import Partial

from jaxfit._engine.compiled import per_signature
from jaxfit._engine.jaxpr import dependencies
from jaxfit.auto.conditional import Conditional
from jaxfit.auto.groups import Group, find_groups
from jaxfit.auto.layer import Layer
from jaxfit.auto.rescale import Rescale
from jaxfit.auto.warp import Warp
from jaxfit.core.bijectors import Bijector, Compose, Constrain, NonCentered
from jaxfit.core.supports import Real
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
    """

    groups: tuple[str | NonCentered, ...]
    base: Bijector

    def __init__(self, *groups: str | NonCentered, base: Bijector | None = None) -> None:
        vars(self).update(groups=groups, base=Compose() if base is None else base)


def prepend(target: Target, *layers: Bijector) -> Target:
    """`target`, with more bijectors on the sampler's side."""
    return replace(target, bijector=Compose(*layers, target.bijector))


def partially_centered(target: Target, weight: float | None) -> Target:
    """Every group that can be found, with one centering weight for each element."""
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
        for group in groups
    ]
    return prepend(target, *layers)


@per_signature
def _likelihood_inputs(target: Target) -> frozenset[str]:
    zeros = target.split(np.zeros(target.dim))
    return dependencies(
        lambda v: target.pointwise(target.bijector.forward(v, target.data)[0]), zeros
    )


def _within_budget(names: Iterable[str], sizes: dict[str, int], budget: int) -> tuple[str, ...]:
    """The smallest of `names`, for as long as they fit together."""
    ranked = sorted(names, key=sizes.__getitem__)
    totals = np.cumsum([sizes[name] for name in ranked])
    return tuple(name for name, total in zip(ranked, totals, strict=True) if total <= budget)


def automatic(target: Target, auto: Auto) -> Target:
    """`target` behind unfitted layers, which make it non-centered and change nothing else."""
    groups = find_groups(target, auto.groups)
    constrain = target.bijector.parts[0]
    assert isinstance(constrain, Constrain)
    sizes = {name: support.size for name, support in constrain.supports.items()}
    top = [name for name in sizes if all(name != group.name for group in groups)]
    spreads = {name for group in groups for name in group.scales}
    spreads |= {n for n in top if not isinstance(constrain.supports[n], Real)}
    scales = tuple(name for name in top if name in spreads)
    scalars = _within_budget((n for n in scales if sizes[n] == 1), sizes, _MAX_SCALES)
    locations = [name for name in top if name not in spreads]

    layers: list[Layer] = []
    if scalars and (names := _within_budget(locations, sizes, _MAX_ELEMENTS)):
        layers.append(Rescale.initial(names, scalars, sizes))
    if scales:
        layers.append(Warp.initial(scales, sizes))
    for i, group in enumerate(groups):
        # An element's stand-in covers the likelihood and the groups below it.
        felt = _likelihood_inputs(target).union(*(lower.parents for lower in groups[i + 1 :]))
        above = [name for name in locations + [g.name for g in groups[:i]] if name in felt]
        whole = _within_budget(above, sizes, _MAX_ELEMENTS)
        averaged = tuple(name for name in above if name not in whole)
        noise = tuple(name for name in scalars if name in felt)
        layer = Conditional.initial(group, whole, averaged, noise, sizes)
        # A support that says where each element lies implies data that pin each one down.
        located = np.size(getattr(constrain.supports[group.name], "loc", 0)) > 1
        layers.append(layer.centered() if located else layer)
    return prepend(target, *layers)
