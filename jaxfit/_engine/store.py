"""Executables on disk, found without tracing them.

JAX's own cache looks a program up by its text, so a later process would still import BlackJAX and
trace NUTS, which takes longer than a small fit. Here the key is all that the text follows from:
this package's source, the libraries, JAX's settings, the machine and the arguments' structure.
"""

import contextlib
import functools
import hashlib
import marshal
import os
import pickle
import platform
import time
import uuid
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.tree_util import PyTreeDef

from jaxfit._engine import config

_PACKAGE, _IMPORTED = Path(__file__).parents[1], time.time()
_LIBRARIES = "jax", "jaxlib", "blackjax", "optax", "numpy"
_FOREIGN = ...  # Stands for a user's code, whose meaning only tracing can tell.


def _parts(value: Any) -> Any:
    """What an object of a known type consists of, or None if that does not settle what it does."""
    match value:
        case tuple() | list():
            return value
        case dict():
            return list(value.items())
        case np.ndarray():
            return value.dtype.str, value.shape, value.tobytes()
        case PyTreeDef():
            return value.node_data(), value.children()
        case FunctionType() if Path(value.__code__.co_filename).is_relative_to(_PACKAGE):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return marshal.dumps(value.__code__, 2), value.__defaults__, cells
    return [vars(value)] if type(value).__module__.startswith("jaxfit.") else None


def _describe(value: Any) -> Iterator[Any]:
    """Plain values that identify `value`."""
    kind = value if isinstance(value, type) else type(value)
    if kind.__module__.partition(".")[0] not in {"jaxfit", "builtins", *_LIBRARIES}:
        yield _FOREIGN
    elif isinstance(value, type | int | float | str | bytes | None):
        yield value
    elif (parts := _parts(value)) is None:
        yield _FOREIGN
    else:
        yield kind, len(parts)
        for part in parts:
            yield from _describe(part)


def is_foreign(value: Any) -> bool:
    """Whether a function, a model or a bijector has any code in it but this package's."""
    return any(part is _FOREIGN for part in _describe(value))


@functools.lru_cache(maxsize=64)
def has_foreign_structure(structure: PyTreeDef) -> bool:
    return is_foreign(structure)


@functools.cache
def _sources() -> list[Path]:
    return sorted(_PACKAGE.rglob("*.py"))


@functools.cache
def _installation() -> tuple[Any, ...]:
    source = hashlib.sha256(b"".join(map(Path.read_bytes, _sources()))).digest()
    machine = platform.node(), np.show_config("dicts")["SIMD Extensions"]
    return source, [version(name) for name in _LIBRARIES], machine


def _edited() -> bool:
    """Whether the source on disk may no longer be what this process runs."""
    return any(not path.exists() or path.stat().st_mtime > _IMPORTED for path in _sources())


def locate(program: Any, trace_foreign: Callable[[], str | None]) -> Path | None:
    """The file for an executable, or None if it is not to be kept.

    Args:
        program: The functions and the structure of their arguments.
        trace_foreign: Gives the text of all that the program runs of a user's code, or None.
    """
    enabled = config.executables and jax.config.jax_enable_compilation_cache
    if not enabled or jax.default_backend() != "cpu" or jax.process_count() > 1 or _edited():
        return None
    description = list(_describe(program))
    if (text := trace_foreign() if _FOREIGN in description else "") is None:
        return None
    settings = jax.config.values, os.environ.get("XLA_FLAGS"), jax.local_device_count()
    key = repr((description, text, settings, _installation()))
    return Path(config.executables, hashlib.sha256(key.encode()).hexdigest())


def load(path: Path) -> Any:
    """The executable, or None if the file is missing, damaged or half written."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(payload := content[32:]).digest() == content[:32]:
            path.touch()
            (code, inputs, outputs), ids = pickle.loads(payload)
            devices = [jax.devices()[i] for i in ids]
            return deserialize_and_load(code, inputs, outputs, execution_devices=devices)
    return None


def afresh(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` under a name that JAX's cache does not know. What that loads is saved without code."""
    renamed: Any = functools.partial(fn)
    renamed.__name__ = f"kept_{uuid.uuid4().hex}"
    return renamed


def save(path: Path, compiled: Any) -> None:
    """Keeps what was compiled from `afresh`, and removes the least used beyond the size bound."""
    ids = [device.id for device in compiled.runtime_executable().local_devices()]
    with contextlib.suppress(OSError, NotImplementedError):
        payload = pickle.dumps((serialize(compiled), ids))
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.write_bytes(hashlib.sha256(payload).digest() + payload)
        room = config.CACHE_BYTES
        for entry in sorted(os.scandir(path.parent), key=lambda entry: -entry.stat().st_mtime):
            if (room := room - entry.stat().st_size) < 0:
                os.remove(entry)
