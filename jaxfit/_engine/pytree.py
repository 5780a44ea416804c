"""Objects as pytrees: names, sizes and functions static, numbers traced."""

from typing import Any, Self

import jax
import numpy as np


class Static:
    """Marks objects that are compared by identity and never traced."""


_STATIC = str, int, Static


def _is_static(leaf: object) -> bool:
    return isinstance(leaf, _STATIC) or (callable(leaf) and not isinstance(leaf, Pytree))


class Pytree:
    """Registers every subclass as a pytree of its attributes.

    Floats and arrays are leaves, so changing them compiles nothing. Strings, Python integers and
    functions belong to the structure.
    """

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _trace(self, *names: str) -> None:
        """Makes leaves of these attributes, which are integers or flags."""
        vars(self).update({name: np.int64(getattr(self, name)) for name in names})

    def _flatten(self) -> tuple[list[Any], Any]:
        parts, structure = jax.tree.flatten(vars(self), is_leaf=Pytree.__instancecheck__)
        static = tuple(part if _is_static(part) else None for part in parts)
        traced = [part for part, fixed in zip(parts, static, strict=True) if fixed is None]
        return traced, (structure, static)

    @classmethod
    def _unflatten(cls, aux: Any, children: Any) -> Self:
        structure, static = aux
        traced = iter(children)
        parts = [next(traced) if fixed is None else fixed for fixed in static]
        self = object.__new__(cls)
        vars(self).update(structure.unflatten(parts))
        return self


class Box(Pytree):
    """Carries data into `jit` with its strings and integers static."""

    def __init__(self, content: Any) -> None:
        self.content = content
