"""The bridge from NumPyro."""

from collections.abc import Callable
from typing import Any

from jaxfit.bridges.translation import Translated, require_extra
from jaxfit.posterior import Posterior


def from_numpyro(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Posterior:
    """The posterior of a NumPyro model, in `auto` coordinates.

    It keeps the sites' names, the deterministic values and the plates' names. `with_data` and
    `predict` take the model's arguments by name.

    Args:
        model: The model function.
        *args, **kwargs: Its arguments, as `MCMC.run` takes them.

    Raises:
        ValueError: For a discrete parameter, a subsampled plate, or a support with no bijector.
    """
    require_extra("numpyro")
    from jaxfit.bridges.numpyro.call import Call
    from jaxfit.bridges.numpyro.sites import translate

    return Translated(translate(Call.of(model, args, kwargs)))
