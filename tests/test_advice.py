"""The advice of a failed verdict follows the cause."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import laplace, norm

import jaxfit
from tests.helpers import quietly

APART = {"x": np.array([-5.0, 5, 5, 5])}
TWO_MODES = jaxfit.Model(
    {"x": jaxfit.Real()},
    lambda p, d: jnp.logaddexp(norm.logpdf(p["x"], -5, 0.3) - d, norm.logpdf(p["x"], 5, 0.3)),
)


def advice(fit):
    (shared,) = {problem.advice for problem in jaxfit.diagnose(fit).problems}
    assert str(jaxfit.diagnose(fit)).count(shared) == 1
    return shared


@pytest.mark.parametrize(
    ("drop", "text"),
    [(0.0, "labels or signs can switch"), (8.0, "where the log-density is 8 lower")],
)
def test_separate_modes_are_told_apart_by_their_heights(drop, text):
    fit = quietly(jaxfit.Posterior(TWO_MODES, drop, "centered"), init=APART)
    assert text in advice(fit)
    assert "x near" in advice(fit)


def test_a_group_that_auto_did_not_find_is_named():
    def log_prior(p, data):
        return (
            norm.logpdf(jnp.log(p["b"]), 0, 2)
            - jnp.log(p["b"])
            + laplace.logpdf(p["a"], 0, p["b"]).sum()
        )

    post = jaxfit.Posterior(jaxfit.Model({"b": jaxfit.Positive(), "a": jaxfit.Real(40)}, log_prior))
    assert 'The spread of a follows b, but "auto" found no group' in advice(
        quietly(post, draws=200)
    )


def test_a_short_run_is_told_to_draw_more():
    diagnosis = jaxfit.diagnose(quietly(jaxfit.load("eight_schools"), draws=30))
    assert any(problem.advice.startswith("Draw more") for problem in diagnosis.problems)
    assert "group" not in str(diagnosis)
    assert "The chains are in" not in str(diagnosis)
