"""Progress bars on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
Report = Callable[[int, int], None]


@contextlib.contextmanager
def bar(
    shown: bool | None, label: str, total: int, counted: str = "divergences"
) -> Iterator[Report]:
    """Yields a function that takes a block's iterations and divergences.

    Args:
        shown: None shows the bar only where someone is watching: a terminal or a notebook.
    """
    notebook = "ipykernel" in sys.modules
    if not (sys.stderr.isatty() or notebook if shown is None else shown):
        yield lambda iterations, divergences: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description:8}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn(counted and f"{{task.fields[count]}} {counted}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # Rich's own display for notebooks needs ipywidgets. A plain line needs nothing.
    console = Console(stderr=True, force_jupyter=False, force_terminal=notebook or None)
    with progress.Progress(*columns, console=console, redirect_stdout=False) as display:
        task = display.add_task(label, total=total, count=0)

        def report(iterations: int, divergences: int) -> None:
            so_far = display.tasks[0].fields["count"] + divergences
            display.update(task, advance=iterations, count=so_far)

        yield report


def steps(shown: bool | None, label: str, items: Sequence[T]) -> Iterator[T]:
    """Yields the items under a bar."""
    with bar(shown if items else False, label, len(items), counted="") as report:
        for item in items:
            yield item
            report(1, 0)
