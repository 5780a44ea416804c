"""Whether fits describe the same observations, whatever each of them calls those."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit.core.target import Target
from jaxfit.core.tied import Tied
from jaxfit.posterior import Posterior
from jaxfit.results.write import data_name

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_PROBES = 16  # Elements of each parameter.

Arrays = dict[str, np.ndarray]


def _recorded(fit: "DataTree") -> Arrays:
    """The observations. Without `Model.observed`, the predictors are among them."""
    found = fit["observed_data"].data_vars if "observed_data" in fit.children else {}
    return {str(name): array.values for name, array in found.items() if array.size > 1}


@jax.jit
def _terms(target: Target, params: Any) -> jax.Array:
    return target.pointwise(params)


def _probes(post: Posterior) -> list[Arrays]:
    """Parameters that are zero where they may be, but for one of them or one element."""
    base = {}
    for name, support in post.supports.items():
        low, high = support.bounds
        middle = support.constrain(np.zeros(support.free_shape))[0]  # type: ignore[arg-type]
        may_vanish = (
            (np.asarray(low) < 0) & (np.asarray(high) > 0) & (not isinstance(support, Tied))
        )
        base[name] = np.where(may_vanish, 0.0, middle)
    probes = [base]
    for name, value in base.items():
        elements = np.eye(min(value.size, _MOST_PROBES), value.size).reshape(-1, *value.shape)
        probes += [base | {name: value + step / 2} for step in (1, *elements)]
    return probes


def _predictors(post: Posterior) -> set[str]:
    """The data arrays that the likelihood does not describe, for a model that does not say.

    A predictor stops mattering where its coefficient is zero. An outcome matters wherever any of
    the data does.
    """
    target = post.target
    paths, structure = jax.tree.flatten_with_path(target.data)
    leaves, shuffled = [leaf for _, leaf in paths], {}
    for i, (path, leaf) in enumerate(paths):
        if np.size(leaf) > 1 and np.any(leaf != leaf.flat[0]):
            data = jax.tree.unflatten(structure, [*leaves[:i], np.roll(leaf, 1), *leaves[i + 1 :]])
            shuffled[data_name(path)] = replace(target, data=data)
    outcomes = set(shuffled)
    for params in _probes(post):
        if np.isfinite(terms := _terms(target, params)).all():
            felt = {n for n, t in shuffled.items() if not np.array_equal(_terms(t, params), terms)}
            outcomes &= felt or outcomes
    return set(shuffled) - outcomes if outcomes else set()


def _unmatched(arrays: Arrays, others: Arrays) -> list[str]:
    return [
        name
        for name, values in arrays.items()
        if not any(np.array_equal(values.ravel(), x.ravel(), True) for x in others.values())
    ]


def require_same_observations(
    fits: Mapping[Any, "DataTree"], posts: Mapping[Any, Posterior | None]
) -> None:
    """Of any two fits, the observations of one must all be among those of the other."""
    observed = {name: _recorded(fit) for name, fit in fits.items()}
    for name, post in posts.items() if len(fits) > 1 else ():
        if post and post.model.observed is None and len(observed[name]) > 1:
            predictors = _predictors(post)
            observed[name] = {key: x for key, x in observed[name].items() if key not in predictors}
    for (first, a), (second, b) in itertools.combinations(observed.items(), 2):
        if (own := _unmatched(a, b)) and (other := _unmatched(b, a)):
            same = [key for key in own if key in other]
            fault = f"{same[0]!r} differs" if same else f"{own[0]!r} is not {other[0]!r}"
            raise ValueError(
                f"{first!r} and {second!r} are fits of different data: {fault}. If that is only "
                "a predictor, name the observations with Model(observed=...)."
            )
