"""Studies of reparametrization. Each returns a `Study`, and takes the options of `bench.run`.

Forms are compared under one sampler, so that a difference belongs to the coordinates.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxfit import bench, models
from jaxfit.catalogue import load
from jaxfit.catalogue.hierarchies import simulated_groups
from jaxfit.core.bijectors import NonCentered
from jaxfit.plots import studies as plots
from jaxfit.plots._common import values
from jaxfit.posterior import Parametrization, Posterior
from jaxfit.sampling import adapt

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

__all__ = ["Study", "amount", "angle", "geometry", "prior", "weight"]

_GROUPS, _SPREAD = 20, 0.3
_TEXTBOOK = {"adaptations": ["standard"]}
_TEXTBOOK_AND_TUNED = {"adaptations": ["standard", "tuned"]}


class Study(NamedTuple):
    results: bench.Results
    figure: "Figure"


def _run(targets: Any, samplers: Any, options: dict[str, Any]) -> bench.Results:
    options = {"warmup": 1000, "draws": 2000, "seeds": 5} | options
    return bench.run(targets, samplers, **options)


def _fits(targets: Any, samplers: Any, options: dict[str, Any]) -> tuple[bench.Results, Any]:
    """Also the first fit of each target and parametrization."""
    fits: dict[tuple[str, str], DataTree] = {}

    def keep(run: dict[str, Any], fit: "DataTree") -> None:
        fits.setdefault((run["target"], run["parametrization"]), fit)

    return _run(targets, samplers, {"seeds": 1} | options | {"keep": keep}), fits


def _groups(points: int) -> Any:
    return functools.partial(simulated_groups, _SPREAD, [points] * _GROUPS)


def amount(points: Sequence[int] = (1, 3, 10, 30, 100, 300, 1000), **options: Any) -> Study:
    """Efficiency and divergences against the amount of data in each of 20 simulated groups.

    Each form runs under textbook NUTS and under the tuned sampler, in a row of panels for each.
    """
    forms = "centered", "noncentered", "partial", "auto"
    results = _run({str(n): _groups(n) for n in points}, forms, _TEXTBOOK_AND_TUNED | options)
    return Study(results, plots.curves(results, "target", "points in each group", log=True))


def weight(
    weights: Sequence[float] = (0, 0.2, 0.4, 0.6, 0.8, 1),
    points: Sequence[int] = (3, 30, 300),
    **options: Any,
) -> Study:
    """Efficiency against a fixed centering weight, for several amounts of data."""
    forms = {str(w): NonCentered("alpha", "mu", "sigma", centering=float(w)) for w in weights}
    results = _run({f"{n} points a group": _groups(n) for n in points}, forms, options)
    label = "centering weight (0 non-centered, 1 centered)"
    return Study(results, plots.curves(results, "sampler", label, log=False))


def _in_coordinates(post: Posterior, fit: "DataTree") -> dict[str, np.ndarray]:
    """Some of a fit's draws, in natural and sampler coordinates, with the curvature at each."""
    diverging = values(fit, "diverging", "sample_stats")
    shown = diverging | (np.arange(len(diverging)) % (len(diverging) // 3000 + 1) == 0)
    params = {name: values(fit, name)[shown] for name in post.supports}
    x = np.asarray(jax.vmap(post.unconstrain)(params))
    hessians = np.asarray(jax.jit(jax.vmap(jax.hessian(post.logdensity)))(x))
    own = post.target.split(x)
    return {
        "alpha": params["alpha"][:, 0],
        "log sigma": np.log(params["sigma"]),
        "own alpha": own["alpha"][:, 0],
        "own sigma": own["sigma"],
        "curvature": np.linalg.eigvalsh(-hessians * np.outer(x.std(0), x.std(0)))[:, -1],
        "diverging": diverging[shown],
    }


def geometry(target: str = "efron_morris", **options: Any) -> Study:
    """A hierarchy's draws in natural and in sampler coordinates, and the curvature of each form.

    Every form runs under textbook NUTS.
    """
    posts = {form: load(target, form) for form in ("centered", "noncentered", "auto")}
    if not {"alpha", "sigma", "mu"} <= posts["auto"].target.slices.keys():
        raise ValueError(f"{target!r} is not a hierarchy with mu, sigma and alpha.")
    posts["auto"] = adapt(posts["auto"], progress=False)
    results, fits = _fits({target: posts.__getitem__}, posts.keys(), _TEXTBOOK | options)
    views = {form: _in_coordinates(post, fits[target, form]) for form, post in posts.items()}
    return Study(results, plots.geometry(views))


def _line(slope: float, form: Parametrization) -> Posterior:
    """The catalogue's Student-t line, on simulated points whose errors are 0.5 across the line."""
    x, error = np.linspace(-1, 1, 15), 0.5 * np.hypot(1, slope)
    y = slope * x + error * np.random.RandomState(0).standard_t(3, len(x))
    return load("line_student_t", form).with_data(x=x, y=y, y_err=error)


def angle(slopes: Sequence[float] = (0.3, 1, 3, 10, 30, 100), **options: Any) -> Study:
    """The angle and slope forms under one prior, as the line steepens.

    Each form runs under textbook NUTS and under the tuned sampler, in a row of panels for each.
    """
    targets = {f"{slope:g}": functools.partial(_line, slope) for slope in slopes}
    results = _run(targets, ["angle", "slope", "auto"], _TEXTBOOK_AND_TUNED | options)
    return Study(results, plots.curves(results, "target", "true slope", log=True))


def prior(slope: float = 3.0, errors: Sequence[float] = (0.1, 1.0, 3.0), **options: Any) -> Study:
    """The slope under a prior that is uniform in the angle, and one uniform in the slope."""
    x, noise = np.linspace(-1, 1, 8), np.random.RandomState(0).normal(size=8)
    flat = {"beta": ("uniform", -50, 50), "alpha": ("uniform", -50, 50)}

    def build(error: float, priors: Any, form: Parametrization) -> Posterior:
        points = x, slope * x + error * noise, error, "normal"
        return models.line(*points, scatter=False, priors=priors, parametrization=form)

    cases = {
        (f"errors of {error:g}", name): functools.partial(build, error, priors)
        for error in errors
        for name, priors in {"uniform angle": None, "uniform slope": flat}.items()
    }
    results, fits = _fits({", ".join(key): case for key, case in cases.items()}, ["auto"], options)
    slopes = {key: fits[", ".join(key), "auto"]["posterior"]["beta"].values for key in cases}
    return Study(results, plots.priors(slopes, slope))
