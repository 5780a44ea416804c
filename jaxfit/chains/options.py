"""What `sample` was asked for, checked."""

import numbers
from dataclasses import dataclass

from jaxfit._engine import inputs
from jaxfit.chains.placement import METHODS
from jaxfit.kernels.base import DEFAULT_DEPTH, MOST_DEPTH
from jaxfit.modes.mixture import COMPONENTS

METRICS = "auto", "diag", "dense", "low_rank"


@dataclass(frozen=True)
class Options:
    """The arguments of `sample` that have these names."""

    chains: int = 4
    warmup: int = 1000
    draws: int = 1000
    target_accept: float | None = None
    max_depth: int = DEFAULT_DEPTH
    metric: str = "auto"
    chain_method: str = "auto"
    max_modes: int = COMPONENTS

    def __post_init__(self) -> None:
        vars(self).update(
            chains=inputs.count("chains", self.chains, 1),
            warmup=inputs.count("warmup", self.warmup, 0),
            draws=inputs.count("draws", self.draws, 1),
            max_depth=inputs.count("max_depth", self.max_depth, 1, MOST_DEPTH),
            max_modes=inputs.count("max_modes", self.max_modes, 0, COMPONENTS),
        )
        inputs.choice("metric", self.metric, METRICS)
        inputs.choice("chain_method", self.chain_method, METHODS)
        accept = self.target_accept
        if accept is not None and not (isinstance(accept, numbers.Real) and 0 < accept < 1):
            raise ValueError(f"target_accept must lie strictly between 0 and 1, not {accept!r}.")
