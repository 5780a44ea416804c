"""A whole process, from import to a default fit of Efron-Morris: the first time, and again.

    python -m benchmarks.peers.startup [PROGRAM ...]

Each library starts with an empty cache, and then keeps whatever it can: JAX's compilation cache,
PyTensor's and Numba's, or Stan's executable.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers.samplers import has_stan
from jaxfit.cli.output import print_table

_DATA = "hits = [18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7]\n"
_NUMPYRO = """
import jax, numpyro
from numpyro import distributions as dist, infer, sample
def model():
    mu, sigma = sample("mu", dist.Normal(0, 3)), sample("sigma", dist.HalfNormal(3))
    z = sample("z", dist.Normal().expand([18]))
    sample("y", dist.Binomial(45, logits=mu + sigma * z), obs=jax.numpy.array(hits))
"""
PROGRAMS = {
    "jaxfit": """
import jaxfit
jaxfit.enable_cache("cache")
jaxfit.sample(jaxfit.models.hierarchical_binomial(hits, 45))
""",
    "jaxfit, own model": """
import jaxfit, numpy
from jax.scipy.stats import norm
jaxfit.enable_cache("cache")
model = jaxfit.Model(
    {"mu": jaxfit.Real(), "sigma": jaxfit.Positive(), "alpha": jaxfit.Real(18)},
    lambda p, _: norm.logpdf(p["mu"], 0, 3) + norm.logpdf(p["sigma"], 0, 3)
    + norm.logpdf(p["alpha"], p["mu"], p["sigma"]).sum(),
    lambda p, hits: jaxfit.densities.binomial_logit(hits, 45, p["alpha"]),
)
jaxfit.sample(jaxfit.Posterior(model, numpy.array(hits)))
""",
    "jaxfit, from_numpyro": f"""
import jaxfit
jaxfit.enable_cache("cache")
{_NUMPYRO}
jaxfit.sample(jaxfit.from_numpyro(model))
""",
    "import jax, xarray": "import jax, xarray",
    "numpyro": f"""
{_NUMPYRO}
numpyro.set_host_device_count(4)
numpyro.enable_x64()
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
lengths = dict(num_warmup=1000, num_samples=1000, num_chains=4)
mcmc = infer.MCMC(infer.NUTS(model), progress_bar=False, **lengths)
mcmc.run(jax.random.key(0))
jax.block_until_ready(mcmc.get_samples())
""",
    "nutpie": """
import nutpie, pymc as pm
with pm.Model() as model:
    alpha = pm.Normal("mu", 0, 3) + pm.HalfNormal("sigma", 3) * pm.Normal("z", shape=18)
    pm.Binomial("y", 45, logit_p=alpha, observed=hits)
nutpie.sample(nutpie.compile_pymc_model(model), chains=4, progress_bar=False)
""",
    "stan": """
from cmdstanpy import CmdStanModel
data = dict(N=18, centered=0, binary=1, heavy=0, successes=hits, trials=[45] * 18, effect=[], se=[])
data.update(mu_prior=[0, 3], sigma_prior=[3])
CmdStanModel(stan_file="hierarchy.stan").sample(data, show_progress=False).draws()
""",
}


def seconds(program: str, repeats: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("hierarchy.stan"), folder)
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}
        times, command = [], [sys.executable, "-c", _DATA + program]
        for _ in range(repeats):
            start = time.perf_counter()
            subprocess.run(
                command, cwd=folder, env=os.environ | caches, check=True, capture_output=True
            )
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    rows = []
    for name in sys.argv[1:] or PROGRAMS:
        if name != "stan" or has_stan():
            program = PROGRAMS[name]
            first, *again = seconds(program, 4)
            firsts = [first, *(seconds(program, 1)[0] for _ in range(2 * (first < 15)))]
            rows.append([name, *(f"{statistics.median(times):.2f}" for times in (firsts, again))])
    print_table("Seconds for a whole process", ["library", "first time", "with its cache"], rows)


if __name__ == "__main__":
    main()
