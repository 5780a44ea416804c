"""Whether a run's divergences matter, and where they are."""

from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import scipy  # Its subpackages load on first use.

from jaxfit.results.read import Parameter, parameters

if TYPE_CHECKING:
    from xarray import DataTree

MAX_DIVERGENT = 0.001
_FEWEST = 2  # One divergence does not gather anywhere.
_END = 0.3  # The share of the other draws that an end may hold.
_CHANCE = 0.03  # How often scattered divergences may seem to gather, at any end of any element.
_MOST_DIVERGENT, _MOST_OTHERS = 50, 2000  # The draws that are compared.


class Site(NamedTuple):
    """Where divergences gather, such as `Site("tau", "tau[2]", "small")`."""

    parameter: str
    element: str
    end: Literal["small", "large"]


def _some(parameter: Parameter, mask: np.ndarray, most: int) -> np.ndarray:
    """Evenly spaced draws of those in `mask`, as (draw, element)."""
    return parameter.draws[tuple(at[:: -(-len(at) // most)] for at in np.nonzero(mask))]


def _shares_below(parameter: Parameter, diverging: np.ndarray) -> np.ndarray:
    """Of the other draws, for each divergent draw and element. Ties count as half."""
    others = _some(parameter, ~diverging, _MOST_OTHERS)
    divergent = _some(parameter, diverging, _MOST_DIVERGENT)
    excess = np.array([(others < x).sum(0) - (others > x).sum(0) for x in divergent])
    return (1 + excess / (len(others) + 1)) / 2


def site(fit: "DataTree", diverging: np.ndarray) -> Site | None:
    """The end of an element at which most divergent draws lie, if chance cannot explain that.

    Where divergences are scattered, the share of draws beyond each is uniform. Fisher's method
    combines those shares.

    Args:
        diverging: Booleans with axes (chain, draw).
    """
    if diverging.sum() < _FEWEST or diverging.all():
        return None
    found = parameters(fit)
    below = np.hstack([_shares_below(parameter, diverging) for parameter in found])
    beyond = np.hstack([below, 1 - below])
    surprise = -np.log(beyond).sum(0) * (np.median(beyond, axis=0) < _END)
    if scipy.special.gammaincc(len(beyond), surprise.max()) * len(surprise) > _CHANCE:
        return None
    large, index = divmod(int(surprise.argmax()), below.shape[1])
    parameter, i = [(each, i) for each in found for i in range(each.draws.shape[2])][index]
    return Site(parameter.name, parameter.element(i), "large" if large else "small")


def complaint(diverging: np.ndarray, where: Site | None) -> str | None:
    """The reason why these divergences fail a run, if they do.

    Even a few that gather mark a region which the chains cannot enter, whatever its mass.
    """
    count = f"{diverging.sum()} of {diverging.size} draws were divergent"
    if where:
        return f"{count}, mostly where {where.element} is {where.end}."
    return f"{count}." if diverging.mean() > MAX_DIVERGENT else None
