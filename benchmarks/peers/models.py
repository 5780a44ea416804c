"""The benchmark's models for PyMC and NumPyro, written once against what the two share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import jaxfit


class Language(NamedTuple):
    """What a model needs of a library.

    Attributes:
        draw: `(name, family, *args, shape=(), observed=None)`, with jaxfit's families.
        keep: `(name, value)` records a derived value.
        factor: Adds log-density terms.
        math: Has `tan`, `cos`, `exp`, `log`, `sqrt`, `dot` and `logaddexp`.
    """

    draw: Callable[..., Any]
    keep: Callable[[str, Any], Any]
    factor: Callable[[Any], Any]
    math: Any


def _priors(lang: Language, data: Any) -> dict[str, Any]:
    return {
        name: lang.draw(name, prior.family, *prior.args, shape=prior.args.shape[1:])
        for name, prior in data["priors"].items()
    }


def _group(lang: Language, name: str, loc: Any, scale: Any, size: int, centered: bool) -> Any:
    if centered:
        return lang.draw(name, "normal", loc, scale, shape=(size,))
    return lang.keep(name, loc + scale * lang.draw(f"{name}_z", "normal", 0, 1, shape=(size,)))


def _line(lang: Language, post: jaxfit.Posterior) -> None:
    data, m, p = post.data, lang.math, _priors(lang, post.data)
    y, error = data["y"], data["y_err"]
    mean = p["alpha_p"] / m.cos(p["theta"]) + m.tan(p["theta"]) * data["x"]
    if "nu" in p:
        lang.draw("y", "student_t", p["nu"], mean, error, observed=y)
    elif "q" in p:
        variance = error**2 + p["bg_sigma"] ** 2
        line = m.log(1 - p["q"]) - np.log(error) - ((y - mean) / error) ** 2 / 2
        background = m.log(p["q"]) - m.log(variance) / 2 - (y - p["bg_mean"]) ** 2 / variance / 2
        lang.factor(m.logaddexp(line, background).sum())
    else:
        lang.draw("y", "normal", mean, error, observed=y)


def _crossed(lang: Language, data: Any, centered: bool) -> None:
    mu = lang.draw("mu", "normal", 0, 3)
    a = _group(lang, "a", 0, lang.draw("tau", "half_normal", 1), 20, centered)
    b = _group(lang, "b", 0, lang.draw("sigma", "half_normal", 1), 12, centered)
    rate = lang.math.exp(mu + a[data["row"]] + b[data["column"]])
    lang.draw("y", "poisson", rate, observed=data["y"])


def write(lang: Language, post: jaxfit.Posterior) -> None:
    """The same posterior as `post`, in its parametrization."""
    data, centered = post.data, post.parametrization == "centered"
    if post.model.name.startswith("line"):
        return _line(lang, post)
    if post.model.name == "crossed_poisson":
        return _crossed(lang, data, centered)
    p, groups = _priors(lang, data), post.model.supports(data)["alpha"].size
    alpha = _group(lang, "alpha", p["mu"], p["sigma"], groups, centered)
    if "successes" in data:
        successes, trials = (data[key].astype(int) for key in ("successes", "trials"))
        lang.draw("y", "binomial_logit", trials, alpha, observed=successes)
    elif "effect" in data:
        lang.draw("y", "normal", alpha, data["se"], observed=data["effect"])
    else:
        mean = alpha[data["group_index"]] + lang.math.dot(data["x"] - data["x_mean"], p["beta"])
        lang.draw("y", "normal", mean, p["sigma_y"], observed=data["y"])
