"""`jaxfit list`, `study`, `explore` and `bench`."""

import argparse
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit import bench, plots, studies
from jaxfit._engine import inputs
from jaxfit.analysis.comparison import compare
from jaxfit.bench.crossing import SEPARATOR
from jaxfit.bench.gains import LEGEND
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
    keys = "chains", "warmup", "draws", "kernels", "adaptations"
    given = {key: getattr(args, key, None) for key in keys}
    if args.seeds is not None:
        given["seeds"] = range(args.seed, args.seed + inputs.count("--seeds", args.seeds, 1))
    return {key: value for key, value in given.items() if value is not None}


def _forms(name: str, wanted: Sequence[str] | None) -> list[str]:
    """A target's forms, or those of them that `--forms` names."""
    inputs.choice("target", name, ENTRIES)
    for form in wanted or ():
        inputs.choice("form", form, {f: 0 for entry in ENTRIES.values() for f in entry.forms})
    if not (forms := [form for form in ENTRIES[name].forms if not wanted or form in wanted]):
        raise ValueError(f"{name} has none of those forms. It has {ENTRIES[name].forms}.")
    return forms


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


def write(folder: Path, stem: str, results: bench.Results, figures: Mapping[str, "Figure"]) -> None:
    results.save(folder / f"{stem}.json")
    (folder / f"{stem}.md").write_text(results.markdown(), "utf-8")
    save_figures(folder, figures)


def _write_gains(folder: Path, results: bench.Results) -> None:
    (folder / "gains.md").write_text(results.markdown(gains=True), "utf-8")


def _main_fit(fits: Mapping[str, "DataTree"]) -> "DataTree":
    """The default sampler's, or else the last: each target's forms end with the fitted ones."""
    return fits.get("auto", [*fits.values()][-1])


def _figures(name: str, fits: Mapping[str, "DataTree"]) -> dict[str, "Figure"]:
    figures = {}
    for sampler, fit in fits.items():
        figure = figures[f"trace_{sampler.replace(SEPARATOR, '_')}"] = plots.trace(fit)
        figure.suptitle(f"{name}: {sampler}")
    # Each form's first sampler has the same kernel and adaptation, so only the coordinates differ.
    by_form = itertools.groupby(fits.items(), lambda item: item[1].attrs["parametrization"])
    alike = dict(next(samplers) for _, samplers in by_form)
    main = _main_fit(fits)
    reported = set(main["posterior"].data_vars)
    if {"mu", "sigma"} <= reported:
        figures["funnel"] = plots.funnel(alike)
    elif pair := next((p for p in (("x", "v"), ("x", "y")) if {*p} <= reported), None):
        figures["funnel"] = plots.funnel(alike, *pair, log=False)
    if "theta" in reported:
        figures["line"] = plots.line(main)
    if "centering" in main.children:
        figures["centering"] = plots.centering(main)
    return figures


def _study(name: str, forms: Sequence[str], args: argparse.Namespace) -> "DataTree":
    """Returns the fit that stands for the target in a ranking."""
    fits: dict[str, DataTree] = {}
    with (folder := Folder(args.out, name)).draft() as draft:
        options = _options(args)
        options["keep"] = lambda run, fit: fits.setdefault(run["sampler"], fit)
        report(name, results := bench.run([name], forms, **options))
        for run in (run for run in results.runs if run["seed"] == args.seed):
            for problem in run["problems"]:
                print(f"{run['sampler']}: {problem['reason']} {problem['advice']}".strip())
        report_gains(results)
        write(draft, "study", results, _figures(name, fits))
        _write_gains(draft, results)
    print(f"Wrote {folder.path}\n")
    return _main_fit(fits)


def study(args: argparse.Namespace) -> int:
    forms = {name: _forms(name, args.forms) for name in args.names}
    by_data: dict[bytes, dict[str, DataTree]] = {}
    for name in forms:
        if "theta" in (fit := _study(name, forms[name], args))["posterior"].data_vars:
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
        return {
            form + (method != "auto") * f", {method}": bench.Jaxfit(form, chain_method=method)
            for form, method in itertools.product(forms[name], args.chain_methods)
        }

    forms = {name: _forms(name, args.forms) for name in args.names or ENTRIES}
    args.out.mkdir(parents=True, exist_ok=True)
    results = bench.run(list(forms), samplers, path=args.out / "benchmark.json", **_options(args))
    report("Benchmark", results)
    write(args.out, "benchmark", results, {"benchmark": plots.benchmark(results)})
    _write_gains(args.out, results)
    if {*args.kernels, *args.adaptations} != {"auto"}:
        report_gains(results)
    print(f"Wrote {args.out}")
    return 0
