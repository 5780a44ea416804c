"""A model's functions as jaxprs, with a name for each input."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxfit._engine.pytree import Box
from jaxfit.core.target import Target


def inputs(params: Any, data: Any) -> dict[str, Any]:
    """The arrays by name, such as "data['y']", in the order that a traced function takes them."""
    return {
        root + jax.tree_util.keystr(path): leaf
        for root, tree in (("params", params), ("data", data))
        for path, leaf in jax.tree.leaves_with_path(tree)
        if not isinstance(leaf, int | str)
    }


def trace(fn: Callable[[Any, Any], Any], params: Any, data: Any) -> Any:
    return jax.make_jaxpr(lambda box: fn(*box.content))(Box((params, data)))


def example(target: Target) -> dict[str, np.ndarray]:
    """Parameters of the right shapes."""
    return {name: np.zeros(s.shape) for name, s in target.model.supports(target.data).items()}
