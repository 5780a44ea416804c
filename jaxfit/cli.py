"""The command line: `jaxfit list` and `jaxfit study`."""

import argparse
import itertools
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from jaxfit import _inputs
from jaxfit._version import __version__
from jaxfit.comparison import compare
from jaxfit.diagnostics import SamplingWarning
from jaxfit.catalogue import ENTRIES, load
from jaxfit.study import Study, parametrizations, to_json

BAD_INPUT, INTERRUPTED = 2, 130


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], text: int = 1
) -> None:
    """Prints plain cells in full, however narrow the terminal. `text` columns align left."""
    table = Table(
        title=title, box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False, padding=(0, 0, 0, 1)
    )
    for i, name in enumerate(header):
        table.add_column(name, justify="left" if i < text else "right")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False, emoji=False, width=200).print(table)


def _list(args: argparse.Namespace) -> None:
    rows = [
        (name, ", ".join(parametrizations(name)), entry.summary, str(load(name, "centered").dim))
        for name, entry in ENTRIES.items()
    ]
    print_table("Catalogue", ["name", "parametrizations", "what it is", "dim"], rows, text=3)


def _report(study: Study) -> None:
    header = ["form", "ESS", "ESS/s", "ESS/1000\ngradients", "diver-\ngences", "R-hat"]
    header += ["compile\n(s)", "warm-up\n(s)", "draws\n(s)", "verdict"]
    rows = [
        (
            form,
            *(f"{value:,.0f}" for value in (s.ess, s.ess_per_second)),
            f"{s.ess_per_1000_gradients:.1f}",
            str(s.divergences),
            f"{s.r_hat:.3f}",
            *(f"{value:.2f}" for value in (s.compile_time, s.warmup_time, s.draw_time)),
            "ok" if s.ok else "FAILS",
        )
        for form, s in study.scores.items()
    ]
    title = "{name}: {chains} chains of {warmup} warm-up and {draws} draws"
    print_table(title.format(name=study.name, **study.settings), header, rows)
    for form, s in study.scores.items():
        for problem in s.problems:
            print(f"{form}: {problem['reason']} {problem['advice']}")


def _rank(studies: list[Study], out: Path) -> None:
    """Ranks studies of the same data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplingWarning)
        table = compare({study.name: study.fits["auto"] for study in studies})
    columns = ["elpd", "se", "p", "elpd_diff", "dse", "weight", "pareto_k"]
    rows = [(str(name), *(f"{row[c]:.2f}" for c in columns)) for name, row in table.iterrows()]
    print_table("Leave-one-out ranking, with stacking weights", ["model", *columns], rows)
    for warning in caught:
        print(warning.message)
    content = to_json({"ranking": table.to_dict("index")})
    (_new_folder(out, "ranking") / "ranking.json").write_text(content, encoding="utf-8")


def _new_folder(parent: Path, name: str) -> Path:
    """`parent/name`, or `name-2`, `name-3` and so on, so that earlier results stay."""
    candidates = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    folder = next(path for path in candidates if not path.exists())
    folder.mkdir()
    return folder


def _study(args: argparse.Namespace) -> None:
    for name in args.names:
        _inputs.choice("target", name, ENTRIES)
    args.out.mkdir(parents=True, exist_ok=True)
    settings = {key: getattr(args, key) for key in ("chains", "warmup", "draws", "seed")}
    by_data: dict[int, list[Study]] = {}
    for name in dict.fromkeys(args.names):
        study = Study.run(name, **settings)
        by_data.setdefault(id(ENTRIES[name].data), []).append(study)
        _report(study)
        study.save(folder := _new_folder(args.out, name))
        print(f"Wrote {folder}\n")
    for studies in by_data.values():
        if len(studies) > 1:
            _rank(studies, args.out)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxfit", description="Study how parametrizations sample.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("list", help="show the catalogue").set_defaults(run=_list)
    study = commands.add_parser(
        "study",
        help="sample each parametrization of a target",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    study.add_argument("names", nargs="+", metavar="NAME", help="targets from `jaxfit list`")
    study.add_argument("--out", type=Path, default="results", help="gets a new folder per target")
    study.add_argument("--chains", type=int, default=4, help="number of chains")
    study.add_argument("--warmup", type=int, default=2000, help="warm-up iterations of each")
    study.add_argument("--draws", type=int, default=10000, help="kept iterations of each")
    study.add_argument("--seed", type=int, default=0, help="random seed")
    study.set_defaults(run=_study)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit code."""
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (ValueError, OSError) as error:
        print(f"jaxfit: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jaxfit: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
