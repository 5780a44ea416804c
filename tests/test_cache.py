import os
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfit
from jaxfit._engine import config, store
from jaxfit._engine.compiled import _gradient_text, pack, submit
from jaxfit.core.target import Target
from tests.helpers import run_python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "executables", str(tmp_path))
    return tmp_path


def test_a_later_process_traces_no_sampler_and_survives_a_damaged_cache(tmp_path):
    def process():
        return run_python(f"""
            import sys, jaxfit
            jaxfit.enable_cache({str(tmp_path)!r})
            fit = jaxfit.sample(jaxfit.load("line_normal", "angle"))
            print(float(fit["posterior"]["theta"].sum()), "blackjax" in sys.modules)
        """).split()

    first, _ = process()
    for path in tmp_path.glob("jaxfit-executables/*"):
        path.write_bytes(path.read_bytes()[:-1])
    # JAX's own cache still holds these programs, and what it loads cannot be saved again.
    assert process() == [first, "True"]
    assert process() == [first, "False"]


def located(post):
    program = jax.tree.structure(post.target), [np.shape(x) for x in jax.tree.leaves(post.target)]
    return store.locate(program, lambda: _gradient_text(post.target))


def test_a_bundled_model_is_found_by_its_structure_and_not_its_numbers(folder):
    def path(successes, **options):
        return located(jaxfit.models.hierarchical_binomial(successes, 9, **options))

    assert path([1, 2, 3]) == path([4, 5, 6], priors={"mu": ("normal", 1, 1)})
    others = [
        path([1, 2]),
        path([1, 2, 3], priors={"sigma": ("half_cauchy", 1)}),
        path([1, 2, 3], parametrization="centered"),
    ]
    with jax.default_matmul_precision("bfloat16"):
        others.append(path([1, 2, 3]))
    assert len({path([1, 2, 3]), *others} - {None}) == 5


def own(log_prior):
    return jaxfit.Posterior(jaxfit.Model({"x": jaxfit.Real(5000)}, log_prior), None, "centered")


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_a_users_model_never_gets_the_executable_of_an_earlier_edit(folder, kind):
    def path(last):
        centre = kind(np.append(np.arange(4999.0), last))
        return located(own(lambda p, _: -jnp.sum((p["x"] - centre) ** 2)))

    assert path(0.0) == path(0.0)
    assert path(0.0) is None or path(0.0) != path(1.0)


def test_a_users_callable_tuple_counts_as_their_code(folder):
    def path(scale):
        class Prior(NamedTuple):
            def __call__(self, p, _):
                return -jnp.sum(p["x"] ** 2) * scale

        return located(own(Prior()))

    assert path(1.0) != path(2.0)


def test_nothing_is_kept_once_the_source_has_been_edited(folder, monkeypatch):
    monkeypatch.setattr(store, "_IMPORTED", 0)
    assert located(jaxfit.load("funnel", "centered")) is None


def test_a_model_with_a_callback_is_not_kept(folder):
    def log_prior(p, _):
        return -jnp.sum(p["x"] ** 2) * jax.pure_callback(lambda: 1.0, jax.typeof(np.ones(())))

    assert located(own(log_prior)) is None


def test_the_least_used_executables_go_beyond_the_bound(folder, monkeypatch):
    monkeypatch.setattr(config, "CACHE_BYTES", 1_500_000)
    for age, name in enumerate(["newer", "older"]):
        (folder / name).write_bytes(bytes(1_000_000))
        os.utime(folder / name, (100 - age, 100 - age))
    post, x = jaxfit.load("funnel", "centered"), np.linspace(0, 1, 10)
    submit(Target.logdensity, post.target, x).result()
    (kept,) = set(folder.iterdir()) - {folder / "newer"}
    assert store.load(kept)(pack(post.target), [x]) == pytest.approx(post.logdensity(x))
    assert (folder / "newer").exists()
