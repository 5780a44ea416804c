"""Samples a target in each of its parametrizations, and scores the runs."""

import json
import math
import platform
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfit import plots
from jaxfit._version import VERSIONS
from jaxfit.diagnostics import SamplingWarning, diagnose
from jaxfit.catalogue import load
from jaxfit.posterior import Posterior
from jaxfit.sampling.api import sample
from jaxfit.sampling.placement import cores

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Score:
    """One run's figures.

    Attributes:
        ess: The smallest bulk or tail ESS over the model's parameters.
        ess_per_second: Over the whole call but for compilation: warm-up and the result count.
        ess_per_1000_gradients: Over the kept draws' gradients.
    """

    ess: float
    ess_per_second: float
    ess_per_1000_gradients: float
    divergences: int
    r_hat: float
    compile_time: float
    warmup_time: float
    draw_time: float
    ok: bool
    problems: list[dict[str, str]]


def score(post: Posterior, **options: Any) -> tuple["DataTree", Score]:
    """Samples with the options of `sample`. The verdict goes into the score, not a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SamplingWarning)
        start = time.perf_counter()
        fit = sample(post, **options)
        seconds = time.perf_counter() - start - fit.attrs["compile_time"]
    if fit.attrs["interrupted"]:
        raise KeyboardInterrupt
    diagnosis = diagnose(fit)
    return fit, Score(
        ess=diagnosis.ess,
        ess_per_second=diagnosis.ess / seconds,
        ess_per_1000_gradients=1000 * diagnosis.ess / fit.attrs["draw_gradients"],
        divergences=diagnosis.divergences,
        r_hat=diagnosis.r_hat,
        **{key: float(fit.attrs[key]) for key in ("compile_time", "warmup_time", "draw_time")},
        ok=diagnosis.ok,
        problems=[problem._asdict() for problem in diagnosis.problems],
    )


def parametrizations(name: str) -> list[str]:
    """A catalogue target's own forms, then the learned ones."""
    own = list(load(name, "centered").model.parametrizations)
    return [*own, *(["partial"] if "noncentered" in own else []), "auto"]


def to_json(content: Mapping[str, Any]) -> str:
    """`content` with the format version, versions and hardware. What is not finite becomes null."""

    def plain(value: Any) -> Any:
        if isinstance(value, Score):
            value = asdict(value)
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    header = {
        "format_version": FORMAT_VERSION,
        "versions": VERSIONS | {"python_version": platform.python_version()},
        "hardware": {"machine": platform.machine(), "cores": cores()},
    }
    return json.dumps(plain(header | dict(content)), indent=2) + "\n"


def _figures(fits: Mapping[str, "DataTree"]) -> Iterator[tuple[str, "Figure"]]:
    for form, fit in fits.items():
        yield f"trace_{form}", plots.trace(fit)
    reported = set(fits["auto"]["posterior"].data_vars)
    if {"mu", "sigma"} <= reported:
        yield "funnel", plots.funnel(fits)
    if {"x", "v"} <= reported:
        yield "funnel", plots.funnel(fits, "x", "v", log=False)
    if {"alpha", "beta"} <= reported:
        yield "line", plots.line(fits["auto"])
    if "centering" in fits["auto"].children:
        yield "centering", plots.centering(fits["auto"])


@dataclass(frozen=True)
class Study:
    """A catalogue target's fits and scores, by parametrization."""

    name: str
    settings: dict[str, int]
    fits: dict[str, "DataTree"]
    scores: dict[str, Score]

    @classmethod
    def run(cls, name: str, **settings: int) -> "Study":
        study = cls(name, settings, {}, {})
        for form in parametrizations(name):
            study.fits[form], study.scores[form] = score(load(name, form), **settings)
        return study

    def save(self, folder: Path) -> None:
        """Writes `study.json` and the figures into an existing folder."""
        content = {"target": self.name, "settings": self.settings, "runs": self.scores}
        (folder / "study.json").write_text(to_json(content), encoding="utf-8")
        for stem, figure in _figures(self.fits):
            figure.savefig(folder / f"{stem}.png", dpi=120)
