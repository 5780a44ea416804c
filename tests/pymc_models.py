"""Small PyMC models, each written inside a model context."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

rng = np.random.default_rng(0)
X = np.linspace(-1, 1, 6)
Y = rng.normal(size=6)
COUNTS = np.array([0, 3, 1, 0, 2, 5])
GROUP = np.array([0, 1, 2, 0, 1, 2])
ROWS = rng.normal(size=(5, 3))
transforms = pm.distributions.transforms

MODELS = {}


def model(fn):
    MODELS[fn.__name__] = fn
    return fn


def build(fn, *args, **options):
    with pm.Model(**options) as built:
        fn(*args)
    return built


@model
def constant_bounds():
    pm.Uniform("a", [0, 1], [2, 5])
    pm.Beta("b", 2, 3)
    pm.TruncatedNormal("c", 1, 2, lower=-1)
    pm.Truncated("d", pm.StudentT.dist(nu=4), upper=2)
    pm.Pareto("e", 3, 2)
    pm.Gamma("f", 2, pm.Exponential("g", 1), shape=2)
    pm.Normal("h", transform=transforms.Interval(-1, None))
    pm.HalfNormal("i", default_transform=None)
    pm.Flat("j")


@model
def bounds_that_follow():
    low = pm.Normal("low")
    high = pm.TruncatedNormal("high", 1, 2, lower=low)
    pm.Uniform("within", low, high, shape=2)
    pm.Pareto("tail", 3, pm.HalfNormal("least"))


@model
def tied_elements():
    pm.Dirichlet("a", np.array([[1.0, 2, 3], [2, 2, 2]]))
    pm.Normal("b", shape=3, transform=transforms.ordered)
    pm.HalfNormal("c", shape=3, transform=transforms.ordered)
    pm.Beta("d", 2, 2, shape=2, transform=transforms.ordered)
    pm.Normal("e", shape=2, transform=transforms.Ordered(ascending=False))
    pm.ZeroSumNormal("f", pm.HalfNormal("s"), shape=(2, 3))
    pm.ZeroSumNormal("g", n_zerosum_axes=2, shape=(3, 3))


@model
def covariances():
    root, *_ = pm.LKJCholeskyCov("root", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("mu", shape=3), chol=root, observed=ROWS)
    pm.LKJCorr("corr", n=2, eta=2)


@model
def own_transform():
    class LogTransform(transforms.Transform):  # It is not what its name says.
        name, ndim_supp = "log", 0

        def forward(self, value, *inputs):
            return pt.log(value - 2)

        def backward(self, value, *inputs):
            return pt.exp(value) + 2

        def log_jac_det(self, value, *inputs):
            return value

    pm.Normal("a", transform=LogTransform())


@model
def counts():
    eta = pm.Normal("a", shape=3)[pm.Data("group", GROUP)] + pm.Normal("b") * X
    pm.Bernoulli("flag", logit_p=eta, observed=COUNTS > 1)
    pm.Bernoulli("probit", pm.math.invprobit(eta / 3), observed=COUNTS > 1)
    pm.Binomial("of_five", 5, pm.math.sigmoid(eta), observed=COUNTS)
    pm.Poisson("events", pt.exp(eta) * np.arange(6), observed=COUNTS)
    pm.NegativeBinomial("spread", pt.exp(eta), pm.HalfNormal("alpha"), observed=COUNTS)
    pm.Categorical("kind", logit_p=eta[:, None] * np.arange(3), observed=GROUP)
    cuts = pm.Normal("cuts", shape=2, transform=transforms.ordered)
    pm.OrderedLogistic("grade", eta, cuts, observed=GROUP)


@model
def censored_and_truncated():
    mu, sigma = pm.Normal("mu"), pm.LogNormal("sigma")
    upper = np.where(Y > 0.2, 0.2, np.inf)
    pm.Censored("a", pm.Normal.dist(mu, sigma), None, upper, observed=np.minimum(Y, upper))
    pm.Censored("far", pm.Normal.dist(mu, 0.1), -30, 30, observed=[-30, 0, 30])
    pm.TruncatedNormal("b", mu, sigma, lower=-3, upper=3, observed=Y)
    times = pm.Weibull.dist(sigma, pt.exp(mu))
    pm.Censored("c", times, None, 3, observed=np.minimum(COUNTS + 1.0, 3))


@model
def mixtures():
    mu = pm.Normal("mu", shape=2)
    pm.NormalMixture("a", pm.Dirichlet("w", np.ones(2)), mu, 1, observed=Y)
    pm.ZeroInflatedPoisson("b", psi := pm.Beta("psi", 2, 2), pt.exp(mu[0]), observed=COUNTS)
    pm.HurdleLogNormal("c", psi, mu[1], 1, observed=COUNTS / 2)
    pm.Mixture("d", [0.3, 0.7], [pm.HalfNormal.dist(), pm.Exponential.dist(2)])


@model
def missing_data():
    mu = pm.Normal("mu")
    x = pm.LogNormal("x", mu, observed=np.where(GROUP == 1, np.nan, np.exp(X)))
    pm.Normal("y", mu * x, observed=Y)
    pm.MvNormal("z", mu * np.ones(3), np.eye(3) + 1, observed=np.where(ROWS > 1, np.nan, ROWS))


@model
def gaussian_processes():
    cov = pm.gp.cov.Matern52(1, ls=pm.LogNormal("length", -1, 0.3))
    f = pm.gp.Latent(cov_func=cov).prior("f", X[:, None])
    g = pm.gp.HSGP(m=[4], c=2.0, cov_func=cov).prior("g", X[:, None])
    pm.Normal("y", f + g, observed=Y)
    pm.gp.Marginal(cov_func=cov).marginal_likelihood("z", X[:, None], Y, sigma=0.5)


@model
def time_series():
    sigma, rho = pm.HalfNormal("sigma"), pm.Normal("rho", shape=2)
    walk = pm.GaussianRandomWalk("walk", sigma=sigma, init_dist=pm.Normal.dist(), steps=5)
    pm.AR("y", rho, sigma, init_dist=pm.Normal.dist(shape=2), observed=Y)
    level = pytensor.scan(
        lambda shock, older, old, rho: pt.tanh(rho[0] * old + rho[1] * older) + shock,
        sequences=[walk],
        outputs_info=[{"initial": pt.zeros(2), "taps": [-2, -1]}],
        non_sequences=[rho],
        return_updates=False,
    )
    pm.Normal("z", pm.Deterministic("level", level), observed=Y)


@model
def custom_and_nested():
    with pm.Model("inner"):
        mu = pm.Normal("mu", shape=6)
    pm.CustomDist("a", mu, logp=lambda value, mu: -((value - mu) ** 4), observed=Y)
    pm.CustomDist(
        "b", mu, dist=lambda mu, size: pt.exp(pm.Normal.dist(mu, size=size)), observed=X + 2
    )
    pm.Potential("pull", -pt.sum(mu[pm.Data("x", X) > 0] ** 2))
    pm.Potential("masked", pt.log(pt.exp(mu[GROUP == 1]) + 1))


@model
def named_axes():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"group": list("abc"), "row": range(6)})
    group, x = pmd.Data("index", GROUP, dims="row"), pmd.Data("x", X, dims="row")
    a = pmd.Normal("a", pmd.Normal("mu"), pmd.HalfNormal("tau"), dims="group")
    b = pmd.ZeroSumNormal("b", core_dims="group")
    mean = pmd.Deterministic("mean", a.isel(group=group) + b.isel(group=group) * x)
    pmd.Normal("y", mean, 1, observed=pmd.as_xtensor(Y, dims=("row",)), dims="row")


@model
def functions_that_jax_lacks():
    a, b = pm.LogNormal("a"), pm.LogNormal("b")
    pm.HurdleNegativeBinomial("y", 0.5, a, b, observed=COUNTS)
    pm.Interpolated("c", np.linspace(0, 1, 4), np.array([1.0, 3, 2, 1]))
    pm.Potential("bessel", pt.log(pt.ive(np.arange(3), a)))


@model
def bounds_that_are_partly_infinite():
    mu, sigma = pm.Normal("mu"), pm.LogNormal("sigma")
    lower, upper = np.where(GROUP, -3, -np.inf), np.where(GROUP == 1, np.inf, 3)
    pm.TruncatedNormal("y", mu, sigma, lower=lower, upper=upper, observed=Y)
