"""Starting points: spread out, inside the support, and where the density is finite."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxfit._engine import inputs
from jaxfit.chains.chains import Chains
from jaxfit.checks import MASKED_NAN, culprits, impossible_rows
from jaxfit.modes.mixture import Mixture
from jaxfit.posterior import Posterior

# Chains start uniformly within the first radius of the origin. Those that fail try the rest, of
# which the last are for a coefficient whose covariate is so large that the density overflows.
_RADII = (2.0, *[2.0, 0.5, 0.1, 2.0, 8.0] * 20, *np.geomspace(0.1, 1e-20, 99))
_FIRST_STEP, _UNTUNED_STEP = 1.0, 0.1  # With a warm-up, and without one.
_SUPERCHAINS, _MANY_CHAINS = 8, 64
_DISPERSION = 3  # The half-width of a uniform offset, in standard deviations.

Init = np.ndarray | list[dict[str, np.ndarray]] | None


def superchains(chains: int) -> int:
    """How many starting points many chains share, for nested R-hat. They take them in turn."""
    return _SUPERCHAINS if chains >= _MANY_CHAINS else 0


def _sources(chains: int) -> np.ndarray:
    return np.arange(chains) % (superchains(chains) or chains)


def read_init(post: Posterior, init: Any, chains: int) -> Init:
    """Checks a user's starting points, and gives each chain its own."""
    if init is None:
        return None
    if not isinstance(init, Mapping):
        flat = inputs.array("init", init).astype(float)
        if flat.shape not in {(post.dim,), (chains, post.dim)}:
            raise ValueError(
                f"init must be a dict of parameters, or have shape {(post.dim,)} or "
                f"{(chains, post.dim)}, not {flat.shape}."
            )
        return np.broadcast_to(flat, (chains, post.dim)).copy()
    supports = post.supports
    starts: list[dict[str, np.ndarray]] = [{} for _ in range(chains)]
    for name, value in init.items():
        inputs.choice("parameter in init:", name, supports)
        each = np.shape(value) == (chains, *supports[name].shape)
        for i, start in enumerate(starts):
            start[name] = supports[name].admit(
                f"init[{name!r}]", np.asarray(value)[i] if each else value
            )
    return starts


def _impose(post: Posterior, x: np.ndarray, given: dict[str, np.ndarray]) -> np.ndarray:
    """`x`, moved to the given parameters. The other coordinates stay where they can."""
    moved = np.asarray(post.unconstrain(post.constrain(x) | given))
    x = x.copy()
    for name in given:
        part = post.target.slices.get(name, slice(None))
        x[part] = moved[part]
    params = post.constrain(x)
    return (
        x if all(np.allclose(params[n], v, rtol=1e-6, atol=0) for n, v in given.items()) else moved
    )


def is_finite(logdensity: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Which of some points a chain can be at."""
    return np.isfinite(logdensity) & np.isfinite(gradient).all(-1)


def _neighbourhoods(post: Posterior) -> Iterator[tuple[Any, float]]:
    yield from ((0.0, radius) for radius in _RADII)
    if post.example is not None:
        centre = np.asarray(post.unconstrain(post.example))
        yield from ((centre, radius) for radius in _RADII)


def start(chains: Chains, init: Init = None) -> Chains:
    """Each chain at its first finite starting point, with all that warm-up learned forgotten."""
    post, rng = chains.posterior, chains.rng("starts")
    unit = chains.metric.diagonal(np.zeros(post.dim), np.ones(post.dim))
    chains = chains.replace(target=post.target, metric=unit, learned=None)
    chains = chains.with_step_size(_FIRST_STEP if chains.options.warmup else _UNTUNED_STEP)
    position, logdensity, gradient = (np.array(x) for x in chains.state[:3])
    waiting, finite = np.arange(len(position)), None
    for centre, radius in _neighbourhoods(post):
        x = centre + rng.uniform(-radius, radius, (len(waiting), post.dim))
        if isinstance(init, np.ndarray):
            x = init[waiting]
        elif init is not None:
            x = np.array([_impose(post, row, init[i]) for i, row in zip(waiting, x, strict=True)])
        position[waiting] = x
        logdensity[waiting], gradient[waiting] = chains.evaluate(x)
        waiting = np.flatnonzero(~is_finite(logdensity, gradient))
        if not len(waiting):
            source = _sources(len(position)) if init is None else slice(None)
            state = chains.state.at(position[source], logdensity[source], gradient[source])
            return chains.replace(state=state)
        if (usable := np.isfinite(logdensity[waiting])).any():
            finite = position[waiting[usable.argmax()]].copy()  # Only its gradient is at fault.
    where = "at init" if init is not None else f"at any of {len(_RADII)} random starting points"
    names = ", ".join(culprits(post.target, position[waiting[0]] if finite is None else finite))
    if finite is not None:
        raise ValueError(
            f"The log-density is finite, but its gradient in {names} is not finite {where}. "
            f"{MASKED_NAN}"
        )
    rows = impossible_rows(post.target, position[waiting[0]])
    raise ValueError(
        f"The log-density is not finite {where}. {rows}Look at the terms in {names}, and at the "
        "declared supports."
    )


def disperse(chains: Chains, mixture: Mixture) -> Chains:
    """Deals the chains out to the components, about two standard deviations from their centres."""
    count, dim = chains.state.position.shape
    component = np.arange(count) % mixture.size
    z = chains.rng("dispersal").uniform(-_DISPERSION, _DISPERSION, (count, dim))
    x = mixture.mean[component] + np.einsum("cij,cj->ci", mixture.root[component], z)
    moved = chains.moved_to(x[_sources(count)])
    return moved if is_finite(moved.state.logdensity, moved.state.gradient).all() else chains
