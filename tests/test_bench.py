import json
from pathlib import Path

import blackjax
import jax
import numpy as np
import pytest

import jaxfit
from jaxfit import bench, studies
from tests.helpers import load, long_fit

SHORT = {"warmup": 500, "draws": 1000}


def exact_funnel(logdensity, start, key, warmup, draws):
    z = jax.random.normal(key, (len(start), draws, start.shape[1]))
    return z.at[..., 0].multiply(3), {"n_steps": np.ones(z.shape[:2])}


def too_narrow(*args):
    return 0.7 * exact_funnel(*args)[0]


class Doubled(jaxfit.Bijector):
    def forward(self, values, data):
        return values | {"mu": 2 * values["mu"]}, np.log(2)

    def inverse(self, values, data):
        return values | {"mu": values["mu"] / 2}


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

    own = {"own": bench.Own(sampler, "noncentered")}
    with pytest.raises(KeyboardInterrupt):
        bench.run(["funnel"], own, path=path, **SHORT)
    results = bench.run(["funnel"], own, path=path, **SHORT)
    assert (len(calls), [run["seed"] for run in results.runs]) == (4, [0, 1, 2])
    assert bench.Results.load(path).table().equals(results.table())
    before = path.read_text()
    assert json.loads(before).keys() >= {"format_version", "versions", "hardware"}
    with pytest.raises(ValueError, match="other settings"):
        bench.run(["funnel"], path=path, draws=5)
    assert path.read_text() == before


@pytest.fixture
def calls(monkeypatch):
    """Stands in for `sample`, and lists the posterior and the options of each call."""
    made = []

    def sample(post, *settings, progress, **options):
        made.append((post, options))
        return long_fit("efron_morris")

    monkeypatch.setattr(bench.entrants, "sample", sample)
    return made


def test_each_distinct_sampler_runs_once_under_one_label(calls, tmp_path):
    def labels(**choices):
        results = bench.run(["efron_morris"], ["centered", "auto"], path=path, seeds=1, **choices)
        return [run["sampler"] for run in results.runs]

    path = tmp_path / "runs.json"
    assert labels(kernels=["auto", "nuts"], adaptations=["auto", "standard", "tuned"]) == [
        "centered", "centered, tuned", "centered, nuts, tuned",
        "auto", "auto, standard", "auto, nuts",
    ]  # fmt: skip
    assert [(post.parametrization, *options.values()) for post, options in calls[1::3]] == [
        ("centered", "auto", "tuned"),
        ("auto", "auto", "standard"),
    ]
    assert len(labels(kernels="nuts", adaptations="standard")) == len(labels()) == len(calls) == 6


def test_objects_cross_by_label_and_a_sampler_keeps_what_it_sets(calls):
    barker = jaxfit.kernels.from_blackjax(blackjax.barker)
    samplers = {"auto": "auto", "set": bench.Jaxfit(kernel="hmc", max_depth=5)}
    results = bench.run(["efron_morris"], samplers, kernels={"b": barker, "m": "mams"}, seeds=1)
    assert [run["sampler"] for run in results.runs] == ["auto, b", "auto, m", "set"]
    assert calls[0][1]["kernel"] is barker
    assert calls[2][1] == {"kernel": "hmc", "adaptation": "auto", "max_depth": 5}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernels": ["nuts", "nut"]}, "Unknown kernel 'nut'"),
        ({"adaptations": {"label": "stan"}}, "Unknown adaptation 'stan'"),
        ({"kernels": [object()]}, "a dict from labels to objects"),
        ({"kernels": []}, "kernels is empty"),
        ({"kernels": ["nuts", "chees"], "chains": 2}, "'auto, chees' on funnel: .*chains"),
        ({"adaptations": ["standard", "tuned"], "warmup": 30}, "'auto, tuned' on funnel: .*warmup"),
        ({"samplers": ["auto", "angle"]}, "'angle' on funnel: Unknown parametrization"),
        ({"samplers": {"a": "auto", "a, hmc": "auto"}, "kernels": ["hmc", "auto"]}, "Rename"),
    ],
)
def test_what_would_be_refused_is_refused_before_the_first_run(calls, options, message):
    with pytest.raises(ValueError, match=message):
        bench.run(["funnel"], **options)
    assert not calls


def test_a_posterior_keeps_its_coordinates_for_the_sampler_that_names_them(calls):
    fitted = jaxfit.adapt(load("efron_morris"), seed=1)
    chosen = fitted.with_parametrization(jaxfit.Auto(base=Doubled()))
    bench.run({"fitted": fitted, "chosen": chosen}, ["auto", "centered"], seeds=1)
    x = np.full(fitted.dim, 0.5)
    found = [float(post.logdensity(x)) for post, _ in calls]
    centered = load("efron_morris", "centered")
    np.testing.assert_allclose(
        found, [p.logdensity(x) for p in (fitted, centered, chosen, centered)]
    )
    unfitted = load("efron_morris").logdensity(x)
    assert min(abs(found[0] - unfitted), abs(found[2] - unfitted)) > 1


@pytest.mark.parametrize("form", ["auto", "partial"])
def test_a_sampler_of_ones_own_gets_coordinates_that_are_fitted_once(form):
    densities = []

    def sampler(logdensity, start, key, warmup, draws):
        densities.append(logdensity)
        return jax.random.normal(key, (len(start), draws, start.shape[1]))

    post = load("efron_morris", form)
    (run, _) = bench.run({"own": post}, {"own": bench.Own(sampler, form)}, seeds=2, **SHORT).runs
    assert (run["parametrization"], run["kernel"], run["adaptation"]) == (form, None, None)
    x = np.full(post.dim, 0.5)
    assert densities[0] == densities[1]
    assert densities[0](x) == pytest.approx(jaxfit.adapt(post).logdensity(x))
    assert densities[0](x) != pytest.approx(post.logdensity(x))
    if form == "auto":  # Standard normal draws are then close to the posterior's.
        assert run["mean_error"] < 0.5


def test_gains_part_the_coordinates_from_the_sampler():
    keys = "sampler", "parametrization", "kernel", "adaptation", "ess_per_1000_gradients", "ok"
    runs = [
        ("centered", "centered", "nuts", "standard", 2, False),
        ("centered, tuned", "centered", "hmc", "tuned", 3, True),
        ("noncentered", "noncentered", "nuts", "standard", 20, True),
        ("partial", "partial", "nuts", "standard", 40, True),
        ("auto, standard", "auto", "nuts", "standard", 100, True),
        ("auto", "auto", "hmc", "tuned", 200, True),
        ("auto", "auto", "nuts", "tuned", 400, True),
        ("alone", "angle", "mams", "standard", 10, True),
    ]
    results = bench.Results({}, [dict(zip(keys, run, strict=True), target="t") for run in runs])
    assert [row[1:] for row in results.cells(gains=True)[1:]] == [
        ["centered", "2.0*", "0.10x*", "1.0x", "0.10x*"],
        ["centered, tuned", "3.0", "0.10x*", "1.5x*", "0.15x"],
        ["noncentered", "20", "1.0x", "1.0x", "1.0x"],
        ["partial", "40", "2.0x", "1.0x", "2.0x"],
        ["auto, standard", "100", "5.0x", "1.0x", "5.0x"],
        ["auto", "300", "5.0x", "3.0x", "15x"],
        ["alone", "10", "-", "-", "0.50x"],
    ]
    assert results.gains().loc[("t", "auto"), "from_method"] == 3
    assert results.table().loc[("t", "auto"), "kernel"] == "hmc/nuts"
    assert r"| 2.0\* |" in results.markdown(gains=True)


def test_runs_that_do_not_say_what_ran_still_print_and_plot():
    results = bench.Results.load(Path(__file__).with_name("saved") / "runs-1.json")
    assert results.cells()[1][-3:] == ["-", "-", "best"]
    assert results.cells(gains=True)[1] == ["funnel", "auto", "532", "-", "-", "-"]
    assert jaxfit.plots.benchmark(results).axes[0].has_data()


def efficiencies(study):
    study.figure.canvas.draw()
    return study.results.table()["ess_per_1000_gradients"]


def test_the_fixed_forms_cross_as_the_data_grow():
    study = studies.amount((1, 1000), seeds=5, adaptations=["standard"], **SHORT)
    found = efficiencies(study)
    assert found["1", "noncentered"] > 3 * found["1", "centered"]
    assert found["1000", "centered"] > 3 * found["1000", "noncentered"]
    assert {(run["kernel"], run["adaptation"]) for run in study.results.runs} == {
        ("nuts", "standard")
    }
    gains = study.results.gains()["from_coordinates"]
    assert gains["1", "auto, standard"] > 1.3
    assert 0.6 < gains["1000", "auto, standard"] < 1.6  # Centered is already nearly normal.


def test_the_best_weight_follows_the_data():
    study = studies.weight((0, 1), (1, 1000), seeds=1, adaptations=["standard", "tuned"], **SHORT)
    found = efficiencies(study).unstack()
    assert list(found[["0", "1"]].idxmax(axis=1)) == ["0", "1"]
    panels = {axes.get_title(): axes.lines[0].get_xydata() for axes in study.figure.axes[::2]}
    for title, labels in ("standard", ["0", "1"]), ("tuned", ["0, tuned", "1, tuned"]):
        np.testing.assert_allclose(panels[f"{title} warm-up"].T, [[0, 1], found[labels].iloc[0]])


@pytest.mark.parametrize("study", [studies.amount, studies.angle])
def test_a_study_runs_every_form_under_the_same_samplers(calls, monkeypatch, study):
    monkeypatch.setattr(bench.runner, "reference", lambda post: None)
    study([3], seeds=1)
    ran = [(post.parametrization, options["adaptation"]) for post, options in calls]
    assert ran[-2:] == [("auto", "standard"), ("auto", "tuned")]
    assert [adaptation for _, adaptation in ran] == ["standard", "tuned"] * len(dict(ran))


def test_angle_and_slope_match_one_reference_on_a_steep_line():
    table = studies.angle([30], seeds=1, adaptations=["auto"]).results.table()
    assert table["z"].max() < 6
    assert table["failed"]["30", "auto"] == 0


def test_the_geometry_and_prior_studies_draw_every_panel():
    for study, panels in (
        (studies.geometry(**SHORT), 9),
        (studies.prior(errors=[3.0], **SHORT), 1),
    ):
        assert efficiencies(study).min() > 0
        assert sum(axes.has_data() for axes in study.figure.axes) == panels
