import json

import jax
import numpy as np
import pytest

import jaxfit
from jaxfit import bench, studies

SHORT = {"warmup": 500, "draws": 1000}


def exact_funnel(logdensity, start, key, warmup, draws):
    z = jax.random.normal(key, (len(start), draws, start.shape[1]))
    return z.at[..., 0].multiply(3), {"n_steps": np.ones(z.shape[:2])}


def too_narrow(*args):
    return 0.7 * exact_funnel(*args)[0]


def test_a_fast_sampler_that_misses_the_reference_cannot_win():
    samplers = {"a|*b*": bench.Own(exact_funnel, "noncentered"), "narrow": too_narrow}
    results = bench.run(["funnel"], samplers, seeds=2, **SHORT)
    table = results.table().loc["funnel"]
    assert (list(table["failed"]), list(table["best"])) == ([0, 2], [True, False])
    assert {p["kind"] for run in results.runs for p in run["problems"]} == {"reference"}
    assert 800 < table["ess_per_1000_gradients"].iloc[0] < 1100
    assert r"| a\|\*b\* |" in results.markdown()
    assert jaxfit.plots.benchmark(results).axes[0].get_xscale() == "log"
    with pytest.raises(ValueError, match=r"must return shape \(4, 1000, 10\)"):
        bench.run(["funnel"], {"x": lambda *args: np.zeros(3)}, **SHORT)


def test_an_interrupted_run_resumes(tmp_path):
    path, calls = tmp_path / "runs.json", []

    def sampler(*args):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return exact_funnel(*args)

    with pytest.raises(KeyboardInterrupt):
        bench.run(["funnel"], {"own": sampler}, path=path, **SHORT)
    results = bench.run(["funnel"], {"own": sampler}, path=path, **SHORT)
    assert (len(calls), [run["seed"] for run in results.runs]) == (4, [0, 1, 2])
    assert bench.Results.load(path).table().equals(results.table())
    before = path.read_text()
    assert json.loads(before).keys() >= {"format_version", "versions", "hardware"}
    with pytest.raises(ValueError, match="other settings"):
        bench.run(["funnel"], path=path, draws=5)
    assert path.read_text() == before


def efficiencies(study):
    study.figure.canvas.draw()
    return study.results.table()["ess_per_1000_gradients"]


def test_the_fixed_forms_cross_as_the_data_grow():
    found = efficiencies(studies.amount((1, 1000), seeds=5, **SHORT))
    assert found["1", "noncentered"] > 3 * found["1", "centered"]
    assert found["1000", "centered"] > 3 * found["1000", "noncentered"]
    assert list(found.unstack().idxmax(axis=1)) == ["auto", "auto"]


def test_the_best_weight_follows_the_data():
    found = efficiencies(studies.weight((0, 1), (1, 1000), seeds=1, **SHORT))
    assert list(found.unstack().idxmax(axis=1)) == ["0", "1"]


def test_angle_and_slope_match_one_reference_on_a_steep_line():
    table = studies.angle([30], seeds=1).results.table()
    assert table["z"].max() < 6
    assert table["failed"]["30", "auto"] == 0


def test_the_geometry_and_prior_studies_draw_every_panel():
    for study, panels in (
        (studies.geometry(**SHORT), 9),
        (studies.prior(errors=[3.0], **SHORT), 1),
    ):
        assert efficiencies(study).min() > 0
        assert sum(axes.has_data() for axes in study.figure.axes) == panels
