"""A benchmark's runs: saved as JSON, and summarised over their seeds."""

import json
import math
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxfit._engine.process import cores
from jaxfit._version import VERSIONS
from jaxfit.bench import gains as _gains

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_WHAT_RAN = ["parametrization", "kernel", "adaptation"]
_RANGED = ["ess", "ess_per_second", "ess_per_1000_gradients", "divergences"]
_PLAIN = ["r_hat", "seconds", "warmup_time", "draw_time", "mean_error", "z"]


def environment() -> dict[str, Any]:
    """The header of every JSON file."""
    cpuinfo = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "format_version": FORMAT_VERSION,
        "versions": VERSIONS | {"python_version": platform.python_version()},
        "hardware": {
            "processor": names[0] if names else platform.processor() or platform.machine(),
            "cores": cores(),
            "device": jax.local_devices()[0].device_kind,
            "devices": jax.device_count(),
        },
    }


def to_json(content: Mapping[str, Any]) -> str:
    """`content` under that header. What is not finite becomes null."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(environment() | dict(content)), indent=2) + "\n"


def escape(text: str) -> str:
    """On one line, with nothing that Markdown would read as markup."""
    return re.sub(r"([\\`*\[\]<>|$&~]|\b_|_\b)", r"\\\1", " ".join(text.split()))


@dataclass
class Results:
    """Every run of a benchmark.

    Attributes:
        settings: `chains`, `warmup` and `draws`.
        runs: A dict for each `target`, `sampler` and `seed`.
        environment: The format version, the library versions and the hardware.
    """

    settings: dict[str, int]
    runs: list[dict[str, Any]] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=environment)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            content = json.loads(Path(path).read_text("utf-8"))
            version, settings, runs = (
                content["format_version"],
                *map(content.pop, ["settings", "runs"]),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} does not hold a benchmark's results: {error!r}") from None
        if version != FORMAT_VERSION:
            raise ValueError(f"{path} has format version {version}. It needs a later jaxfit.")
        return cls(settings, runs, content)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file in one step, so that an interruption loses nothing."""
        draft = Path(f"{path}.part")
        content = self.environment | {"settings": self.settings, "runs": self.runs}
        draft.write_text(to_json(content), "utf-8")
        draft.replace(path)

    def table(self) -> "pd.DataFrame":
        """Medians over the seeds, by target and sampler, with `_min` and `_max` for the main ones.

        `failed` counts the runs that fail their verdict or miss the reference. `best` marks the
        highest ESS/s on each target, among the samplers with no failed run. `parametrization`,
        `kernel` and `adaptation` say what ran: "hmc/nuts" if the seeds differ, and "" if unknown.
        """
        import pandas as pd

        figures = [*_RANGED, *_PLAIN, "compile_time"]
        runs = pd.DataFrame(self.runs, columns=["target", "sampler", "ok", *figures, *_WHAT_RAN])
        groups = runs.astype(dict.fromkeys(figures, float)).groupby(
            ["target", "sampler"], sort=False
        )
        ranges = [groups[_RANGED].agg(end).add_suffix(f"_{end}") for end in ("min", "max")]
        table = groups[_RANGED + _PLAIN].median().join(ranges)
        table["compile_time"], table["runs"] = groups["compile_time"].max(), groups.size()
        table["failed"] = table["runs"] - groups["ok"].sum()
        speed = table["ess_per_second"].where(table["failed"] == 0)
        table["best"] = speed == speed.groupby("target").transform("max")
        return table.join(groups[_WHAT_RAN].agg(lambda names: "/".join(sorted({*names.dropna()}))))

    def gains(self) -> "pd.DataFrame":
        """What each sampler owes to its coordinates, and what to its tuning or its kernel.

        The yardstick is textbook NUTS, so run each form with `adaptations=["standard", ...]`.

        Returns:
            By target and sampler, the median `ess_per_1000_gradients` and these ratios of it:
            `from_coordinates`: its form over the best fixed form, both under textbook NUTS.
            `from_method`: the sampler over textbook NUTS in the same form.
            `total`: the sampler over the best fixed form under textbook NUTS: their product.
            A ratio whose runs are missing is NaN. Each figure has a column such as `total_failed`,
            which says whether it rests on a failed run.
        """
        return _gains.split(self.table())

    def cells(self, *, gains: bool = False) -> list[list[str]]:
        """The table, or the gains, as text with its header first."""
        if gains:
            return _gains.cells(self.gains())

        def cell(row: Any, name: str, style: str) -> str:
            if np.isnan(row[name]):
                return "-"
            ends = [row.get(f"{name}_{end}", np.nan) for end in ("min", "max")]
            spread = f" ({ends[0]:{style}} to {ends[1]:{style}})" if ends[0] < ends[1] else ""
            return f"{row[name]:{style}}{spread}"

        columns = {
            "ESS": ("ess", ",.0f"),
            "ESS/s": ("ess_per_second", ",.0f"),
            "ESS/1000 gradients": ("ess_per_1000_gradients", ".1f"),
            "divergences": ("divergences", ",.0f"),
            "R-hat": ("r_hat", ".3f"),
            "compile (s)": ("compile_time", ".2f"),
            "warm-up (s)": ("warmup_time", ".2f"),
            "draws (s)": ("draw_time", ".2f"),
            "mean error (sd)": ("mean_error", ".3f"),
            "tail error (se)": ("z", ".1f"),
        }
        rows = [["target", "sampler", *columns, "kernel", "adaptation", "verdict"]]
        for key, row in self.table().iterrows():
            failure = "FAILS" + (f" {row['failed']} of {row['runs']}" if row["runs"] > 1 else "")
            verdict = failure if row["failed"] else "best" if row["best"] else "ok"
            figures = (cell(row, *column) for column in columns.values())
            rows.append([*key, *figures, row["kernel"] or "-", row["adaptation"] or "-", verdict])
        return rows

    def markdown(self, *, gains: bool = False) -> str:
        """The table, or the gains with their legend, in Markdown."""
        header, *rows = (list(map(escape, row)) for row in self.cells(gains=gains))
        lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
        legend = ["", *map(escape, _gains.LEGEND)] if gains else []
        return "\n".join([*lines, *legend, ""])
