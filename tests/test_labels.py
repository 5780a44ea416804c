"""`predict` answers for the group and the covariate that were asked for, or not at all."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jax.scipy.stats import norm

import jaxfit
from tests.helpers import draws, quietly

RNG = np.random.default_rng(0)
GROUP, (A, B, NOISE) = np.arange(60) % 5, RNG.normal(size=(3, 60))
Y = 10 * GROUP + 3 * A - 3 * B + NOISE
DAYS = np.datetime64("2020-01-01") + GROUP
SECOND_DAY = [
    DAYS[1:2],
    DAYS[1:2].astype("M8[ns]"),
    pd.to_datetime(["2020-01-02"]),
    [datetime.date(2020, 1, 2)],
    pd.Timestamp("2020-01-02"),
    "2020-01-02",
]


def regression(group):
    return jaxfit.models.varying_intercepts(Y, group, {"a": A, "group": B})


def reopened(fit, folder):
    fit.to_netcdf(folder / "fit.nc")
    saved = xr.load_datatree(folder / "fit.nc")
    saved.attrs["posterior_id"] = "of another process"
    return saved


def assert_second_group(fit, label):
    new = jaxfit.predict(fit, group=label, covariate={"group": B.mean(), "a": A.mean() + 1})
    expected = draws(fit, "alpha")[..., 1] + draws(fit, "beta")[..., 0]
    np.testing.assert_allclose(new["mean"][..., 0], expected)


@pytest.mark.parametrize(
    ("group", "spellings"),
    [
        (GROUP + 1, [2, [2.0], np.array([2], np.uint8)]),
        (np.float32(GROUP / 10), [0.1]),
        (DAYS, SECOND_DAY[1:]),
        (DAYS.tolist(), SECOND_DAY[:3]),
        (pd.DatetimeIndex(DAYS, tz="UTC"), [pd.Timestamp("2020-01-02 01:00+01:00")]),
        (GROUP.astype("m8[h]"), [np.timedelta64(60, "m")]),
    ],
    ids=["integers", "float32", "datetime64", "date", "zoned", "durations"],
)
def test_a_group_is_found_however_it_is_spelt_after_with_data_and_saving(
    group, spellings, tmp_path
):
    fit = quietly(regression(group).with_data(y=Y), draws=20)
    for label in spellings:
        assert_second_group(fit, label)
    assert_second_group(reopened(fit, tmp_path), spellings[0])


@pytest.mark.parametrize(
    ("group", "label", "message"),
    [
        (DAYS, 1, "must be dates"),
        (DAYS, "Monday", "must be dates"),
        (GROUP, "1", "must be numbers"),
        (pd.DatetimeIndex(DAYS, tz="UTC"), DAYS[:1], "with a time zone"),
    ],
)
def test_a_label_of_another_kind_is_not_a_new_group(group, label, message):
    with pytest.raises(ValueError, match=message):
        assert_second_group(quietly(regression(group), draws=20), label)


def test_covariates_and_labels_that_are_not_the_fits_are_refused():
    fit = quietly(regression(GROUP + 1), draws=20)
    with pytest.raises(ValueError, match="labels on the axis 'group'"):
        assert_second_group(fit.isel(group=slice(None, None, -1)), 2)
    bare = quietly(jaxfit.models.varying_intercepts(Y, GROUP), draws=20)
    with pytest.raises(ValueError, match="columns that the model was given"):
        jaxfit.predict(bare, group=[1], covariate={"a": [1.0]})


def test_a_users_model_keeps_its_labels_and_never_answers_for_a_neighbour(tmp_path):
    model = jaxfit.Model(
        lambda data: {"a": jaxfit.Real(len(data["y"]))},
        lambda p, data: 0.0,
        lambda p, data: norm.logpdf(data["y"], p["a"]),
        predict=lambda p, data, key, site: {"level": p["a"][site]},
        dims={"a": ["site"]},
    )
    post = jaxfit.Posterior(model, {"y": [0.0, 0, 0]}, coords={"site": [1, 2, 3]})
    fit = quietly(post.with_data(y=[10.0, 20, 30]), draws=20)
    unlabelled = jaxfit.Posterior(model, {"y": [10.0, 20, 30]})
    for new in (
        jaxfit.predict(fit, site=[2]),
        jaxfit.predict(reopened(fit, tmp_path), unlabelled, site=[2]),
    ):
        np.testing.assert_array_equal(new["level"][..., 0], draws(fit, "a")[..., 1])
    with pytest.raises(ValueError, match="given site, uses the index 3 on an axis of size 3"):
        jaxfit.predict(fit, site=[9])
    with pytest.raises(ValueError, match="lost its labels"):
        jaxfit.predict(quietly(post.with_data(y=[1.0, 2]), draws=20), site=[1])


def test_labels_of_a_derived_value_go_when_its_length_changes():
    model = jaxfit.Model(
        {"a": jaxfit.Real()},
        lambda p, data: norm.logpdf(p["a"]),
        derived=lambda p, data: {"curve": p["a"] * data["grid"]},
        dims={"curve": ["place"]},
    )
    post = jaxfit.Posterior(model, {"grid": [1.0, 2]}, coords={"place": ["near", "far"]})
    assert list(post.with_data(grid=[3.0, 4]).coords["place"]) == ["near", "far"]
    assert quietly(post.with_data(grid=[1.0, 2, 3]), draws=20)["posterior"].sizes["place"] == 3
