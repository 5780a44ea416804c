import json

import pytest

import jaxfit
from jaxfit.cli import main


def test_list_shows_the_catalogue(capsys):
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert all(name in out for name in jaxfit.catalog())


def test_study_prints_a_table_and_writes_json_and_figures(tmp_path, capsys):
    (earlier := tmp_path / "efron_morris").mkdir()
    assert main(["study", "efron_morris", "--out", str(tmp_path), "--draws", "2000"]) == 0
    assert not list(earlier.iterdir())
    rows = {
        line.split()[0]: line.split()
        for line in capsys.readouterr().out.splitlines()
        if line.strip()
    }
    assert (rows["centered"][-1], rows["auto"][-1]) == ("FAILS", "ok")
    saved = json.loads((tmp_path / "efron_morris-2" / "study.json").read_text())
    assert saved["format_version"] == 1
    assert list(saved["runs"]) == ["centered", "noncentered", "partial", "auto"]
    assert rows["auto"][1] == f"{saved['runs']['auto']['ess']:,.0f}"
    figures = {path.stem for path in (tmp_path / "efron_morris-2").glob("*.png")}
    assert figures == {"funnel", "centering", *(f"trace_{form}" for form in saved["runs"])}


def test_studies_of_the_same_data_are_ranked(tmp_path):
    assert (
        main(["study", "line_normal", "line_mixture", "--out", str(tmp_path), "--draws=2000"]) == 0
    )
    ranking = json.loads((tmp_path / "ranking" / "ranking.json").read_text())["ranking"]
    assert list(ranking) == ["line_mixture", "line_normal"]
    assert (tmp_path / "line_mixture" / "line.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("args", "message"),
    [(["nothing"], "Unknown target 'nothing'"), (["funnel", "--chains=0"], "chains")],
)
def test_mistakes_give_a_message_and_no_traceback(tmp_path, capsys, args, message):
    assert main(["study", *args, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
