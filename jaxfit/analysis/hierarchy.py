"""The location-scale groups of a posterior or of its fits, and how to say what they are."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from jaxfit.analysis.origin import find_posterior
from jaxfit.auto.groups import Group
from jaxfit.auto.search import find_groups
from jaxfit.posterior import Posterior
from jaxfit.results.groups import GroupRecord, groups_held, recorded_groups

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_NAMES = 20  # In one sentence.


def groups_of(post: Posterior) -> list[Group]:
    """Those that its log prior shows, and any others that its own `Auto` describes."""
    found = {g.name: g for g in find_groups(post.with_parametrization("centered").target)}
    return [*found.values(), *(g for g in groups_held(post.target) if g.name not in found)]


def groups_in(fits: Collection["DataTree"], post: Posterior | None = None) -> list[GroupRecord]:
    """The groups of some fits of one model: as one of them records them, or else by a search."""
    if recorded := max(map(recorded_groups, fits), key=len):
        return recorded
    post = next(filter(None, (find_posterior(fit, post) for fit in fits)), None)
    return [] if post is None else list(map(GroupRecord.of, groups_of(post)))


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _sentence(group: GroupRecord) -> str:
    size = " x ".join(f"{n:,}" for n in group.shape or [1])
    parents = {"location": group.locations, "scale": group.scales}
    follows = [f"whose {part} follows {_listed(names)}" for part, names in parents.items() if names]
    elements = f"{size} element{'s' * (size != '1')} {group.coupling}".strip()
    clauses = elements, "non-centered as written" * group.standard, " and ".join(follows)
    return f"Found the group {group.name}: {', '.join(filter(None, clauses))}."


def in_words(post: Posterior) -> list[str]:
    """A sentence for each group, and one for the parameters that are left as written."""
    groups = {group.name: GroupRecord.of(group) for group in groups_of(post)}
    sentences = [*map(_sentence, groups.values())] or [
        "No group was found: no parameter has a location or a scale that follows another."
    ]
    rest = [n for n in post.with_parametrization("centered").target.slices if n not in groups]
    return [*sentences, f"Left as written: {_listed(rest)}."]
