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


def test_benchmark_results_of_format_1_open_whole():
    results = jaxfit.bench.Results.load(SAVED / "runs-1.json")
    assert [run["seed"] for run in results.runs] == [0, 1]
    assert results.table().loc["funnel", "auto"]["runs"] == 2
    assert "funnel" in results.markdown()
