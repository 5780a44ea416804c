"""Simulates new data from a fit."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxfit._engine import inputs, keys
from jaxfit._engine.labels import columns, positions
from jaxfit._engine.store import is_foreign
from jaxfit.analysis.origin import natural, posterior_of
from jaxfit.mistakes.indices import refuse_in
from jaxfit.posterior import Posterior
from jaxfit.results.draws import require_memory
from jaxfit.results.read import labels_of
from jaxfit.results.write import axes_of

if TYPE_CHECKING:
    from xarray import Dataset, DataTree


def _by_position(fit: "DataTree", post: Posterior, name: str, value: Any) -> Any:
    """An argument that is named after a labelled axis, as indices or as columns in its order."""
    if name in post.lost_labels:
        raise ValueError(
            f"The axis {name!r} lost its labels when with_data changed its length. Build the "
            "Posterior with coords for the new data."
        )
    labels = post.coords.get(name, labels_of(fit).get(name))
    if labels is None:
        return value
    return (columns if inputs.is_table(value) else positions)(name, value, labels)


def predict(
    fit: "DataTree", post: Posterior | None = None, *, seed: Any = 0, **new: Any
) -> "Dataset":
    """Posterior predictive draws: of the observed rows again, or of new ones.

    Args:
        fit: A fit of a model that has a `predict` function, as all of `jaxfit.models` do.
        post: Only for a saved fit of your own model.
        **new: The new rows. A line takes `x` and `y_err`. A hierarchy takes the `trials` or the
            `se` of new groups. A regression takes `group` labels, old or new, and `covariate`.

    Returns:
        Variables with the axes (chain, draw, row). `summary` turns them into intervals.
    """
    import xarray as xr

    post = posterior_of(fit, post)
    if (simulate := post.model.predict) is None:
        raise ValueError(f"The model {post.model.name!r} has no predict function.")
    target, flat = natural(fit, post)
    new = {name: _by_position(fit, post, name, value) for name, value in new.items()}

    def one(row: tuple[jax.Array, jax.Array]) -> Any:
        return simulate(target.split(row[0]), target.data, keys.threefry_key(row[1]), **new)

    rows = flat.reshape(-1, target.dim)
    seeds = np.random.default_rng(keys.entropy(seed)).integers(
        2**32, size=(len(rows), 2), dtype="u4"
    )
    try:
        width = sum(t.size for t in jax.eval_shape(one, (rows[0], seeds[0])).values())
    except TypeError as error:
        raise ValueError(f"The model cannot predict from {list(new)}: {error}") from error
    if is_foreign(simulate):
        name = f"predict, given {', '.join(new)}," if new else "predict"
        refuse_in(name, lambda row, _: one((row, seeds[0])), rows[0], None)
    require_memory(len(rows) * width, "The predictions", "Thin the fit, or predict fewer rows.")
    values = jax.jit(lambda *row: jax.lax.map(one, row))(rows, seeds)

    result = xr.Dataset(coords={dim: fit["posterior"][dim].values for dim in ("chain", "draw")})
    for name, array in values.items():
        axes = axes_of(post, name, array.shape[1:])
        draws = np.asarray(array).reshape(*flat.shape[:2], *array.shape[1:])
        result[name] = xr.DataArray(draws, None if new else axes, ["chain", "draw", *axes])
    return result
