"""`jaxfit study`: each form of a target under each sampler, with its figures."""

import argparse
import functools
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit import bench, plots
from jaxfit.analysis.comparison import compare
from jaxfit.analysis.hierarchy import groups_in
from jaxfit.bench.results import to_json
from jaxfit.cli import research, targets
from jaxfit.cli.output import Folder, file_name, print_ranking, printable, save_figures
from jaxfit.cli.targets import Subject
from jaxfit.diagnostics import SamplingWarning
from jaxfit.models import lines
from jaxfit.plots._common import NothingToShow, is_bundled, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

MISSING_FIGURE = 1

Fits = Mapping[str, "DataTree"]


def _is_line(fit: "DataTree") -> bool:
    return is_bundled(fit, lines.MODELS.values())


def _main_fit(fits: Fits) -> "DataTree":
    """The default sampler's, or else the last: each target's forms end with the fitted ones."""
    return fits.get("auto", [*fits.values()][-1])


def _trace(title: str, fit: "DataTree") -> "Figure":
    (figure := plots.trace(fit)).suptitle(plain(title))
    return figure


def _figures(label: str, fits: Fits) -> Iterator[tuple[str, Callable[[], "Figure"]]]:
    """The name of each figure, and a function that draws it."""
    for sampler, fit in fits.items():
        yield f"trace_{sampler}", functools.partial(_trace, f"{label}: {sampler}", fit)
    # Each form's first sampler has the same kernel and adaptation, so only the coordinates differ.
    by_form = itertools.groupby(fits.items(), lambda item: item[1].attrs["parametrization"])
    alike, main = dict(next(samplers) for _, samplers in by_form), _main_fit(fits)
    if _is_line(main):
        yield "line", functools.partial(plots.line, main)
    if groups_in(fits.values()):
        yield "funnel", functools.partial(plots.funnel, alike)
        yield "shrinkage", functools.partial(plots.shrinkage, main)
    if "centering" in main.children:
        yield "centering", functools.partial(plots.centering, main)


def _draw(folder: Path, label: str, fits: Fits) -> bool:
    """Whether every figure that applies was written. One that fails does not stop the rest."""
    whole = True
    for name, draw in _figures(label, fits):
        try:
            save_figures(folder, {file_name(name): draw()})
        except NothingToShow:
            continue
        except Exception as error:
            fault = f"{file_name(name)}.png could not be drawn: {type(error).__name__}: {error}"
            print(f"jaxfit: {printable(fault)}", file=sys.stderr)
            whole = False
    return whole


def _report(label: str, results: bench.Results, seed: int) -> None:
    research.report(label, results)
    for run in (run for run in results.runs if run["seed"] == seed):
        for problem in run["problems"]:
            print(printable(f"{run['sampler']}: {problem['reason']} {problem['advice']}".strip()))
    research.report_gains(results)


def _study(label: str, subject: Subject, args: argparse.Namespace) -> tuple["DataTree", bool]:
    """The fit that stands for the target in a ranking, and whether all figures were written.

    An error or Ctrl-C is raised only once the runs that had ended are written.
    """
    results = bench.Results({key: getattr(args, key) for key in ("chains", "warmup", "draws")})
    fits: dict[str, DataTree] = {}

    def keep(run: dict[str, Any], fit: "DataTree") -> None:
        results.runs.append(run)
        fits.setdefault(run["sampler"], fit)

    sentences, stop = research.print_words(label, subject), None
    with (folder := Folder(args.out, file_name(label.replace(".py:", ":")))).draft() as draft:
        try:
            bench.run({label: subject.source}, subject.forms, keep=keep, **research.options(args))
        except (Exception, KeyboardInterrupt) as error:
            if not results.runs:
                raise
            sentences, stop = [*sentences, "The study stopped before all of its runs ended."], error
        research.write(draft, "study", results, {}, sentences)
        research.write_gains(draft, results)
    whole = not isinstance(stop, KeyboardInterrupt) and _draw(folder.path, label, fits)
    _report(label, results, args.seed)
    print(f"Wrote {printable(folder.path)}\n")
    if stop is not None:
        raise stop
    return _main_fit(fits), whole


def _rank(fits: Fits, out: Path) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplingWarning)
        table = compare(fits)
    print_ranking(table, next(iter(fits.values()))["observed_data"]["point"].values)
    for warning in (w for w in caught if w.category is SamplingWarning):
        print(warning.message)
    with Folder(out, "ranking").draft() as draft:
        (draft / "ranking.json").write_text(to_json({"ranking": table.to_dict("index")}))
        save_figures(draft, {"ranking": plots.ranking(table)})


def study(args: argparse.Namespace) -> int:
    by_data: dict[bytes, dict[str, DataTree]] = {}
    code = 0
    for label, subject in targets.read(args.names, args.forms).items():
        fit, whole = _study(label, subject, args)
        code = code if whole else MISSING_FIGURE
        if _is_line(fit):
            by_data.setdefault(fit["observed_data"].dataset["y"].values.tobytes(), {})[label] = fit
    for fits in (fits for fits in by_data.values() if len(fits) > 1):
        _rank(fits, args.out)
    return code
