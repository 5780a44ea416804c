"""`jaxfit list`, `study`, `explore` and `bench`."""

import argparse
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit import bench, plots, studies
from jaxfit._engine import inputs
from jaxfit.analysis.comparison import compare
from jaxfit.bench.results import to_json
from jaxfit.catalogue import ENTRIES, load
from jaxfit.cli.output import Folder, print_ranking, print_table, save_figures
from jaxfit.diagnostics import SamplingWarning

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree


def catalogue(args: argparse.Namespace) -> int:
    rows = [
        (name, ", ".join(entry.forms), entry.summary, str(load(name, "centered").dim))
        for name, entry in ENTRIES.items()
    ]
    print_table("Catalogue", ["name", "parametrizations", "what it is", "dim"], rows, text=3)
    return 0


def _options(args: argparse.Namespace) -> dict[str, Any]:
    given = {key: getattr(args, key) for key in ("chains", "warmup", "draws")}
    if args.seeds is not None:
        given["seeds"] = range(args.seed, args.seed + inputs.count("--seeds", args.seeds, 1))
    return {key: value for key, value in given.items() if value is not None}


def report(title: str, results: bench.Results) -> None:
    header, *rows = results.cells()
    skip = len({row[0] for row in rows}) == 1
    header = [name.replace(" (", "\n(").replace(" gr", "\ngr") for name in header]
    lengths = "{chains} chains of {warmup} warm-up and {draws} draws".format(**results.settings)
    print_table(f"{title}: {lengths}", header[skip:], [row[skip:] for row in rows], text=2 - skip)


def write(folder: Path, stem: str, results: bench.Results, figures: Mapping[str, "Figure"]) -> None:
    results.save(folder / f"{stem}.json")
    (folder / f"{stem}.md").write_text(results.markdown(), "utf-8")
    save_figures(folder, figures)


def _figures(fits: Mapping[str, "DataTree"]) -> dict[str, "Figure"]:
    figures = {f"trace_{form}": plots.trace(fit) for form, fit in fits.items()}
    reported = set(fits["auto"]["posterior"].data_vars)
    if {"mu", "sigma"} <= reported:
        figures["funnel"] = plots.funnel(fits)
    elif pair := next((p for p in (("x", "v"), ("x", "y")) if {*p} <= reported), None):
        figures["funnel"] = plots.funnel(fits, *pair, log=False)
    if "theta" in reported:
        figures["line"] = plots.line(fits["auto"])
    if "centering" in fits["auto"].children:
        figures["centering"] = plots.centering(fits["auto"])
    return figures


def _study(name: str, args: argparse.Namespace) -> "DataTree":
    """Returns the `auto` fit."""
    fits: dict[str, DataTree] = {}
    with (folder := Folder(args.out, name)).draft() as draft:
        options = _options(args)
        options["keep"] = lambda run, fit: fits.setdefault(run["sampler"], fit)
        report(name, results := bench.run([name], ENTRIES[name].forms, **options))
        for run in (run for run in results.runs if run["seed"] == args.seed):
            for problem in run["problems"]:
                print(f"{run['sampler']}: {problem['reason']} {problem['advice']}".strip())
        write(draft, "study", results, _figures(fits))
    print(f"Wrote {folder.path}\n")
    return fits["auto"]


def study(args: argparse.Namespace) -> int:
    for name in args.names:
        inputs.choice("target", name, ENTRIES)
    by_data: dict[bytes, dict[str, DataTree]] = {}
    for name in dict.fromkeys(args.names):
        if "theta" in (fit := _study(name, args))["posterior"].data_vars:
            by_data.setdefault(fit["observed_data"].dataset["y"].values.tobytes(), {})[name] = fit
    for fits in (fits for fits in by_data.values() if len(fits) > 1):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SamplingWarning)
            table = compare(fits)
        print_ranking(table, next(iter(fits.values()))["observed_data"]["point"].values)
        for warning in (w for w in caught if w.category is SamplingWarning):
            print(warning.message)
        with Folder(args.out, "ranking").draft() as draft:
            (draft / "ranking.json").write_text(to_json({"ranking": table.to_dict("index")}))
            save_figures(draft, {"ranking": plots.ranking(table)})
    return 0


def explore(args: argparse.Namespace) -> int:
    with (folder := Folder(args.out, args.topic)).draft() as draft:
        results, figure = getattr(studies, args.topic)(**_options(args))
        report(args.topic, results)
        write(draft, args.topic, results, {args.topic: figure})
    print(f"Wrote {folder.path}")
    return 0


def benchmark(args: argparse.Namespace) -> int:
    def samplers(name: str) -> dict[str, bench.Jaxfit]:
        forms = [form for form in ENTRIES[name].forms if form in (args.forms or [form])]
        if not forms:
            raise ValueError(f"{name} has none of those forms. It has {ENTRIES[name].forms}.")
        return {
            form + (method != "auto") * f", {method}": bench.Jaxfit(form, chain_method=method)
            for form, method in itertools.product(forms, args.chain_methods)
        }

    for form in args.forms or ():
        inputs.choice("form", form, {f: 0 for entry in ENTRIES.values() for f in entry.forms})
    args.out.mkdir(parents=True, exist_ok=True)
    path = args.out / "benchmark.json"
    results = bench.run(args.names or list(ENTRIES), samplers, path=path, **_options(args))
    report("Benchmark", results)
    write(args.out, "benchmark", results, {"benchmark": plots.benchmark(results)})
    print(f"Wrote {args.out}")
    return 0
