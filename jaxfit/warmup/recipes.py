"""The named adaptations, which are only compositions of stages."""

from dataclasses import dataclass

from jaxfit._engine import inputs
from jaxfit.chains.chains import Chains
from jaxfit.kernels.nuts import NUTS, is_adjustable
from jaxfit.posterior import Posterior
from jaxfit.warmup.coordinates import has_unfitted_layers
from jaxfit.warmup.geometry import FitGeometry
from jaxfit.warmup.kernel import TuneKernel
from jaxfit.warmup.modes import CoverMode, FitMixture, has_jumps
from jaxfit.warmup.stage import Pilot, Sequence, Stage, When, WhenKnown
from jaxfit.warmup.trajectory import TuneTrajectory
from jaxfit.warmup.windows import Windows

NAMES = "auto", "standard", "tuned"
LEAST_TUNED = 60  # A shorter warm-up cannot fit coordinates.
_LAST_QUARTER = 3, 1  # Shares that leave it to the second of two stages.


def _runs_nuts(chains: Chains) -> bool:
    return isinstance(chains.kernel, NUTS)


def _may_adjust(chains: Chains) -> bool:
    return is_adjustable(chains.kernel)


def _geometry() -> Stage:
    """Coordinates and a metric, or for several modes a mixture with a metric for each part."""
    return Pilot(When(has_jumps, FitMixture(), FitGeometry()))


def standard() -> Stage:
    """Stan's windows, run by NUTS. Any other kernel is tuned in the last quarter."""
    modes = Sequence(FitMixture(depth_cap=None), TuneKernel(), shares=_LAST_QUARTER)
    windows = When(has_jumps, modes, Windows())
    piloted = Sequence(Pilot(windows), TuneKernel(), shares=_LAST_QUARTER)
    return Sequence(WhenKnown(_runs_nuts, windows, piloted), name="standard")


def tuned() -> Stage:
    """Coordinates and a low-rank metric from gradients. The last quarter tunes the kernel."""
    cover, tune = CoverMode(), TuneTrajectory()
    trials = When(cover.is_needed, Sequence(cover, tune, shares=(1, 2)), tune)
    last = WhenKnown(_may_adjust, trials, TuneKernel())
    return Sequence(_geometry(), last, shares=_LAST_QUARTER, name="tuned")


@dataclass(frozen=True)
class Adaptation:
    """What the `adaptation` of `sample` comes to, for one posterior and one length of warm-up.

    Attributes:
        low_rank: Whether `metric="auto"` needs room for directions.
        share: Of the warm-up that is left for it, after any fit of coordinates that it needs.
    """

    stage: Stage
    name: str
    low_rank: bool
    share: float = 1.0


def read_adaptation(adaptation: str | Stage, post: Posterior, warmup: int) -> Adaptation:
    if isinstance(adaptation, str):
        inputs.choice("adaptation", adaptation, NAMES)
        if adaptation == "auto":
            can_tune = post.parametrization == "auto" and warmup >= LEAST_TUNED
            adaptation = "tuned" if can_tune else "standard"
        stage = tuned() if adaptation == "tuned" else standard()
    elif isinstance(adaptation, Stage):
        stage = adaptation
    else:
        raise ValueError(
            f"adaptation must be a name or an instance of jaxfit.warmup.Stage, not {adaptation!r}."
        )
    if stage.fits_coordinates:
        inputs.count(f"Under {stage.name!r}, warmup", warmup, LEAST_TUNED)
    elif has_unfitted_layers(post) and warmup >= LEAST_TUNED:
        both = Sequence(_geometry(), stage, shares=_LAST_QUARTER)
        return Adaptation(both, stage.name, True, _LAST_QUARTER[1] / sum(_LAST_QUARTER))
    return Adaptation(stage, stage.name, low_rank=stage != standard())
