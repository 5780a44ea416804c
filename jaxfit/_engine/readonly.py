"""A posterior's data as users see it. Compiled code holds a copy, which an edit would not reach."""

from typing import Any, NoReturn

import jax
import numpy as np


def refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise ValueError(
        "A Posterior's data cannot be edited. post.with_data(name=value) gives a new Posterior."
    )


class _Array(np.ndarray):
    """An array whose refusal to be written to says what to do. Its copies may be written to."""

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self.flags.writeable:
            refuse()
        super().__setitem__(key, value)

    def __array_ufunc__(self, ufunc: Any, method: Any, /, *inputs: Any, **options: Any) -> Any:
        written = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(x, _Array) and not x.flags.writeable for x in written):
            refuse()
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        if "where" in options:
            options["where"] = _plain(options["where"])
        return getattr(ufunc, method)(*map(_plain, inputs), **options)

    def __repr__(self) -> str:
        return repr(_plain(self))


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, _Array) else value


class _Dict(dict[Any, Any]):
    __setitem__ = __delitem__ = __ior__ = refuse
    clear = pop = popitem = setdefault = update = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


jax.tree_util.register_pytree_with_keys(
    _Dict,
    lambda self: ([(jax.tree_util.DictKey(k), self[k]) for k in sorted(self)], tuple(sorted(self))),
    lambda keys, values: dict(zip(keys, values, strict=True)),  # type: ignore[arg-type, return-value]
)


def view(data: Any) -> Any:
    """The same dicts, tuples and arrays, which refuse every edit."""
    match data:
        case np.ndarray():
            data.flags.writeable = False
            return data.view(_Array)
        case dict():
            return _Dict({key: view(value) for key, value in data.items()})
        case tuple():
            return getattr(data, "_make", tuple)(map(view, data))
    return data
