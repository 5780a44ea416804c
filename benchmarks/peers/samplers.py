"""nutpie, NumPyro, CmdStan and BlackJAX by hand, each with its default settings and all cores."""

import functools
import logging
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.models import Language, write
from jaxfit import Posterior
from jaxfit._engine.process import cores
from jaxfit.bench import External, Own
from jaxfit.bench.entrants import Settings

_STAN_BUILD = Path("build/stan")


class Nutpie(External):
    """With PyMC and the Numba backend."""

    def compile(self, post: Posterior, settings: Settings) -> Callable[[int], Any]:
        import nutpie
        import pymc as pm
        import pytensor.tensor as pt

        families = {
            "normal": pm.Normal,
            "uniform": pm.Uniform,
            "half_normal": pm.HalfNormal,
            "half_cauchy": pm.HalfCauchy,
            "inverse_gamma": pm.InverseGamma,
            "poisson": pm.Poisson,
            "student_t": lambda name, nu, m, s, **k: pm.StudentT(name, nu, mu=m, sigma=s, **k),
            "binomial_logit": lambda name, n, a, **k: pm.Binomial(name, n, logit_p=a, **k),
        }

        def draw(
            name: str, family: str, *args: Any, shape: Any = None, observed: Any = None
        ) -> Any:
            return families[family](name, *args, shape=shape, observed=observed)

        with pm.Model() as model:
            write(Language(draw, pm.Deterministic, functools.partial(pm.Potential, "y"), pt), post)
        compiled = nutpie.compile_pymc_model(model)
        lengths = {"chains": settings.chains, "tune": settings.warmup, "draws": settings.draws}
        return lambda seed: nutpie.sample(compiled, seed=seed, progress_bar=False, **lengths)

    def read(self, post: Posterior, result: Any) -> Any:
        stats = result["sample_stats"]
        return result["posterior"], {key: stats[key] for key in ("diverging", "n_steps")}


class NumPyro(External):
    def __init__(self, parametrization: str, chain_method: str) -> None:
        super().__init__(parametrization)
        self.chain_method = chain_method

    def compile(self, post: Posterior, settings: Settings) -> Callable[[int], Any]:
        import numpyro
        from numpyro import distributions as dist
        from numpyro.infer import MCMC, NUTS

        families = {
            "normal": dist.Normal,
            "uniform": dist.Uniform,
            "half_normal": dist.HalfNormal,
            "half_cauchy": dist.HalfCauchy,
            "inverse_gamma": dist.InverseGamma,
            "poisson": dist.Poisson,
            "student_t": dist.StudentT,
            "binomial_logit": lambda n, a: dist.Binomial(n, logits=a),
        }

        def draw(name: str, family: str, *args: Any, shape: Any = (), observed: Any = None) -> Any:
            law = families[family](*args)
            return numpyro.sample(name, law.expand(shape or law.batch_shape), obs=observed)

        lang = Language(draw, numpyro.deterministic, functools.partial(numpyro.factor, "y"), jnp)
        mcmc = MCMC(
            NUTS(functools.partial(write, lang, post)),
            num_chains=settings.chains,
            num_warmup=settings.warmup,
            num_samples=settings.draws,
            chain_method=self.chain_method,
            progress_bar=False,
        )

        def call(seed: int) -> Any:
            mcmc.run(jax.random.key(seed), extra_fields=["num_steps"])
            return mcmc.get_samples(True), mcmc.get_extra_fields(True)

        return call

    def read(self, post: Posterior, result: Any) -> Any:
        params, stats = result
        return params, {"diverging": stats["diverging"], "n_steps": stats["num_steps"]}


def has_stan() -> bool:
    try:
        import cmdstanpy

        return bool(cmdstanpy.cmdstan_path())
    except (ImportError, ValueError):
        return False


class Stan(External):
    """Reading the draws from CmdStan's files counts, as building a result does for the others."""

    def compile(self, post: Posterior, settings: Settings) -> Callable[[int], Any]:
        from cmdstanpy import CmdStanModel

        logging.getLogger("cmdstanpy").disabled = True
        program, data = _stan_data(post)
        _STAN_BUILD.mkdir(parents=True, exist_ok=True)
        source = shutil.copy2(Path(__file__).with_name(f"{program}.stan"), _STAN_BUILD)
        model = CmdStanModel(stan_file=source, stanc_options={"O1": True})

        def call(seed: int) -> Any:
            lengths = {"iter_warmup": settings.warmup, "iter_sampling": settings.draws}
            fit = model.sample(
                data,
                chains=settings.chains,
                parallel_chains=cores(),
                seed=seed,
                show_progress=False,
                **lengths,
            )
            fit.draws()
            return fit

        return call

    def read(self, post: Posterior, result: Any) -> Any:
        stats, params = result.method_variables(), {}
        for name, support in post.supports.items():
            params[name] = result.stan_variable(name).reshape(result.chains, -1, *support.shape)
        return params, {"diverging": stats["divergent__"].T, "n_steps": stats["n_leapfrog__"].T}


def _stan_data(post: Posterior) -> tuple[str, dict[str, Any]]:
    """The program's name, and its data."""
    data = {key: value for key, value in post.data.items() if key != "priors"}
    data |= {f"{name}_prior": prior.args for name, prior in post.data.get("priors", {}).items()}
    data |= {"N": len(data[post.model.observed[0]]), "centered": post.parametrization == "centered"}
    if post.model.name.startswith("line"):
        return "line", data | {"robust": "nu_prior" in data, "mixed": "q_prior" in data}
    if post.model.name == "crossed_poisson":
        return "crossed", data | {"i": data["row"] + 1, "j": data["column"] + 1}
    if "group_index" in data:
        group, x = data["group_index"] + 1, data["x"] - data["x_mean"]
        return "regression", data | {"g": group, "J": group.max(), "x": x, "K": x.shape[1]}
    counts = {key: np.array(data.get(key, []), int) for key in ("successes", "trials")}
    flags = {
        "binary": "trials" in data,
        "heavy": post.data["priors"]["sigma"].family == "half_cauchy",
    }
    return "hierarchy", {"effect": [], "se": []} | data | counts | flags


def blackjax_by_hand(parametrization: str, arrangement: str) -> Own:
    """Window adaptation and NUTS on the flat density, under "vmap", "pmap" or "threads"."""

    @functools.cache
    def compiled(logdensity: Any, warmup: int, draws: int) -> Any:
        import blackjax

        def chain(key: jax.Array, start: jax.Array) -> Any:
            first, second = jax.random.split(key)
            keep_nothing = blackjax.adaptation.base.get_filter_adapt_info_fn()
            adapt = blackjax.window_adaptation(
                blackjax.nuts, logdensity, adaptation_info_fn=keep_nothing
            )
            (state, tuning), _ = adapt.run(first, start, warmup)

            def step(state: Any, key: jax.Array) -> Any:
                state, info = blackjax.nuts(logdensity, **tuning).step(key, state)
                stats = {"diverging": info.is_divergent, "n_steps": info.num_integration_steps}
                return state, (state.position, stats)

            return jax.lax.scan(step, state, jax.random.split(second, draws))[1]

        if arrangement != "threads":
            return jax.pmap(chain) if arrangement == "pmap" else jax.jit(jax.vmap(chain))
        one = jax.jit(chain)

        def threaded(keys: jax.Array, starts: np.ndarray) -> Any:
            ready = one.lower(keys[0], starts[0]).compile()
            with ThreadPoolExecutor(cores()) as pool:
                chains = pool.map(lambda *args: jax.device_get(ready(*args)), keys, starts)
                return jax.tree.map(lambda *each: np.stack(each), *chains)

        return threaded

    def sampler(logdensity: Any, start: np.ndarray, key: jax.Array, warmup: int, draws: int) -> Any:
        return compiled(logdensity, warmup, draws)(jax.random.split(key, len(start)), start)

    return Own(sampler, parametrization)
