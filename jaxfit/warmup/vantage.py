"""A posterior as the survey sees it: its top-level parameters, each in a coordinate of its own."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from jaxfit._engine.compiled import call, per_signature
from jaxfit._engine.config import float_limits
from jaxfit._engine.jaxpr import equations
from jaxfit._engine.linalg import fisher_covariance
from jaxfit.auto.rescale import Rescale
from jaxfit.auto.warp import Warp
from jaxfit.chains.chains import Chains
from jaxfit.core.bijectors import Compose, Constrain, Supports
from jaxfit.core.supports import Real, Support
from jaxfit.core.target import Target
from jaxfit.core.tied import SumToZero
from jaxfit.modes.terrain import HOPELESS, Terrain
from jaxfit.warmup import coordinates
from jaxfit.warmup.metrics import within_chains

_TOP_LEVEL_LAYERS = Rescale, Warp  # They blend and bend the coordinates that are surveyed.
_MOST_COORDINATES = 64
_REACH, _SHORT_REACH = 1e4, 8.0  # In standard deviations.
_OPEN_ENDED = {"while", "pure_callback"}


@per_signature
def _is_open_ended(target: Target) -> bool:
    """Whether a point can take any time, as with an adaptive solver far from the posterior."""
    program = jax.make_jaxpr(Target.value_and_grad)(target, np.zeros(target.dim)).jaxpr
    return any(eqn.primitive.name in _OPEN_ENDED for eqn in equations(program))


def _top_level(target: Target) -> Supports:
    """Scalars and parameters that are no group: the smallest, for as long as there is room."""
    layers = coordinates.layers_of(target)
    groups = {name for x in layers if not isinstance(x, _TOP_LEVEL_LAYERS) for name in x.moved}
    supports = next(x.supports for x in target.bijector.parts if isinstance(x, Constrain))
    chosen, room = {}, _MOST_COORDINATES
    for name, support in sorted(supports.items(), key=lambda item: item[1].free_size):
        size = support.free_size
        if (size == 1 or (size and name not in groups)) and (room := room - size) >= 0:
            chosen[name] = support
    return chosen


def _groups_alone(chains: Chains) -> Target:
    pairs = zip(chains.target.bijector.parts, chains.posterior.target.bijector.parts, strict=True)
    parts = (unfitted if isinstance(now, _TOP_LEVEL_LAYERS) else now for now, unfitted in pairs)
    return replace(chains.target, bijector=Compose(*parts))


def converted(x: np.ndarray, source: Chains, goal: Chains) -> np.ndarray:
    """Points in the coordinates of some chains, in those of others of the same posterior."""
    if (maps := coordinates.maps_of(source)) is None:
        return x
    return maps.inverse(goal.target, maps.forward(source.target, x))[0]


def _zero(support: Support) -> Any:
    zeros: Any = np.zeros(support.shape)
    linear = isinstance(support, Real | SumToZero)
    return support.unconstrain(zeros) if linear else np.full(support.free_shape, np.nan)


def _covariance(draws: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    x, g = within_chains(draws), within_chains(scores)
    if not np.isfinite(np.log(units := (x.var(0) / g.var(0)) ** 0.25)).all():
        return None
    return fisher_covariance(x / units, g * units) * np.outer(units, units)


def _reach(target: Target, scale: np.ndarray, constrained: np.ndarray) -> np.ndarray:
    """A logarithm or a log-odds goes only as far as keeps half of the digits."""
    most = _SHORT_REACH if _is_open_ended(target) else _REACH
    precise = np.where(constrained, -np.log(float_limits().eps) / 2, np.inf)
    return precise.clip(_SHORT_REACH * scale, most * scale)


@dataclass(frozen=True)
class Vantage:
    """Where the survey starts from.

    Attributes:
        chains, draws: In coordinates in which only the groups are fitted.
        summit: About the terrain's highest point near the first chain.
        zeros: Where each of the terrain's coordinates makes a real parameter 0, or NaN.
        starts: Points of the terrain that may lie in other modes.
    """

    chains: Chains
    draws: np.ndarray
    terrain: Terrain
    summit: np.ndarray
    zeros: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, fitted: Chains, source: Chains, draws: np.ndarray) -> Self | None:
        """None if there is nothing to survey, or the draws do not show the posterior's scales."""
        if not (supports := _top_level(fitted.target)):
            return None
        chains = fitted.replace(target=_groups_alone(fitted))
        indices = np.hstack([np.r_[chains.target.slices[name]] for name in supports])
        zeros = np.concatenate(list(map(_zero, supports.values())), axis=None)
        draws = converted(draws, source, chains)

        images = draws[:, -1:].copy()  # With every sign changed, in case that is a symmetry.
        images[..., indices] += np.nan_to_num(2 * (zeros - images[..., indices]))
        logdensity, scores = chains.evaluate(np.concatenate([draws, images], axis=1))
        mirrored = images[logdensity[:, -1] > logdensity[:, -2] - HOPELESS, 0]
        starts = np.vstack([draws[:, -1], mirrored])[:, indices]
        state = chains.state.at(draws[:, -1], logdensity[:, -2], scores[:, -2])

        x, g = draws[..., indices], scores[:, :-1, indices]
        if (covariance := _covariance(x, g)) is None:
            return None
        reach = _reach(chains.posterior.target, np.sqrt(np.diag(covariance)), np.isnan(zeros))
        widths = 1 / g.std((0, 1))
        terrain = Terrain(chains.evaluate, draws[0, -1], indices, covariance, widths, reach)
        summit = np.median(x[0] + g[0] @ covariance, axis=0)  # A Newton step from each draw.
        return cls(chains.replace(state=state), draws, terrain, summit, zeros, starts)

    def straight(self) -> Self:
        """At the first chain's own point, from which nothing follows."""
        terrain = replace(self.terrain, following=False)
        return replace(self, terrain=terrain, summit=terrain.draw[terrain.coordinates])

    def name(self, axis: int, point: np.ndarray) -> tuple[str, int, float]:
        """An axis's parameter, its index within that, and its natural value at a point."""
        target, x = self.chains.target, self.terrain.whole(point[None])[0]
        coordinate = self.terrain.coordinates[axis]
        name, part = next(item for item in target.slices.items() if coordinate < item[1].stop)

        def natural(x: np.ndarray) -> np.ndarray:
            return np.ravel((target.split(x) | call(Target.constrain, target, x))[name])

        values, index = natural(x), coordinate - part.start
        if len(values) != part.stop - part.start:  # Of tied elements, the one that it moves most.
            index = np.abs(natural(x + (np.arange(len(x)) == coordinate)) - values).argmax()
        return name, int(index), float(values[index])
