"""`jaxfit study` and `jaxfit bench` on a posterior from a user's file."""

import json
import re
import sys

import pytest

import jaxfit
from jaxfit.cli import main, targets

SCHOOLS = """
from __future__ import annotations

from dataclasses import dataclass

import jax.numpy as jnp
from jax.scipy.stats import norm

import jaxfit
from measured import DATA


def log_prior(p, data):
    top = norm.logpdf(p["mu"], 0, 5) + jaxfit.densities.half_cauchy(p["spread"], 5)
    return top + norm.logpdf(p["theta"], p["mu"], p["spread"]).sum()


model = jaxfit.Model(
    {"mu": jaxfit.Real(), "spread": jaxfit.Positive(), "theta": jaxfit.Real(3)},
    log_prior,
    lambda p, data: norm.logpdf(data["y"], p["theta"], 10),
)
post = jaxfit.Posterior(model, DATA)
again = post


def doubled():
    @dataclass(frozen=True)
    class Double(jaxfit.Bijector):
        name: str

        def forward(self, values, data):
            return values | {self.name: 2 * values[self.name]}, jnp.log(2.0)

        def inverse(self, values, data):
            return values | {self.name: values[self.name] / 2}

    return post.with_parametrization(Double("mu"))


def broken():
    return DATA["z"]


def flat():
    example = {"mu": 0.0, "sigma": 0.0, "theta": 0.0}
    return jaxfit.from_logdensity(lambda p: -sum(x**2 for x in p.values()), example)


if __name__ == "__main__":
    raise SystemExit("This must not run.")
"""
SHORT = ["--adaptations=auto", "--warmup=200", "--draws=200", "--out=out"]


def write_models(folder, y=(28.0, 8, -3)):
    folder.mkdir(exist_ok=True)
    (folder / "schools.py").write_text(SCHOOLS)
    (folder / "measured.py").write_text(f"DATA = {{'y': {list(y)}}}")


@pytest.fixture(autouse=True)
def project(monkeypatch, tmp_path):
    monkeypatch.setattr(jaxfit.cli, "enable_cache", lambda: None)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)
    write_models(tmp_path)


def samplers(path):
    return [run["sampler"] for run in json.loads(path.read_text())["runs"]]


def figures(folder):
    return {path.stem for path in folder.glob("*.png")}


def test_a_users_hierarchy_is_studied_in_three_forms_and_is_not_ranked(tmp_path, capsys):
    assert main(["study", "schools.py:post", "schools.py:again", *SHORT]) == 0
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"schools_post", "schools_again"}
    folder, forms = tmp_path / "out" / "schools_post", ["centered", "noncentered", "auto"]
    assert samplers(folder / "study.json") == forms
    assert figures(folder) == {"funnel", "shrinkage", "centering", *(f"trace_{f}" for f in forms)}
    for text in (capsys.readouterr().out, (folder / "study.md").read_text()):
        assert "theta: 3 elements, whose location follows mu and whose scale follows spread" in text
        assert "Left as written: mu and spread." in text


def test_a_model_with_no_group_has_no_noncentered_form_and_no_funnel(tmp_path, capsys):
    assert main(["study", "schools.py:flat", *SHORT]) == 0
    assert re.search('(?s)No group was found.*no "noncentered" form', capsys.readouterr().out)
    assert figures(tmp_path / "out" / "schools_flat") == {"trace_centered", "trace_auto"}
    assert main(["study", "schools.py:flat", "--forms=noncentered"]) == 2
    assert "since no group was found" in capsys.readouterr().err


def test_a_posteriors_own_bijector_is_a_form(tmp_path):
    (subject,) = targets.read(["schools.py:doubled"], None).values()
    assert list(subject.forms) == ["centered", "noncentered", "own", "auto"]
    assert main(["bench", "schools.py:doubled", "--forms=own", "--seeds=1", *SHORT]) == 0
    (run,) = json.loads((tmp_path / "out" / "benchmark.json").read_text())["runs"]
    assert "Double(name='mu')" in run["parametrization"]


def test_files_of_one_name_keep_their_own_neighbours(tmp_path):
    write_models(tmp_path / "other", y=(1.0, 2, 3))
    found = targets.read(["schools.py:post", "other/schools.py:post", "funnel"], ["auto"])
    assert list(found) == ["schools.py:post", "other/schools.py:post", "funnel"]
    assert [found[label].source.data["y"][0] for label in list(found)[:2]] == [28, 1]


def test_bench_resumes_only_the_same_model_and_overwrites_nothing_else(tmp_path, capsys):
    command = ["bench", "schools.py:post", "--forms=noncentered", *SHORT]
    assert main([*command, "--seeds=1"]) == main([*command, "--seeds=2"]) == 0
    assert samplers(tmp_path / "out" / "benchmark.json") == ["noncentered"] * 2
    assert "Found the group theta" in (tmp_path / "out" / "benchmark.md").read_text()
    write_models(tmp_path, y=(29.0, 8, -3))
    assert main(command) == 2
    assert "of another model, other data" in capsys.readouterr().err
    (tmp_path / "gains.md").write_text("mine")
    assert main([*command, "--out=."]) == 2
    assert (tmp_path / "gains.md").read_text() == "mine"


def test_a_figure_that_fails_costs_only_itself(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(jaxfit.plots, "funnel", lambda fits: 1 / 0)
    assert main(["study", "schools.py:post", "--forms=noncentered", *SHORT]) == 1
    assert "funnel.png could not be drawn: ZeroDivisionError" in capsys.readouterr().err
    assert figures(tmp_path / "out" / "schools_post") == {"trace_noncentered", "shrinkage"}


@pytest.mark.parametrize(("error", "code"), [(ValueError("No start"), 2), (KeyboardInterrupt, 130)])
def test_the_runs_that_ended_outlive_one_that_does_not(tmp_path, monkeypatch, error, code):
    def sample(post, *args, **options):
        if post.parametrization == "auto":
            raise error
        return jaxfit.sample(post, *args, **options)

    monkeypatch.setattr(jaxfit.bench.entrants, "sample", sample)
    assert main(["study", "schools.py:post", "--forms", "noncentered", "auto", *SHORT]) == code
    assert samplers(tmp_path / "out" / "schools_post" / "study.json") == ["noncentered"]
    assert "stopped before" in (tmp_path / "out" / "schools_post" / "study.md").read_text()


NUMPYRO = "import numpyro\ndef post():\n    numpyro.sample('a', numpyro.distributions.Normal())"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("none.py:post", "", r"There is no file none\.py"),
        ("schools.py:psot", "", "has no 'psot'. Its posteriors are: post, again.*doubled"),
        ("schools.py", "", r"needs a name, as in schools\.py:NAME"),
        ("schools:post", "", r"Unknown target.*FILE\.py:NAME"),
        ("schools.py:model", "", r"not Model\. Give it its data"),
        ("schools.py:log_prior", "", "jaxfit.from_logdensity"),
        ("schools.py:broken", "", r"schools\.py, line 42: KeyError: 'z'"),
        ("bad.py:post", "x = 1\nimport json; json.loads('{')", r"bad\.py, line 2: JSONDecodeError"),
        ("bad.py:post", "x = 1\n\nif x", r"bad\.py, line 3: SyntaxError"),
        ("bad.py:post", "raise SystemExit(0)", r"bad\.py, line 1: SystemExit"),
        ("bad.py:post", "def post(): pass", r"post\(\): Expected a jaxfit.Posterior, not NoneType"),
        ("bad.py:post", NUMPYRO, r"jaxfit\.from_numpyro"),
    ],
)
def test_mistakes_name_their_cause(tmp_path, capsys, name, content, message):
    if content == NUMPYRO:
        pytest.importorskip("numpyro")
    (tmp_path / "bad.py").write_text(content)
    assert main(["study", name, *SHORT]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "out").exists()
