import json
import re

import numpy as np
import pytest
import xarray as xr

import jaxfit
from jaxfit.cli import main
from tests.helpers import run_python


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(jaxfit.cli, "enable_cache", lambda: None)


def test_list_shows_the_catalogue(capsys):
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert all(name in out for name in jaxfit.catalog())


def test_study_prints_a_table_and_writes_json_and_figures(tmp_path, capsys):
    (earlier := tmp_path / "efron_morris").mkdir()
    options = ["--forms", "centered", "noncentered", "auto", "--draws=5000"]
    assert main(["study", "efron_morris", *options, "--out", str(tmp_path)]) == 0
    assert not list(earlier.iterdir())
    rows, gains = (
        {cells[0]: cells for line in text.splitlines() if (cells := re.split("  +", line.strip()))}
        for text in capsys.readouterr().out.split("What the coordinates give")
    )
    assert (rows["centered"][-1], rows["auto"][-1]) in {("FAILS", "best"), ("FAILS", "ok")}
    saved = json.loads((tmp_path / "efron_morris-2" / "study.json").read_text())
    assert saved["format_version"] == 1
    runs = {run["sampler"]: run for run in saved["runs"]}
    assert "reference" in {problem["kind"] for problem in runs["centered"]["problems"]}
    assert [(name, run["parametrization"], run["adaptation"]) for name, run in runs.items()] == [
        ("centered", "centered", "standard"),
        ("centered, tuned", "centered", "tuned"),
        ("noncentered", "noncentered", "standard"),
        ("noncentered, tuned", "noncentered", "tuned"),
        ("auto, standard", "auto", "standard"),
        ("auto", "auto", "tuned"),
    ]
    fixed, textbook, tuned = (
        runs[name]["ess_per_1000_gradients"] for name in ("noncentered", "auto, standard", "auto")
    )
    assert 2 * fixed < textbook < tuned
    printed = [float(cell.rstrip("x*")) for cell in gains["auto"][1:]]
    assert printed == pytest.approx(
        [tuned, textbook / fixed, tuned / textbook, tuned / fixed], 0.05
    )
    assert gains["centered"][1].endswith("*")
    assert gains["auto"][3].rstrip("*") in (tmp_path / "efron_morris-2" / "gains.md").read_text()
    assert rows["auto"][1] == f"{runs['auto']['ess']:,.0f}"
    figures = {path.stem for path in (tmp_path / "efron_morris-2").glob("*.png")}
    traces = {f"trace_{name.replace(', ', '_')}" for name in runs}
    assert figures == {"funnel", "shrinkage", "centering", *traces}


def test_studies_of_the_same_data_are_ranked(tmp_path):
    options = ["--forms=angle", "--adaptations=standard", "--draws=2000"]
    assert main(["study", "line_normal", "line_mixture", *options, "--out", str(tmp_path)]) == 0
    ranking = json.loads((tmp_path / "ranking" / "ranking.json").read_text())["ranking"]
    assert list(ranking) == ["line_mixture", "line_normal"]
    assert (tmp_path / "line_mixture" / "line.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nothing"], "Unknown target 'nothing'"),
        (["funnel", "--chains=0"], "chains"),
        (["funnel", "--forms=centred"], "Unknown form 'centred'"),
        (["funnel", "line_normal", "--forms=partial"], "line_normal has none of those forms"),
        (["funnel", "--chains=2", "--kernels", "nuts", "chees"], "'centered, chees' on funnel"),
    ],
)
def test_mistakes_give_a_message_and_no_traceback(tmp_path, capsys, args, message):
    assert main(["study", *args, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def fit(tmp_path, kind, content, *options):
    (tmp_path / "data.csv").write_text(content, "utf-8")
    return main(["fit", kind, str(tmp_path / "data.csv"), "--out", str(tmp_path / "out"), *options])


def test_a_line_is_fitted_three_ways_and_ranked(tmp_path, capsys):
    x = np.arange(20.0)
    y = 3 + 2 * x + np.random.default_rng(0).normal(0, 0.5, 20) + 25 * (x == 7)
    content = "t;flux $\n" + "".join(f"{a};{b:.2f}\n" for a, b in zip(x, y, strict=True))
    assert fit(tmp_path, "line", content, "--x=t", "--y=flux $", "--noise=all", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    mixture = printed["fits"]["mixture"]
    assert (
        abs(mixture["summary"]["beta"]["mean"] - 2) < 3.5 * mixture["summary"]["beta"]["sd"] < 0.1
    )
    assert [row for row, p in mixture["p_outlier"].items() if p > 0.5] == ["9"]
    assert list(printed["ranking"])[-1] == "normal"
    saved = xr.load_datatree(tmp_path / "out" / "data" / "mixture.nc")
    assert saved["posterior"]["beta"].mean() == pytest.approx(mixture["summary"]["beta"]["mean"])
    assert (tmp_path / "out" / "data" / "mixture_line.png").stat().st_size > 10_000


COUNTS = "label,successes,trials\n[red]a,3,40\n$b^$,9,52\nc\x1b[2J,4,31\nd,12,60\ne,0,12\ne,7,45\n"


def test_labels_stay_text_and_nothing_is_overwritten(tmp_path, capsys):
    assert fit(tmp_path, "binomial", COUNTS, "--prior=sigma=log_normal(0, 0.3)") == 0
    first = (tmp_path / "out" / "data" / "summary.json").read_text()
    assert json.loads(first)["fits"]["binomial"]["priors"]["sigma"] == ["log_normal", 0, 0.3]
    out = capsys.readouterr().out
    assert all(
        text in out
        for text in ("rate[[red]a]", "rate[$b^$]", r"c\x1b[2J", "e (row 7)", "run passes")
    )
    assert fit(tmp_path, "binomial", COUNTS, "--draws=20") == 3
    assert (tmp_path / "out" / "data" / "summary.json").read_text() == first
    assert (tmp_path / "out" / "data-2" / "binomial_shrinkage.png").exists()


def test_comments_are_skipped_and_counted(tmp_path, capsys):
    fit(tmp_path, "binomial", COUNTS + "# f,30,31\n")
    out = capsys.readouterr().out
    assert "Read 6 rows" in out
    assert "start with #: 1 (row 8)" in out
    assert json.loads((tmp_path / "out" / "data" / "summary.json").read_text())["comments"] == [8]


def test_a_failure_leaves_no_half_written_result(tmp_path, monkeypatch):
    def full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(jaxfit.plots, "shrinkage", full)
    assert fit(tmp_path, "binomial", COUNTS) == 2
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("kind", "content", "options", "message"),
    [
        ("normal", "Effect,SE\n1,2\n\n3,0\n", [], "Row 4, column 'SE': se must be positive"),
        ("binomial", "successes,trials\n5,4\n", [], "Row 2, column 'successes'.*exceed"),
        ("line", "x,y\n1,2\n2,3\n", ["--y-err=dy"], "no column 'dy'"),
        ("line", "x,y\n1,2\n2,3\n", ["--prior=sigma=2"], "--prior takes the form"),
    ],
)
def test_bad_tables_give_a_message_and_no_traceback(
    tmp_path, capsys, kind, content, options, message
):
    assert fit(tmp_path, kind, content, *options) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_bench_covers_forms_and_chain_methods(tmp_path):
    options = ["--forms=auto", "--chain-methods", "auto", "sequential", "--seeds=2", "--draws=500"]
    assert main(["bench", "funnel", *options, "--out", str(tmp_path)]) == 0
    runs = json.loads((tmp_path / "benchmark.json").read_text())["runs"]
    assert [(run["sampler"], run["seed"]) for run in runs[1::2]] == [
        ("auto, sequential", s) for s in (0, 1)
    ]
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".md", ".png"}


def test_bench_resumes_with_another_kernel(tmp_path, capsys):
    command = ["bench", "funnel", "--forms=noncentered", "--seeds=1", "--out", str(tmp_path)]
    assert main(command) == 0
    (first,) = json.loads((tmp_path / "benchmark.json").read_text())["runs"]
    assert main([*command, "--kernels", "nuts", "hmc"]) == 0
    kept, added = json.loads((tmp_path / "benchmark.json").read_text())["runs"]
    assert (kept, added["sampler"], added["kernel"]) == (first, "noncentered, hmc", "hmc")
    gain = added["ess_per_1000_gradients"] / first["ess_per_1000_gradients"]
    assert f"{gain:#.2g}x" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--adaptations=stan"])


def test_a_command_fills_the_users_cache(tmp_path):
    run_python(
        "from jaxfit.cli import main; main(['list']); import jaxfit; jaxfit.load('funnel')",
        XDG_CACHE_HOME=str(tmp_path),
    )
    assert list((tmp_path / "jaxfit").glob("*-cache"))
