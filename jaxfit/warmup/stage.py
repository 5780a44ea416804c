"""What a stage of warm-up is, and the ways to combine stages."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfit.chains.chains import Chains
from jaxfit.kernels.nuts import NUTS

Jobs = list[Future[Any]]


class Stage(abc.ABC):
    """A part of warm-up. It runs on the host, and changes nothing in place."""

    @abc.abstractmethod
    def __call__(self, chains: Chains, iterations: int) -> Chains:
        """Spends `iterations` transitions of each chain on making the chains better."""

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        """Starts to compile what the stage will need for chains like these."""
        return []

    @property
    def name(self) -> str:
        """For `attrs["adaptation"]`."""
        return type(self).__name__

    @property
    def fits_coordinates(self) -> bool:
        """If an adaptation does not, `sample` fits any `auto` coordinates before it."""
        return False


def split(iterations: int, shares: Iterable[float]) -> list[int]:
    """Whole numbers in proportion to `shares`, which add up to `iterations`."""
    running = np.cumsum(list(shares))
    return np.diff([0, *(math.ceil(iterations * x / running[-1] - 1e-9) for x in running)]).tolist()


@dataclass(frozen=True, init=False)
class Sequence(Stage):
    """Stages in turn.

    Args:
        shares: The proportions in which they divide the iterations. By default, equally.
        name: By default, the stages' own.
    """

    stages: tuple[Stage, ...]
    shares: tuple[float, ...]
    label: str | None

    def __init__(
        self, *stages: Stage, shares: Iterable[float] | None = None, name: str | None = None
    ) -> None:
        shares = (1,) * len(stages) if shares is None else tuple(shares)
        if not stages or not all(isinstance(stage, Stage) for stage in stages):
            raise ValueError(f"A Sequence takes instances of jaxfit.warmup.Stage, not {stages!r}.")
        if len(shares) != len(stages) or min(shares) < 0 or not 0 < sum(shares) < np.inf:
            raise ValueError(f"shares must be {len(stages)} proportions, not {shares!r}.")
        vars(self).update(stages=stages, shares=shares, label=name)

    def _schedule(self, iterations: int) -> Iterable[tuple[Stage, int]]:
        return zip(self.stages, split(iterations, self.shares), strict=True)

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        for stage, length in self._schedule(iterations):
            chains = stage(chains, length)
            if not isinstance(chains, Chains):
                raise ValueError(f"{stage.name} must return chains, not {type(chains).__name__}.")
        return chains

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return [job for stage, n in self._schedule(iterations) for job in stage.prepare(chains, n)]

    @property
    def name(self) -> str:
        return self.label or " + ".join(stage.name for stage in self.stages)

    @property
    def fits_coordinates(self) -> bool:
        return any(stage.fits_coordinates for stage in self.stages)


@dataclass(frozen=True)
class When(Stage):
    """One of two stages, by what the chains have turned out to be."""

    condition: Callable[[Chains], bool]
    then: Stage
    otherwise: Stage

    def _choose(self, chains: Chains) -> Stage:
        return self.then if self.condition(chains) else self.otherwise

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        return self._choose(chains)(chains, iterations)

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return self.then.prepare(chains, iterations) + self.otherwise.prepare(chains, iterations)

    @property
    def fits_coordinates(self) -> bool:
        return self.then.fits_coordinates or self.otherwise.fits_coordinates


class WhenKnown(When):
    """The same, for a condition that holds or fails from the start. Only one stage is compiled."""

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        return self._choose(chains).prepare(chains, iterations)


@dataclass(frozen=True)
class Pilot(Stage):
    """Runs a stage with NUTS in place of the chains' kernel, which then takes over.

    NUTS explores whatever the units, so any kernel gets good coordinates and a good metric, and
    every kernel gets the same ones. The pilot's trajectories may be capped.
    """

    stage: Stage

    def _flown(self, chains: Chains) -> Chains:
        options = dataclasses.replace(chains.options, target_accept=None)
        return chains.replace(kernel=NUTS(options.max_depth, adjustable=True), options=options)

    def __call__(self, chains: Chains, iterations: int) -> Chains:
        flown = self.stage(self._flown(chains), iterations).frozen()
        return flown.replace(kernel=chains.kernel, options=chains.options)

    def prepare(self, chains: Chains, iterations: int) -> Jobs:
        flown = self._flown(chains)
        return [flown.placement.compiled, *self.stage.prepare(flown, iterations)]

    @property
    def name(self) -> str:
        return f"Pilot({self.stage.name})"

    @property
    def fits_coordinates(self) -> bool:
        return self.stage.fits_coordinates
