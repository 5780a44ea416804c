"""Tables on the terminal, and folders of results."""

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LONGEST_NAME = 60  # Characters, each of up to four bytes.


def printable(text: Any) -> str:
    """With control characters written out, so that no label can steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], text: int = 1
) -> None:
    """Prints plain cells in full, however narrow the terminal. `text` columns align left."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1))
    for i, name in enumerate(header):
        table.add_column(name, justify="left" if i < text else "right")
    for row in rows:
        table.add_row(*map(printable, row))
    print(printable(title), end="")
    Console(markup=False, highlight=False, emoji=False, width=400).print("", table)


def print_ranking(table: "pd.DataFrame", rows: Any) -> None:
    """The table of `compare`. `rows` numbers the observations."""
    columns = ["elpd", "se", "p", "elpd_diff", "dse", "weight"]
    cells = [
        (
            f"{name}" + ("" if row["ok"] else " (fails)"),
            *(f"{row[column]:.2f}" for column in columns),
            " ".join(str(rows[i]) for i in row["repaired"]),
        )
        for name, row in table.iterrows()
    ]
    title = "Leave-one-out ranking, with stacking weights"
    print_table(title, ["model", *columns, "rows refitted"], cells)


def file_name(label: str) -> str:
    """A name that any file system takes, and that stays in its folder."""
    return re.sub(r"[^\w-]+", "_", label)[:_LONGEST_NAME]


def save_figures(folder: Path, figures: Mapping[str, "Figure"]) -> None:
    for stem, figure in figures.items():
        figure.savefig(folder / f"{stem}.png", dpi=120)


class Folder:
    """Where results go. Its `draft` becomes `parent/name`, or `name-2` if that is taken."""

    def __init__(self, parent: Path, name: str) -> None:
        self.parent, self.name, self.path = parent, name, parent / name

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """So that earlier results stay, and a failure leaves nothing half-written."""
        self.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".jaxfit-", dir=self.parent))
        try:
            (scratch / "draft").mkdir()
            yield scratch / "draft"
            names = (f"{self.name}-{n}" if n > 1 else self.name for n in itertools.count(1))
            self.path = next(path for n in names if not os.path.lexists(path := self.parent / n))
            (scratch / "draft").rename(self.path)
        finally:
            shutil.rmtree(scratch)
