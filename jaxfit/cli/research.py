"""`jaxfit list`, `explore` and `bench`, and the reports that they share with `study`."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit import bench, plots, studies
from jaxfit._engine import inputs
from jaxfit.analysis.hierarchy import in_words
from jaxfit.bench.gains import LEGEND
from jaxfit.bench.results import escape
from jaxfit.catalogue import ENTRIES, load
from jaxfit.cli import targets
from jaxfit.cli.output import Folder, print_table, printable, save_figures
from jaxfit.cli.targets import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BENCHMARK_FILES = "benchmark.md", "benchmark.png", "gains.md"


def catalogue(args: argparse.Namespace) -> int:
    rows = [
        (name, ", ".join(entry.forms), entry.summary, str(load(name, "centered").dim))
        for name, entry in ENTRIES.items()
    ]
    print_table("Catalogue", ["name", "parametrizations", "what it is", "dim"], rows, text=3)
    return 0


def options(args: argparse.Namespace) -> dict[str, Any]:
    keys = "chains", "warmup", "draws", "kernels", "adaptations"
    given = {key: getattr(args, key, None) for key in keys}
    if args.seeds is not None:
        given["seeds"] = range(args.seed, args.seed + inputs.count("--seeds", args.seeds, 1))
    return {key: value for key, value in given.items() if value is not None}


def _print_cells(title: str, cells: list[list[str]]) -> None:
    """With long headers on two lines, and no column for the target if there is only one."""
    header, *rows = cells
    skip = len({row[0] for row in rows}) == 1
    header = [re.sub(r" (?=\(|gradients)|(?<=from) ", "\n", name) for name in header]
    print_table(title, header[skip:], [row[skip:] for row in rows], text=2 - skip)


def report(title: str, results: bench.Results) -> None:
    lengths = "{chains} chains of {warmup} warm-up and {draws} draws".format(**results.settings)
    _print_cells(f"{title}: {lengths}", results.cells())


def report_gains(results: bench.Results) -> None:
    print()
    _print_cells("What the coordinates give, and what the sampler adds", results.cells(gains=True))
    print(*LEGEND, "", sep="\n")


def print_words(label: str, subject: Subject) -> list[str]:
    """Says what was found in a target, and returns the sentences."""
    sentences = in_words(subject.posterior())
    sentences += [f'There is no "{form}" form, as it needs a group.' for form in subject.lacks]
    print(*map(printable, [label, *sentences]), "", sep="\n", flush=True)
    return sentences


def write(
    folder: Path,
    stem: str,
    results: bench.Results,
    figures: Mapping[str, "Figure"],
    sentences: Sequence[str] = (),
) -> None:
    results.save(folder / f"{stem}.json")
    paragraphs = [*map(escape, sentences), results.markdown()]
    (folder / f"{stem}.md").write_text("\n\n".join(paragraphs), "utf-8")
    save_figures(folder, figures)


def write_gains(folder: Path, results: bench.Results) -> None:
    (folder / "gains.md").write_text(results.markdown(gains=True), "utf-8")


def explore(args: argparse.Namespace) -> int:
    with (folder := Folder(args.out, args.topic)).draft() as draft:
        results, figure = getattr(studies, args.topic)(**options(args))
        report(args.topic, results)
        write(draft, args.topic, results, {args.topic: figure})
    print(f"Wrote {folder.path}")
    return 0


def _require_own_folder(folder: Path) -> None:
    """Without saved runs beside them, files of these names are not an earlier benchmark's."""
    for name in () if (folder / "benchmark.json").exists() else _BENCHMARK_FILES:
        if os.path.lexists(folder / name):
            raise ValueError(f"{folder / name} would be overwritten. Choose another --out.")


def benchmark(args: argparse.Namespace) -> int:
    def samplers(label: str) -> dict[str, bench.Jaxfit]:
        return {
            name + (method != "auto") * f", {method}": bench.Jaxfit(form, chain_method=method)
            for name, form in subjects[label].forms.items()
            for method in args.chain_methods
        }

    _require_own_folder(args.out)
    subjects, sentences = targets.read(args.names or list(ENTRIES), args.forms), []
    for label, subject in subjects.items():
        if label not in ENTRIES:
            sentences += [f"{label}: {' '.join(print_words(label, subject))}"]
    args.out.mkdir(parents=True, exist_ok=True)
    sources = {label: subject.source for label, subject in subjects.items()}
    results = bench.run(sources, samplers, path=args.out / "benchmark.json", **options(args))
    report("Benchmark", results)
    write_gains(args.out, results)
    write(args.out, "benchmark", results, {"benchmark": plots.benchmark(results)}, sentences)
    if {*args.kernels, *args.adaptations} != {"auto"}:
        report_gains(results)
    print(f"Wrote {args.out}")
    return 0
