"""One centered hierarchy through each way in: what it gives for a gradient, and what one costs.

    python -m benchmarks.bridges

A gradient is timed inside `sample` on one core, under standard NUTS in the same non-centered
coordinates, so the ways differ only in their densities. The rounds take the ways in turn.
"""

import argparse
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

import jaxfit
from benchmarks.gradient_cost import on_cores
from jaxfit.cli.output import print_table
from jaxfit.densities import binomial_logit, half_cauchy


class Case(NamedTuple):
    """theta ~ Normal(mu, tau), and y given theta[group]: normal, or Bernoulli without `se`."""

    group: np.ndarray
    y: np.ndarray
    se: np.ndarray | None

    @property
    def size(self) -> int:
        return int(self.group.max()) + 1

    def rows(self, theta: Any) -> Any:
        return theta if len(self.y) == self.size else theta[self.group]


def cases() -> dict[str, Case]:
    schools, rng = jaxfit.load("eight_schools").data, np.random.default_rng(0)
    group = np.arange(1000) % 50
    signal = rng.normal(size=50)[group]
    return {
        "eight schools": Case(np.arange(8), np.array(schools["effect"]), np.array(schools["se"])),
        "1,000 normal rows": Case(group, signal + rng.normal(size=1000), np.ones(1000)),
        "1,000 logistic rows": Case(group, (rng.logistic(signal) > 0).astype(int), None),
    }


def _log_prior(mu: Array, tau: Array, theta: Array) -> Array:
    return norm.logpdf(mu, 0, 5) + half_cauchy(tau, 5) + norm.logpdf(theta, mu, tau).sum()


def _log_likelihood(case: Case, theta: Array, y: Any, se: Any) -> Array:
    return (
        binomial_logit(y, 1, case.rows(theta))
        if se is None
        else norm.logpdf(y, case.rows(theta), se)
    )


def by_hand(case: Case) -> jaxfit.Posterior:
    model = jaxfit.Model(
        {"mu": jaxfit.Real(), "tau": jaxfit.Positive(), "theta": jaxfit.Real(case.size)},
        lambda p, data: _log_prior(**p),
        lambda p, data: _log_likelihood(case, p["theta"], **data),
    )
    return jaxfit.Posterior(model, {"y": case.y, "se": case.se})


def through_logdensity(case: Case) -> jaxfit.Posterior:
    def logdensity(x: Array) -> Array:
        likelihood = _log_likelihood(case, x[2:], case.y, case.se).sum()
        return _log_prior(x[0], jnp.exp(x[1]), x[2:]) + x[1] + likelihood

    return jaxfit.from_logdensity(logdensity, np.zeros(2 + case.size))


def through_numpyro(case: Case) -> jaxfit.Posterior:
    from numpyro import distributions as dist
    from numpyro import sample

    def model() -> None:
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        mean = case.rows(sample("theta", dist.Normal(mu, tau).expand([case.size])))
        noise = dist.Bernoulli(logits=mean) if case.se is None else dist.Normal(mean, case.se)
        sample("y", noise, obs=case.y)

    return jaxfit.from_numpyro(model)


def through_pymc(case: Case) -> jaxfit.Posterior:
    import pymc as pm

    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        mean = case.rows(pm.Normal("theta", mu, tau, shape=case.size))
        if case.se is None:
            pm.Bernoulli("y", logit_p=mean, observed=case.y)
        else:
            pm.Normal("y", mean, case.se, observed=case.y)
    return jaxfit.from_pymc(model)


WAYS = {
    "Model": by_hand,
    "from_logdensity": through_logdensity,
    "from_numpyro": through_numpyro,
    "from_pymc": through_pymc,
}


def measure(post: jaxfit.Posterior, seed: int) -> tuple[float, float]:
    """ESS per 1,000 gradients of a default run, and the microseconds of a gradient."""
    fit = jaxfit.sample(post, seed=seed, progress=False)
    with on_cores(1):
        fixed = post.with_parametrization("noncentered")
        attrs = jaxfit.sample(fixed, 1, 300, 2000, seed, progress=False).attrs
    efficiency = 1000 * jaxfit.diagnose(fit).ess / fit.attrs["draw_gradients"]
    return efficiency, 1e6 * attrs["draw_time"] / attrs["draw_gradients"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=15)
    seeds, rows = range(parser.parse_args().seeds), []
    warnings.simplefilter("ignore", jaxfit.SamplingWarning)
    for name, case in cases().items():
        posts = [way(case) for way in WAYS.values()]
        medians = np.median([[measure(post, seed) for post in posts] for seed in seeds], 0)
        for way, (efficiency, cost) in zip(WAYS, medians, strict=True):
            rows.append(
                [name, way, f"{efficiency:.0f}", f"{cost:.2f}", f"{cost / medians[0, 1]:.2f}"]
            )
    header = ["target", "way in", "ESS per 1,000 gradients", "µs a gradient", "over Model"]
    print_table(f"Medians of {len(seeds)} seeds", header, rows, text=2)


if __name__ == "__main__":
    main()
