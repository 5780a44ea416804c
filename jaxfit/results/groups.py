"""What a fit records of its model's location-scale groups."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from jaxfit.auto.groups import Group
from jaxfit.auto.layout import Layout
from jaxfit.core.bijectors import Constrain
from jaxfit.core.target import Target

if TYPE_CHECKING:
    from xarray import DataTree


class GroupRecord(NamedTuple):
    """A group without its model, so that a file can hold it.

    Attributes:
        scales: The parameters that its prior's scale follows.
        locations: Its other parents, which only the location follows.
        positive: Those of itself and its parents whose supports hold no negative number.
        coupling: How its elements are tied to each other, in words. It is empty if they are not.
        standard: Whether it is non-centered as it is written.
    """

    name: str
    shape: list[int]
    locations: list[str]
    scales: list[str]
    positive: list[str]
    coupling: str
    standard: bool

    @classmethod
    def of(cls, group: Group) -> Self:
        constrain = group.base.bijector.parts[0]
        assert isinstance(constrain, Constrain)
        lows = {n: constrain.supports[n].bounds[0] for n in (group.name, *group.parents)}
        locations = [name for name in group.parents if name not in group.scales]
        positive = [name for name, low in lows.items() if np.all(np.asarray(low) >= 0)]
        shape = list(constrain.supports[group.name].shape)
        ties = _coupling(group.layout), group.is_standard
        return cls(group.name, shape, locations, list(group.scales), positive, *ties)


def _coupling(layout: Layout) -> str:
    if layout.is_banded:
        return "in a series"
    return f"correlated in blocks of {layout.length}" if layout.bands else ""


def groups_held(target: Target) -> list[Group]:
    """The groups that a target's coordinates were built from. Nothing is searched for."""

    def candidates(part: Any) -> list[Any]:
        """A layer holds a field of groups, and a `NonCentered` has one bound to its `loc`."""
        field, loc = getattr(part, "field", None), getattr(part, "loc", None)
        return [*getattr(field, "groups", ()), *getattr(loc, "args", ())]

    return [x for part in target.bijector.parts for x in candidates(part) if isinstance(x, Group)]


def recorded_groups(fit: "DataTree") -> list[GroupRecord]:
    """There are none unless the fit's parametrization had found them."""
    written = json.loads(fit.attrs.get("groups", "[]"))
    return [GroupRecord(*(group[field] for field in GroupRecord._fields)) for group in written]
