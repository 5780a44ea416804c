"""`jaxfit fit`: from a table to a summary, a verdict, a saved fit and figures."""

import argparse
import json
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfit import models, plots
from jaxfit._engine import inputs
from jaxfit.analysis.comparison import compare
from jaxfit.analysis.pointwise import posterior_mean
from jaxfit.analysis.summary import summary
from jaxfit.bench.results import to_json
from jaxfit.cli import table
from jaxfit.cli.output import Folder, print_ranking, print_table, printable, save_figures
from jaxfit.cli.table import Column, Table
from jaxfit.diagnostics import SamplingNote, SamplingWarning, diagnose
from jaxfit.models.lines import MODELS
from jaxfit.posterior import Posterior
from jaxfit.sampling import sample

if TYPE_CHECKING:
    from xarray import DataTree

FAILED_VERDICT = 3

_LABEL = {"label": Column("label", "text", required=False)}
COLUMNS = {
    "line": {name: Column(name) for name in ("x", "y")}
    | {name: Column(name, required=False) for name in ("y_err", "x_err")}
    | {"rho": Column("", required=False)},  # Only when asked for: it may well be a density.
    "binomial": {name: Column(name, "count") for name in ("successes", "trials")} | _LABEL,
    "normal": {name: Column(name) for name in ("effect", "se")} | _LABEL,
}
_MOST_PRINTED = 60


def _priors(written: list[str]) -> dict[str, Any]:
    """From arguments such as sigma=half_normal(0.5)."""
    priors = {}
    for text in written:
        if not (match := re.fullmatch(r"(\w+)=(\w+)\((.*)\)", text.replace(" ", ""))):
            raise ValueError(f"--prior takes the form 'sigma=half_normal(0.5)', not {text!r}.")
        priors[match[1]] = match[2], *match[3].split(",")
    return priors


def _labels(given: np.ndarray | None, rows: np.ndarray) -> list[str]:
    """A distinct one for each group. The file's row stands in, or tells namesakes apart."""
    if given is None:
        return [f"row {row}" for row in rows]
    counts, pairs = Counter(given), zip(given, rows, strict=True)
    return [label if counts[label] == 1 else f"{label} (row {row})" for label, row in pairs]


def _posteriors(args: argparse.Namespace, found: Table) -> dict[str, Posterior]:
    values: dict[str, Any] = dict(found.values)
    priors = _priors(args.prior)
    if args.kind != "line":
        labels = _labels(values.pop("label", None), found.rows)
        build = getattr(models, f"hierarchical_{args.kind}")
        return {args.kind: build(labels=labels, priors=priors, **values)}

    def line(noise: str, foreign: set[str]) -> Posterior:
        own = {name: prior for name, prior in priors.items() if name not in foreign}
        return models.line(noise=noise, scatter=not args.no_scatter, priors=own, **values)

    if args.noise != "all":
        return {args.noise: line(args.noise, set())}
    t, mixture = {"nu"}, {"q", "bg_mean", "bg_sigma"}
    return {n: line(n, f) for n, f in zip(MODELS, (t | mixture, mixture, t), strict=True)}


def _read(args: argparse.Namespace) -> tuple[Table, dict[str, Posterior]]:
    columns = {}
    for role, column in COLUMNS[args.kind].items():
        if (name := getattr(args, role)) is not None:
            column = column._replace(name=name, required=True)
        if column.name:
            columns[role] = column
    if missing := [r for r, c in COLUMNS[args.kind].items() if c.required and r not in columns]:
        raise ValueError(f"--{missing[0]} needs a column's name.")
    try:
        found = table.read(args.file, columns, args.decimal)
    except ValueError as error:
        raise ValueError(f"{args.file}: {error}") from None
    try:
        return found, _posteriors(args, found)
    except inputs.RowError as error:
        if (header := found.headers.get(error.name)) is None:
            raise
        place = f"Row {found.rows[error.row]}, column {header!r}"
        raise ValueError(f"{args.file}: {place}: {error.fault}.") from None


def _describe(fit: "DataTree", rows: np.ndarray) -> dict[str, Any]:
    names = [
        str(n) for n in fit["posterior"].data_vars if n not in {"theta", "alpha_p", "p_outlier"}
    ]
    names.sort(key=lambda n: (fit["posterior"][n].ndim, n not in {"alpha", "beta"}))
    draws = fit["posterior"].to_dataset()[names]
    if fit.attrs["model"] == "hierarchical_binomial":
        draws = draws.drop_vars("alpha").assign(rate=1 / (1 + np.exp(-draws["alpha"])))
    diagnosis = diagnose(fit)
    description = {
        "model": fit.attrs["model"],
        "priors": json.loads(fit.attrs["priors"]),
        "summary": summary(draws).to_dict("index"),
        "ok": diagnosis.ok,
        "verdict": str(diagnosis),
    }
    if "q" in names:
        probability = posterior_mean(fit, "p_outlier")
        description["p_outlier"] = dict(zip(map(str, rows), probability.tolist(), strict=True))
    return description


def _print(description: dict[str, Any]) -> None:
    def cells(name: str, figures: dict[str, float]) -> list[str]:
        """With enough digits to show the interval, however far it is from zero."""
        ratio = abs(figures["median"]) / (figures["high"] - figures["low"] or np.inf)
        digits = int(np.clip(np.log10(max(ratio, 1)) + 3.5, 3, 15))
        return [name, *(f"{v:.{3 if k == 'sd' else digits}g}" for k, v in figures.items())]

    rows = [cells(*row) for row in description["summary"].items()]
    header = ["", "mean", "sd", "median", "5%", "95%"]
    print_table(description["model"], header, rows[:_MOST_PRINTED])
    if len(rows) > _MOST_PRINTED:
        print(f"{len(rows) - _MOST_PRINTED} more are in summary.json.")
    if "p_outlier" in description:
        flagged = [f"{row} ({p:.2f})" for row, p in description["p_outlier"].items() if p > 0.5]
        more = f", and {len(flagged) - 30} more" if len(flagged) > 30 else ""
        print(f"Likely outliers, by row of the file: {', '.join(flagged[:30]) or 'none'}{more}.")
    print(*map(printable, description["verdict"].split("\n")), "", sep="\n")


def _save(folder: Path, name: str, fit: "DataTree", headers: dict[str, str]) -> None:
    fit.to_netcdf(folder / f"{name}.nc", engine="h5netcdf")
    figures = {f"{name}_trace": plots.trace(fit)}
    if "x" in headers:
        figures[f"{name}_line"] = plots.line(fit, headers["x"], headers["y"])
    else:
        figures[f"{name}_shrinkage"] = plots.shrinkage(fit)
    save_figures(folder, figures)


def fit(args: argparse.Namespace) -> int:
    found, posts = _read(args)
    folder, ranking = Folder(args.out, args.file.stem), None
    with folder.draft() as draft, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore", SamplingWarning)
        warnings.simplefilter("ignore", SamplingNote)
        fits = {}
        for name, post in posts.items():
            fits[name] = sample(post, args.chains, args.warmup, args.draws, args.seed)
            if fits[name].attrs["interrupted"]:
                raise KeyboardInterrupt
            _save(draft, name, fits[name], found.headers)
        content = {"file": str(args.file), "rows": len(found.rows), "columns": found.headers}
        content["comments"] = found.comments
        described = {name: _describe(each, found.rows) for name, each in fits.items()}
        content |= {"ok": all(each["ok"] for each in described.values()), "fits": described}
        if len(fits) > 1:
            warnings.simplefilter("always", SamplingWarning)
            ranking = compare(fits)
            content["ranking"] = ranking.to_dict("index")
            save_figures(draft, {"ranking": plots.ranking(ranking)})
        content["warnings"] = told = [
            str(w.message) for w in caught if w.category is SamplingWarning
        ]
        (draft / "summary.json").write_text(to_json(content), "utf-8")

    if args.json:
        print(to_json(content | {"folder": str(folder.path)}), end="")
    else:
        used = ", ".join(f"{role} = {header!r}" for role, header in found.headers.items())
        unused = f" Not used: {', '.join(map(repr, found.unused[:20]))}." * bool(found.unused)
        print(f"Read {len(found.rows)} rows: {used}.{unused}")
        if found.comments:
            rows = ", ".join(map(str, found.comments[:20])) + ", ..." * (len(found.comments) > 20)
            print(f"Rows skipped because they start with #: {len(found.comments)} (row {rows}).")
        print()
        for description in described.values():
            _print(description)
        if ranking is not None:
            print_ranking(ranking, found.rows)
        print(*told, f"Wrote {printable(folder.path)}", sep="\n")
    return 0 if content["ok"] else FAILED_VERDICT
