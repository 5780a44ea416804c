"""Takes a posterior from a user's Python file, named as FILE.py:NAME."""

import contextlib
import inspect
import runpy
import sys
import traceback
import types
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxfit.posterior import Posterior, require_posterior


@contextlib.contextmanager
def _as_python_would_run(file: Path) -> Iterator[None]:
    """With no arguments, and its folder first on the path.

    What it imports from there is then forgotten, since another folder may have the same names.
    """
    folder, argv, known = file.resolve().parent, sys.argv, set(sys.modules)
    sys.argv = [str(file)]
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.argv = argv
        # It stays at the end, for functions that import when they are called.
        sys.path[:] = [*(entry for entry in sys.path if entry != str(folder)), str(folder)]
        for name in sys.modules.keys() - known:
            top = name.partition(".")[0]
            source = Path(getattr(sys.modules[name], "__file__", None) or "")
            beside = source == folder / f"{top}.py" or source.is_relative_to(folder / top)
            if beside and top not in known:
                del sys.modules[name]


def _failure(file: Path, error: BaseException) -> ValueError:
    """Names the last line of the file that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    lines, text = [frame.lineno for frame in frames if frame.filename == str(file)], str(error)
    if isinstance(error, SyntaxError) and error.filename == str(file):
        lines, text = [error.lineno], error.msg
    place = f"{file}, line {lines[-1]}" if lines and lines[-1] else file
    return ValueError(f"{place}: {type(error).__name__}: {' '.join(text.split())}")


def _takes_no_arguments(value: Any) -> bool:
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return not isinstance(value, type)


def _is_numpyro_model(error: BaseException) -> bool:
    """Whether a function failed because it drew from NumPyro outside of any handler."""
    frames = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return "numpyro.primitives" in frames and "numpyro.handlers" not in frames


class Script:
    """A file that has been run once, and not as `__main__`."""

    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise ValueError(f"There is no file {file}.")
        self.file, self._module = file, f"script_{uuid.uuid4().hex}"
        with self._running():
            self._names = runpy.run_path(str(file), run_name=self._module)
        # A dataclass that one of its functions defines will look its module up.
        sys.modules[self._module] = types.ModuleType(self._module)
        vars(sys.modules[self._module]).update(self._names)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with _as_python_would_run(self.file):
                yield
        except (Exception, SystemExit) as error:
            raise _failure(self.file, error) from error

    def _offer(self) -> str:
        posts = [name for name, value in self._names.items() if isinstance(value, Posterior)]
        functions = [
            name
            for name, value in self._names.items()
            if inspect.isfunction(value)
            and value.__module__ == self._module
            and _takes_no_arguments(value)
        ]
        offer = f"Its posteriors are: {', '.join(posts)}." if posts else "It holds no Posterior."
        return offer + f" Its functions of no arguments: {', '.join(functions)}." * bool(functions)

    def posterior(self, name: str) -> Posterior:
        """The posterior of this name, or the one that a function of this name returns."""
        if name not in self._names:
            fault = f"has no {name!r}" if name else f"needs a name, as in {self.file}:NAME"
            raise ValueError(f"{self.file} {fault}. {self._offer()}")
        found, what = self._names[name], f"{self.file}:{name}"
        if _takes_no_arguments(found):
            try:
                with self._running():
                    found, what = found(), f"{what}()"
            except ValueError as error:
                if not _is_numpyro_model(error.__cause__ or error):
                    raise
        try:
            require_posterior(found)
        except ValueError as error:
            raise ValueError(f"{what}: {error}") from None
        return found
