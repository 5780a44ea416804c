"""A progress bar on standard error that counts divergences as they come."""

import contextlib
import sys
from collections.abc import Callable, Iterator

Report = Callable[[int, int], None]


@contextlib.contextmanager
def bar(shown: bool | None, label: str, total: int) -> Iterator[Report]:
    """Yields a function that takes a block's iterations and divergences.

    Args:
        shown: None shows the bar only where someone is watching: a terminal or a notebook.
    """
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if shown is None else shown):
        yield lambda iterations, divergences: None
        return

    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(f"{label:8}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[divergences]} divergences"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False
    ) as display:
        task = display.add_task(label, total=total, divergences=0)

        def report(iterations: int, divergences: int) -> None:
            so_far = display.tasks[0].fields["divergences"] + divergences
            display.update(task, advance=iterations, divergences=so_far)

        yield report
