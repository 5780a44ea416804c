"""The command line: its arguments and its exit codes."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxfit import kernels, studies, warmup
from jaxfit._engine.config import enable_cache
from jaxfit._version import __version__
from jaxfit.chains.placement import METHODS
from jaxfit.cli import fit, research, study
from jaxfit.cli.output import printable
from jaxfit.models.lines import MODELS

BAD_INPUT, INTERRUPTED = 2, 130

_KINDS = {
    "line": "a straight line, with outliers",
    "binomial": "partially pooled rates",
    "normal": "partially pooled effects with standard errors",
}


def _command(commands: Any, name: str, about: str, **defaults: Any) -> argparse.ArgumentParser:
    """A command that samples. It has an option for each of the numbers among `defaults`."""
    parser = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
    helps = {
        "chains": "number of chains",
        "warmup": "warm-up iterations of each",
        "draws": "kept iterations of each",
        "seed": "random seed",
        "seeds": "how many seeds, counting from --seed",
        "out": "where results go",
    }
    defaults = {"chains": 4, "seed": 0, "out": Path("results")} | defaults
    for key in (key for key in helps if key in defaults):
        shown = "" if defaults[key] is None else f" (default: {defaults[key]})"
        parser.add_argument(f"--{key}", type=Path if key == "out" else int, help=helps[key] + shown)
    parser.set_defaults(**defaults)
    return parser


def _add_fit(commands: Any) -> None:
    kinds = commands.add_parser("fit", help="fit a model to a table").add_subparsers(
        required=True, metavar="KIND"
    )
    for kind, about in _KINDS.items():
        parser = _command(kinds, kind, about, run=fit.fit, kind=kind, warmup=1000, draws=1000)
        parser.add_argument("file", type=Path, help="a CSV or TSV file")
        for role, column in fit.COLUMNS[kind].items():
            optional = "" if column.required else ", if present; '' for none"
            about = f"default: {column.name}{optional}" if column.name else "default: none"
            parser.add_argument(f"--{role.replace('_', '-')}", metavar="COLUMN", help=about)
        if kind == "line":
            noises = [*MODELS, "all"]
            parser.add_argument(
                "--noise", choices=noises, default="mixture", help="default: mixture"
            )
            parser.add_argument("--no-scatter", action="store_true", help="no intrinsic scatter")
        example = "such as 'sigma=half_normal(0.5)'; may be repeated"
        parser.add_argument("--prior", action="append", default=[], help=example)
        parser.add_argument("--decimal", choices=".,", metavar="MARK", help="'.' or ','")
        parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def _add_samplers(parser: argparse.ArgumentParser, adaptations: list[str]) -> None:
    """The options whose every combination is a sampler."""
    parser.add_argument("--forms", nargs="+", metavar="FORM", help="default: each target's own")
    for option, names, default in (
        ("--kernels", kernels.NAMES, ["auto"]),
        ("--adaptations", warmup.NAMES, adaptations),
    ):
        about = f"default: {' '.join(default)}"
        parser.add_argument(option, nargs="+", choices=names, default=default, help=about)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("jaxfit", description="Fit models, and study how they sample.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_fit(commands)
    commands.add_parser("list", help="show the catalogue").set_defaults(run=research.catalogue)

    long = {"warmup": 2000, "draws": 10_000}
    names = "targets from `jaxfit list`, or a Posterior as FILE.py:NAME"
    about = "sample each parametrization of a target, with standard and with tuned warm-up"
    compare = _command(commands, "study", about, run=study.study, seeds=1, **long)
    compare.add_argument("names", nargs="+", metavar="NAME", help=names)
    _add_samplers(compare, adaptations=["standard", "tuned"])

    about, short = "run a study of reparametrization", {"warmup": 1000, "draws": 2000}
    explore = _command(commands, "explore", about, run=research.explore, seeds=5, **short)
    explore.add_argument("topic", choices=studies.__all__[1:])

    about, out = "benchmark targets, resuming the run in --out", Path("results/benchmark")
    bench = _command(commands, "bench", about, run=research.benchmark, seeds=3, out=out, **long)
    bench.add_argument("names", nargs="*", metavar="NAME", help=f"{names} (default: the catalogue)")
    _add_samplers(bench, adaptations=["auto"])
    bench.add_argument("--chain-methods", nargs="+", choices=METHODS, default=["auto"])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit code."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For labels that it cannot encode.
    try:
        enable_cache()
        return args.run(args)
    except (ValueError, OSError) as error:
        print(f"jaxfit: {printable(error)}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("jaxfit: interrupted", file=sys.stderr)
        return INTERRUPTED
