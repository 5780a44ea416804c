"""The files in `saved/` were written by the first version of each format, and never change."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxfit

SAVED = Path(__file__).with_name("saved")


def test_a_fit_of_format_1_opens_whole_and_finds_its_model():
    fit = xr.open_datatree(SAVED / "fit-1.nc").load()
    assert fit.attrs["format_version"] == 1
    assert list(jaxfit.diagnose(fit).table.index) == [
        "mu", "sigma", "alpha[north]", "alpha[south]", "alpha[east]",
    ]  # fmt: skip
    assert len(jaxfit.centering(fit)) == 3
    stored = np.concatenate(list(jaxfit.pointwise(fit)))
    without = fit.drop_nodes("log_likelihood")
    without.attrs["omitted"] = '["log_likelihood"]'
    assert np.concatenate(list(jaxfit.pointwise(without))) == pytest.approx(stored)


@pytest.mark.filterwarnings("ignore::jaxfit.SamplingWarning")  # They are too short to pass.
def test_fits_made_under_other_default_priors_predict_and_compare_as_they_were():
    fits = {name: xr.load_datatree(SAVED / f"{name}-1.nc") for name in ("line", "regression")}
    for fit in fits.values():
        without = fit.drop_nodes("log_likelihood")
        without.attrs["omitted"] = '["log_likelihood"]'
        computed, stored = (np.concatenate(list(jaxfit.pointwise(f))) for f in (without, fit))
        assert computed == pytest.approx(stored)
    line, regression = (fit["posterior"] for fit in fits.values())
    new = jaxfit.predict(fits["line"], x=[20.0])["line"][..., 0]
    np.testing.assert_allclose(new, line["alpha"] + 20 * line["beta"])
    today = jaxfit.models.line(np.arange(12), fits["line"]["observed_data"]["y"].values)
    assert jaxfit.predict(fits["line"], today).equals(jaxfit.predict(fits["line"]))
    means = {"x2": np.mean(np.arange(12) ** 2), "x": 5.5}
    new = jaxfit.predict(fits["regression"], group=["2020-01-02"], covariate=means)["mean"]
    np.testing.assert_allclose(new[..., 0], regression["alpha"][..., 1])
    assert jaxfit.compare(fits)["elpd"].notna().all()


def test_benchmark_results_of_format_1_open_whole():
    results = jaxfit.bench.Results.load(SAVED / "runs-1.json")
    assert [run["seed"] for run in results.runs] == [0, 1]
    assert results.table().loc["funnel", "auto"]["runs"] == 2
    assert "funnel" in results.markdown()
