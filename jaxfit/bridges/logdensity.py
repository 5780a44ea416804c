"""The bridge from one function, as BlackJAX takes it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfit._engine import inputs
from jaxfit.bridges.program import Sites
from jaxfit.bridges.slices import Slices, find_slices, on_slices
from jaxfit.bridges.translation import Translated, Translation, flattened
from jaxfit.core.bijectors import Compose, Supports, Values
from jaxfit.core.snapshot import Trace
from jaxfit.core.supports import Real
from jaxfit.posterior import Posterior


def from_logdensity(logdensity: Callable[[Any], Any], example: Any) -> Posterior:
    """The posterior of a log-density on the real numbers, in `auto` coordinates.

    Groups are found although the prior and the likelihood are one function, also where they are
    slices of one vector. There is no pointwise log likelihood, so nothing to compare or predict.

    Args:
        logdensity: From a position to a scalar. It includes the Jacobians of its own transforms.
        example: A position: a dict or another pytree of arrays, or one array, which results call
            "x". Chains start near it only if the density is not finite near zero.
    """
    if not callable(logdensity):
        raise ValueError(f"logdensity must be a function, not {type(logdensity).__name__}.")
    tree = jax.tree.map_with_path(_read, example, is_leaf=_is_list_of_numbers)
    params = flattened(tree if isinstance(tree, dict) or hasattr(tree, "_fields") else {"x": tree})
    if len(params) < len(jax.tree.leaves(tree)):
        raise ValueError(f"Two entries of example get the same name, among {list(params)}.")
    order = [name for name in (example if isinstance(example, dict) else ()) if name in params]
    supports: Supports = {name: Real(params[name].shape) for name in [*order, *params]}
    density = partial(_call, logdensity, jax.tree.structure(tree), tuple(params))
    try:
        traced = Trace(density, params)
    except (TypeError, IndexError, KeyError) as error:
        raise ValueError(f"logdensity cannot be traced at this example: {error!r}") from error
    slices = find_slices(traced, params)
    name = getattr(getattr(logdensity, "func", logdensity), "__name__", "").strip("<>") or "model"
    run = partial(_run, traced, slices)
    return Translated(Translation(name, supports, run, base=Compose(*slices), example=params))


def _is_list_of_numbers(node: Any) -> bool:
    return isinstance(node, list) and all(np.isscalar(x) or _is_list_of_numbers(x) for x in node)


def _read(path: Any, leaf: Any) -> np.ndarray:
    return inputs.array(f"example{jax.tree_util.keystr(path)}", leaf).astype(float)


def _call(logdensity: Any, structure: Any, names: tuple[str, ...], params: Values) -> Array:
    result = logdensity(jax.tree.unflatten(structure, [params[name] for name in names]))
    shape = getattr(result, "shape", None)
    if shape is None or result.size != 1:
        found = f"a {type(result).__name__}" if shape is None else f"shape {shape}"
        raise ValueError(f"logdensity must return a scalar, not {found}. Sum its terms.")
    return jnp.reshape(result, ())


def _run(density: Callable[[Values], Array], slices: list[Slices], params: Values) -> Sites:
    return Sites({"logdensity": on_slices(density, slices, params)}, {}, {}, {})
