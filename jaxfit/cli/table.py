"""Reads named columns from a CSV or TSV file, or says which row and column are wrong."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_MOST_BYTES = 500_000_000
_MOST_TITLE_ROWS = 100
_NUMBER = r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?"
# A line whose first cell starts with #, unless that is a spreadsheet's error or a quoted name.
_COMMENT = r"(?m)^[ ,;\t]*(\"(?=# ))?#(?!N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL)!|NAME\?).*"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


class Column(NamedTuple):
    name: str
    kind: Literal["real", "count", "text"] = "real"
    required: bool = True


class Table(NamedTuple):
    """The columns that were found, by role.

    Attributes:
        headers: Each role's header, as the file spells it.
        rows: Each value's row in the file, counting from 1 as a spreadsheet does.
        unused: The other headers.
        comments: The rows below the header that start with #, and were skipped.
    """

    values: dict[str, np.ndarray]
    headers: dict[str, str]
    rows: np.ndarray
    unused: list[str]
    comments: list[int]


def _key(header: str) -> str:
    """What is left of a header without its case, spaces and separators."""
    return re.sub(r"[\s_#-]", "", header).casefold()


def _find_header(text: str, names: list[str]) -> tuple[str, int, list[str]]:
    """The separator, the index and the cells of the first row that has all of `names`."""
    candidates = [
        (separator, i, [cell.strip() for cell in cells])
        for i, line in enumerate(text.split("\n", _MOST_TITLE_ROWS)[:_MOST_TITLE_ROWS])
        for separator in ",;\t"
        for cells in csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True)
    ]

    def missing(cells: list[str]) -> list[str]:
        return [name for name in names if _key(name) not in map(_key, cells)]

    for candidate in candidates:
        if not missing(candidate[2]):
            return candidate
    if not text.strip():
        raise ValueError("The file is empty.")
    nearest = min(
        (cells for _, _, cells in candidates),
        key=lambda cells: (
            len(missing(cells)),
            -sum(not re.fullmatch(_NUMBER, c) for c in cells if c),
        ),
    )
    raise ValueError(
        f"There is no column {', '.join(map(repr, missing(nearest)))}. The header seems to be "
        f"{[cell[:40] for cell in nearest[:30]]}. Name the columns with options, and separate them "
        "with commas, semicolons or tabs."
    )


def _refuse(cells: "pd.Series", bad: Any, reason: str) -> None:
    if bad.any():
        row = bad.idxmax()
        shown = f"{cells[row][:40]!r} {reason}" if cells[row] else "the cell is empty."
        raise ValueError(f"Row {row}, column {cells.name!r}: {shown}")


def _decimal_mark(numeric: list["pd.Series"], separator: str) -> str:
    """The mark that the cells show. 1,234 shows none, and passes only if its mark is usual."""
    usual = {",": ".", ";": ",", "\t": "."}[separator]
    marked = [(cells, cells.str.extract("([.,])", expand=False).dropna()) for cells in numeric]
    for cells, marks in marked:
        if len(clear := marks[~cells[marks.index].str.fullmatch(_THOUSANDS)]):
            return clear.iloc[0]
    for cells, marks in marked:
        _refuse(cells, marks != usual, "is ambiguous. Give the decimal mark with --decimal.")
    return usual


def _numbers(cells: "pd.Series", decimal: str) -> np.ndarray:
    other = ",."[decimal == ","]
    _refuse(
        cells,
        cells.str.contains(other, regex=False),
        f"has {other!r}, but the decimal mark is {decimal!r}.",
    )
    return cells.str.replace(",", ".").to_numpy(object).astype(float)


def _without_comments(body: str, separator: str, start: int) -> str:
    """Cuts each comment to its #, so that none of its quotes or separators is parsed."""
    if not (comments := list(re.finditer(_COMMENT, body))):
        return body
    firsts = re.findall(f"(?m)^[ {separator}]*([^#\\s{separator}][^{separator}\n]*)", body)
    if not all(re.fullmatch(_NUMBER, cell.strip()) for cell in firsts):
        for comment in comments:
            if re.match(f"[ {separator}]*#[0-9].*{separator}", comment[0]):
                row = start + 2 + body.count("\n", 0, comment.start())
                raise ValueError(
                    f"Row {row} starts with # and a digit, as a comment or a label may. Put a "
                    "space after a comment's #, and quote a label."
                )
    # Where every row starts with one, a # is part of the names.
    return re.sub(_COMMENT if firsts else r"(?m)^ *#(\s.*)?$", "#", body)


def _cells(text: str, separator: str, start: int, width: int) -> tuple["pd.DataFrame", list[int]]:
    """The rows below the header that are not empty, numbered as in the file, and the comments'."""
    import pandas as pd

    body = _without_comments("".join(text.split("\n", start + 1)[start + 1 :]), separator, start)
    widest = max(width, *(line.count(separator) + 1 for line in body.split("\n")))
    try:
        cells = pd.read_csv(
            io.StringIO(separator * (widest - 1) + "\n" + body),
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"The rows below the header cannot be read: {error}") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += start + 1
    comments = (cells[0] == "#") & (cells.iloc[:, 1:] == "").all(axis=1)
    cells = cells[(cells != "").any(axis=1) & ~comments]
    if cells.empty:
        raise ValueError("There are no rows below the header.")
    if (long := (cells.iloc[:, width:] != "").any(axis=1)).any():
        raise ValueError(
            f"Row {long.idxmax()} has more cells than the header. Quote any cell that holds "
            f"{separator!r}."
        )
    return cells, comments.index[comments].tolist()


def _refuse_joined_rows(cells: "pd.DataFrame", numeric: list[int], separator: str) -> None:
    """A quoted cell may hold line breaks, but two stray quotes swallow the rows between them."""

    def is_row(line: str) -> bool:
        parts = [part.strip(' "') for part in line.split(separator)]
        return all(i < len(parts) and re.fullmatch(_NUMBER, parts[i]) for i in numeric)

    broken = cells.apply(lambda column: column.str.contains("\n", regex=False)).any(axis=1)
    for row, record in cells[broken].iterrows():
        if sum(map(is_row, separator.join(record).split("\n"))) > 1:
            raise ValueError(
                f"Row {row} has a quote that is not closed, and takes in the rows below it. "
                "Delete it, or write a quote inside a quoted cell twice."
            )


def _refuse_total(cells: "pd.DataFrame", values: dict[str, np.ndarray], skipped: bool) -> None:
    """If rows were `skipped`, a total may have counted them."""
    named = cells.iloc[-1].str.match(r"(?i)(grand )?(total|sum|all|overall)s?\b").any()
    adds_up = any(v[-1] and np.isclose(v[-1], v[:-1].sum(), 1e-9, 0) for v in values.values())
    if len(cells) > 2 and named and (adds_up or skipped):
        raise ValueError(f"Row {cells.index[-1]} is a total of the rows above it. Delete it.")


def read(path: Path, columns: Mapping[str, Column], decimal: str | None = None) -> Table:
    """Reads the columns for each role. Only empty rows and comments are skipped."""
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"A table may have at most {_MOST_BYTES // 10**6} MB.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("The file is not UTF-8 text. Save it as CSV in UTF-8.") from None
    separator, start, header = _find_header(text, [c.name for c in columns.values() if c.required])
    cells, comments = _cells(text, separator, start, max(i for i, h in enumerate(header) if h) + 1)
    where = {}
    for role, column in columns.items():
        places = [i for i, name in enumerate(header) if name == column.name]
        places = places or [i for i, name in enumerate(header) if _key(name) == _key(column.name)]
        if len(places) > 1:
            raise ValueError(f"Columns {[i + 1 for i in places]} are all called {column.name!r}.")
        if places:
            where[role] = places[0]
    if '"' in text:
        _refuse_joined_rows(
            cells, [i for r, i in where.items() if columns[r].kind != "text"], separator
        )
    found = {role: cells[i].rename(header[i]) for role, i in where.items()}
    for each in found.values():
        _refuse(each, each == "", "")

    numeric = {
        r: c.str.replace("\u2212", "-") for r, c in found.items() if columns[r].kind != "text"
    }
    for role, each in numeric.items():
        _refuse(each, ~each.str.fullmatch(_NUMBER), "is not a plain number.")
        if columns[role].kind == "count":
            _refuse(each, each.str.fullmatch(_THOUSANDS), "is ambiguous. Write it in plain digits.")
    decimal = decimal or _decimal_mark(list(numeric.values()), separator)
    values = {role: _numbers(c, decimal) for role, c in numeric.items()}
    _refuse_total(cells, values, bool(comments))
    values |= {role: c.to_numpy(object) for role, c in found.items() if role not in numeric}
    headers = {role: str(c.name) for role, c in found.items()}
    unused = [name for name in header if name and name not in headers.values()]
    return Table(values, headers, cells.index.to_numpy(), unused, comments)
